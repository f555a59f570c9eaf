import { quoteIdent } from '../../../core/names';
import { firing } from '../clauses';
import { defineKind } from '../kind';
import { OWN_TRIGGERS } from '../ownSchema';
import { childLinks, isPartitioned, keysOf, type Trigger } from '../tables';

const setFiring = ({ relation, props, facts }: Trigger): string =>
  `ALTER TABLE ${relation} ${firing(props.firing)} TRIGGER ${facts.trigger}`;

export const trigger = defineKind<Trigger['props'] & Trigger['facts'], Trigger['props'], Trigger['facts']>({
  name: 'trigger',
  section: 'post-data',
  source: ({ version }) => ({
    catalog: 'pg_trigger',
    from: 'pg_trigger t',
    // The copies on partitions are the server's: internal before 15, and marked by a parent from 13.
    where: `NOT tgisinternal AND NOT starts_with(tgname, '${OWN_TRIGGERS}') ${version >= 13 ? 'AND tgparentid = 0' : ''}`,
    oid: 't.oid',
    relation: 'tgrelid',
    deparsed: { sql: 'pg_get_triggerdef(t.oid)' },
    plain: { trigger: 'tgname', firing: 'tgenabled' },
    facts: { isConditional: 'tgqual IS NOT NULL' },
  }),
  build: (row, relation) => ({
    name: `${relation.name}.${quoteIdent(row.trigger)}`,
    target: `TRIGGER ${quoteIdent(row.trigger)} ON ${relation.name}`,
    props: { sql: row.sql, firing: row.firing },
    facts: { trigger: quoteIdent(row.trigger), isConditional: row.isConditional },
  }),
  create: (object) => [object.props.sql, object.props.firing !== 'O' && setFiring(object)],
  alterable: (from, to) => from.props.sql === to.props.sql,
  alter: (_from, to) => [setFiring(to)],
  order: ({ relation }, verb, { target }) =>
    verb === 'create' ? { afterCreating: keysOf(childLinks(target, relation)) } : {},
  requires: ({ relation, props }, schema) =>
    isPartitioned(schema, relation) &&
    / BEFORE .* FOR EACH ROW /s.test(props.sql) && [13, 'BEFORE row triggers on partitioned tables'],
});
