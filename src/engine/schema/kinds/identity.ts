import { parseName, quoteIdent } from '../../../core/names';
import { words } from '../clauses';
import { qualified } from '../fragments';
import { defineKind } from '../kind';
import { memberKey, type SchemaObject } from '../model';
import { createsTable, dropsTable } from '../tables';
import { enterBounds, optionClauses, pickOptions, SEQUENCE_OPTIONS, type SequenceOptions } from './sequence';

interface IdentityProps extends SequenceOptions {
  generated: 'ALWAYS' | 'BY DEFAULT';
  sequence: string;
}

const alterColumn = ({ relation, facts }: SchemaObject<object, { column: string }>): string =>
  `ALTER TABLE ${relation} ALTER COLUMN ${quoteIdent(facts.column)}`;

export const identity = defineKind<IdentityProps & { column: string }, IdentityProps, { column: string }>({
  name: 'identity',
  // It needs NOT NULL, which a column added to a table with rows gets late.
  section: (object, migration) => (createsTable(migration, object) ? 'needed' : 'pre-data'),
  restricts: () => true,
  grantAs: 'SEQUENCE',
  source: () => ({
    catalog: 'pg_class',
    from: `pg_sequence JOIN pg_class c ON c.oid = seqrelid AND c.relkind = 'S'
      JOIN pg_depend d ON d.classid = 'pg_class'::regclass AND d.objid = seqrelid AND d.objsubid = 0 AND d.deptype = 'i'
        AND d.refclassid = 'pg_class'::regclass
      JOIN pg_attribute ON attrelid = d.refobjid AND attnum = d.refobjsubid`,
    where: "attidentity <> ''",
    oid: 'seqrelid',
    relation: 'attrelid',
    deparsed: { sequence: qualified('relnamespace', 'relname') },
    plain: {
      ...SEQUENCE_OPTIONS,
      column: 'attname',
      generated: "CASE attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END",
    },
    acl: 'relacl',
  }),
  build: (row, relation) => ({
    name: `${relation.name}.${quoteIdent(row.column)}`,
    target: `SEQUENCE ${row.sequence}`,
    parent: memberKey('column', relation.name, row.column),
    needs: [memberKey('not null', relation.name, row.column)],
    slots: [row.sequence],
    props: { ...pickOptions(row), generated: row.generated, sequence: row.sequence },
    facts: { column: row.column },
  }),
  create: (object) => [
    `${alterColumn(object)} ADD GENERATED ${object.props.generated} AS IDENTITY (${words(`SEQUENCE NAME ${object.props.sequence}`, ...optionClauses(object.props))})`,
  ],
  alter: ({ props: from }, object) => {
    const { props: to } = object;
    return [
      from.sequence !== to.sequence &&
        `ALTER SEQUENCE ${from.sequence} RENAME TO ${quoteIdent(parseName(to.sequence)[1] ?? '')}`,
      ...enterBounds(to.sequence, from, to),
      words(
        alterColumn(object),
        ...[`GENERATED ${to.generated}`, ...optionClauses(to)].map((clause) => `SET ${clause}`),
      ),
    ];
  },
  drop: (object) => [`${alterColumn(object)} DROP IDENTITY`],
  // It must end before its column's NOT NULL does, which is earlier than the column.
  carrier: (object, verb, migration) => (verb === 'drop' && !dropsTable(migration, object) ? object.key : undefined),
  // A column cannot have both.
  order: ({ relation = '', facts }, verb) =>
    verb === 'create' ? { afterDropping: [memberKey('default', relation, facts.column)] } : {},
});
