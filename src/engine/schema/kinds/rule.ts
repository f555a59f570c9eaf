import { quoteIdent } from '../../../core/names';
import { firing } from '../clauses';
import { defineKind } from '../kind';

interface RuleProps {
  sql: string;
  firing: string;
}

export const rule = defineKind<RuleProps & { rule: string }, RuleProps, { rule: string }>({
  name: 'rule',
  section: 'post-data',
  source: () => ({
    catalog: 'pg_rewrite',
    from: 'pg_rewrite r',
    where: "rulename <> '_RETURN'",
    oid: 'r.oid',
    relation: 'ev_class',
    deparsed: { sql: "rtrim(pg_get_ruledef(r.oid), ';')" },
    plain: { rule: 'rulename', firing: 'ev_enabled' },
  }),
  build: (row, relation) => ({
    name: `${relation.name}.${quoteIdent(row.rule)}`,
    target: `RULE ${quoteIdent(row.rule)} ON ${relation.name}`,
    props: { sql: row.sql, firing: row.firing },
    facts: { rule: quoteIdent(row.rule) },
  }),
  create: ({ relation, props, facts }) => [
    props.sql,
    props.firing !== 'O' && `ALTER TABLE ${relation} ${firing(props.firing)} RULE ${facts.rule}`,
  ],
});
