import { listSome, qualify } from '../../../core/names';
import type { ReceivedTable } from '../../catalog/publications';
import type { Session } from '../../connection/session';
import { omittedOperations } from '../../model/sent';
import type { Backlog, PendingTransaction } from '../../stepping/backlog';
import { type LinkView, tablesReceived } from '../../topology/link';
import type { RowChange } from './oldRows';

// What a transaction may have done that the stream does not show.

const isWhole = (table: ReceivedTable): boolean =>
  !omittedOperations(table).length && !table.rowFilter && !table.rowFilterLocked;

/** The tables that its deletes and key changes cascade into, and whose changes are not all sent. */
async function unsentCascades(
  publisher: Session,
  received: readonly ReceivedTable[],
  changes: readonly RowChange[],
): Promise<string[]> {
  const oids = (test: (change: RowChange) => unknown): string =>
    `SELECT member FROM unnest('{${[...new Set(changes.filter(test).map(({ table }) => table.local.oid))].join()}}'::oid[]) t,
       LATERAL (SELECT t UNION SELECT relid FROM pg_partition_ancestors(t)) f(member)`;
  const movesKey = ({ table: { key = [] }, before, after }: RowChange): boolean =>
    Boolean(before && after) && (!key.length || key.some((name) => before?.values.get(name) !== after?.get(name)));
  const children = await publisher.read<{ name: string; family: number[] }>(
    `SELECT DISTINCT ON (1) conrelid::regclass::text AS name, to_json(conrelid::int8 || ARRAY(SELECT relid::oid::int8 FROM pg_partition_ancestors(conrelid))) AS family
     FROM pg_constraint JOIN pg_class c ON c.oid = conrelid WHERE contype = 'f' AND relkind = 'r'
       AND (confdeltype IN ('c', 'n', 'd') AND confrelid IN (${oids(({ after }) => !after)}) OR confupdtype IN ('c', 'n', 'd') AND confrelid IN (${oids(movesKey)}))`,
  );
  const whole = new Set(received.filter(isWhole).map(({ oid }) => oid));
  return children.filter(({ family }) => !family.some((oid) => whole.has(oid))).map(({ name }) => name);
}

export async function unseenGaps(
  publisher: Session,
  view: LinkView,
  backlog: Backlog,
  transaction: PendingTransaction,
  changes: readonly RowChange[],
): Promise<string[]> {
  const received = tablesReceived(view.subscription, view.publisher);
  const own = new Set(transaction.tables.map(({ table }) => table));
  const cascades = await unsentCascades(publisher, received, changes);
  const emptied = backlog
    .between(transaction.endLsn, backlog.scannedTo)
    .flatMap(({ xid, tables }) =>
      tables.flatMap(({ table, truncated }) => (truncated && own.has(table) ? `${table} (by transaction ${xid})` : [])),
    );
  return [
    ...received
      .filter((table) => own.has(qualify(table)) && omittedOperations(table).length)
      .map((table) => `Any ${omittedOperations(table).join(' or ')} in ${qualify(table)}, which is not published.`),
    ...(cascades.length
      ? [`What foreign keys cascaded into ${listSome(cascades)}, whose changes are not all sent.`]
      : []),
    ...(emptied.length
      ? [
          `The state of ${listSome(emptied)}, which has been truncated since; the script puts the old rows back all the same.`,
        ]
      : []),
  ];
}
