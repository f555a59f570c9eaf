import { quoteIdent } from '../../../core/names';
import { defineKind } from '../kind';
import { memberKey, relationKey } from '../model';
import { type Column, createsTable, type Default, isInline, keysOf, parentLinks } from '../tables';
import { isListed } from './column';

const alterColumn = ({ relation, facts }: Default): string =>
  `ALTER TABLE ONLY ${relation} ALTER COLUMN ${quoteIdent(facts.column)}`;
const setDefault = (value: Default): string[] => [`${alterColumn(value)} SET DEFAULT ${value.props.expression}`];

export const columnDefault = defineKind<Default['props'] & Default['facts'], Default['props'], Default['facts']>({
  name: 'default',
  section: 'needed',
  restricts: () => true,
  source: () => ({
    catalog: 'pg_attrdef',
    from: 'pg_attrdef d JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum',
    where: "attgenerated = ''",
    oid: 'd.oid',
    relation: 'adrelid',
    // A default names no column, so the table need not be opened.
    deparsed: { expression: 'pg_get_expr(adbin, 0)' },
    plain: { column: 'attname' },
    facts: {
      volatile: `EXISTS (SELECT FROM regexp_matches(adbin::text, ':funcid (\\d+)', 'g') m
        WHERE (SELECT provolatile FROM pg_proc WHERE oid = m[1]::oid) = 'v')`,
    },
  }),
  build: ({ column, expression, volatile }, relation) => ({
    name: `${relation.name}.${quoteIdent(column)}`,
    parent: relation.isTable ? memberKey('column', relation.name, column) : relationKey(relation.name),
    props: { expression },
    facts: { column, volatile },
  }),
  create: setDefault,
  alter: (_from, to) => setDefault(to),
  drop: (value) => [`${alterColumn(value)} DROP DEFAULT`],
  // A partition has its parent's identity, which rules out a default.
  order: ({ relation, facts }, verb, { current }) => ({
    afterDropping: keysOf(
      (verb === 'drop' ? [] : parentLinks(current, relation)).filter((link) =>
        current.has(memberKey('identity', link.facts.parent, facts.column)),
      ),
    ),
  }),
  carrier: (value, verb, migration) => {
    const column = migration.target.get<Column>(value.parent);
    const inline =
      verb === 'create' && column?.kind === 'column' && isInline(value) && isListed(column, migration.target);
    return inline && createsTable(migration, value) ? relationKey(value.relation ?? '') : undefined;
  },
});
