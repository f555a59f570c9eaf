import { quoteIdent } from '../../../core/names';
import { words } from '../clauses';
import { columnNames } from '../fragments';
import { defineKind } from '../kind';
import { memberKey } from '../model';
import { keysOf, type ReplicaIdentity } from '../tables';
import { attachmentsBelow } from './index';
import { constraintOf, indexKey } from './indexAttachment';

type Row = ReplicaIdentity['props'] & ReplicaIdentity['facts'] & { constraint: string | null };

const set = ({ relation, props }: ReplicaIdentity): string[] => [
  words(`ALTER TABLE ONLY ${relation} REPLICA IDENTITY ${props.mode}`, props.index && quoteIdent(props.index)),
];

/** Present only where it is not DEFAULT. */
export const replicaIdentity = defineKind<Row, ReplicaIdentity['props'], ReplicaIdentity['facts']>({
  name: 'replica identity',
  section: 'needed',
  restricts: () => true,
  source: () => ({
    catalog: 'pg_class',
    property: true,
    from: 'pg_class c LEFT JOIN pg_index i ON indrelid = c.oid AND indisreplident',
    where: "relreplident <> 'd' AND relkind IN ('r', 'p')",
    oid: 'c.oid',
    relation: 'c.oid',
    plain: {
      // Once its index is dropped, USING INDEX acts as NOTHING.
      mode: "CASE WHEN relreplident = 'f' THEN 'FULL' WHEN indexrelid IS NULL THEN 'NOTHING' ELSE 'USING INDEX' END",
      index: '(SELECT relname FROM pg_class WHERE oid = indexrelid)',
      constraint: constraintOf('i'),
    },
    facts: { columns: columnNames('c.oid', '(indkey::int2[])[0:indnkeyatts - 1]') },
  }),
  build: ({ mode, index, constraint, columns }, { name, schema }) => ({
    name,
    needs:
      index === null
        ? []
        : [
            indexKey(name, `${schema}.${quoteIdent(index)}`, constraint),
            ...columns.map((column) => memberKey('not null', name, column)),
          ],
    props: { mode, index },
    facts: { columns },
  }),
  create: set,
  alter: (_from, to) => set(to),
  drop: ({ relation }) => [`ALTER TABLE ONLY ${relation} REPLICA IDENTITY DEFAULT`],
  order: ({ needs }, verb, { target }) =>
    verb === 'drop' ? {} : { afterCreating: keysOf(attachmentsBelow(target, needs)) },
});
