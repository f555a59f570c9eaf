import { append } from '../../core/collections';
import { formatLsn } from '../../core/lsn';
import { oneLine } from '../../core/text';
import { formatNumber } from '../../core/units';
import type { Backlog, PendingTransaction, Shape, TableChanges } from './backlog';

function summariseTable({ table, subscribed, inserts, updates, deletes, truncated }: TableChanges): string {
  const counts = Object.entries({ insert: inserts, update: updates, delete: deletes }).filter(([, total]) => total);
  const parts = [
    ...(truncated ? ['TRUNCATE'] : []),
    ...counts.map(([verb, total]) => `${verb} ${formatNumber(total)}`),
  ];
  return `${table}: ${parts.join(', ')}${subscribed ? '' : ' (not subscribed)'}`;
}

export function summariseTables(tables: readonly TableChanges[]): string {
  return oneLine(tables.map(summariseTable).join('; '));
}

export const TRANSACTION_HEADING = `${'End LSN'.padEnd(13)} ${'Commit LSN'.padEnd(13)} ${'xid'.padEnd(10)} ${'Committed (UTC)'.padEnd(23)}  Changes`;

export function summariseTransaction({ endLsn, commitLsn, xid, commitTime, tables }: PendingTransaction): string {
  const time = new Date(commitTime).toISOString().slice(0, 23).replace('T', ' ');
  return `${formatLsn(endLsn).padEnd(13)} ${formatLsn(commitLsn).padEnd(13)} ${String(xid).padEnd(10)} ${time}  ${summariseTables(tables)}`;
}

/** What changed from the shape before. */
function summariseShape({ table, relation, previous }: Shape): string {
  const before = new Map(previous?.relation.columns.map((column) => [column.name, column]));
  const changes = [
    ...(previous && previous.table !== table ? [`was ${previous.table}`] : []),
    ...relation.columns.flatMap(({ name, typeOid, typmod }) => {
      const old = before.get(name);
      return !old ? `gains ${name}` : old.typeOid !== typeOid || old.typmod !== typmod ? `retypes ${name}` : [];
    }),
    ...[...before.keys()]
      .filter((name) => !relation.columns.some((column) => column.name === name))
      .map((name) => `loses ${name}`),
  ];
  return oneLine(`${table} ${changes.join(', ') || 'changes its replica identity'}`);
}

/** The changes of shape and DDL markers, each with the first transaction that has it or comes after it. */
export function annotations(backlog: Backlog): Map<PendingTransaction, string[]> {
  const notes = new Map<PendingTransaction, string[]>();
  for (const { lsn, tag, query, transaction } of backlog.markers) {
    const next = backlog.transactions[backlog.indexAfter(transaction.commitLsn)];
    if (next) append(notes, next, oneLine(`DDL at ${formatLsn(lsn)}: ${query.slice(0, 200) || tag}`));
  }
  for (const shape of backlog.shapes) if (shape.previous) append(notes, shape.first, summariseShape(shape));
  return notes;
}
