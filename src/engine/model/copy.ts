import { Side } from '../../core/error';
import { qualify } from '../../core/names';
import { ReceivedTable } from '../catalog/publications';
import { ColumnProps } from '../schema/tables';
import { sendsColumn } from './sent';

// What the first copy brings. The subscriber writes its query (fetch_remote_table_info and copy_table in tablesync.c), so
// an older one leaves out or brings in what it does not know of.

/** The table as a subscriber of this version asks for it. */
export function asCopied(table: ReceivedTable, subscriberVersion: number): ReceivedTable {
  return subscriberVersion < 15 ? { ...table, columns: undefined, rowFilter: undefined } : table;
}

export interface CopyFault {
  reason: string;
  /** Otherwise it ends well, with other rows than apply would have brought. */
  fails: boolean;
}

/** `columns` are the publisher's. `isWritable` says whether the subscriber has a column, and does not generate it. */
export function copyFaults(
  table: ReceivedTable,
  columns: readonly { name: string; generated: ColumnProps['generated'] }[],
  isWritable: (column: string) => boolean,
  versions: Record<Side, number>,
): CopyFault[] {
  const name = qualify(table);
  const older = (than: number, what: string, fails = false): CopyFault[] =>
    versions.subscriber < than ? [{ reason: `A subscriber before version ${than} ${what}.`, fails }] : [];
  const isSent = (column: (typeof columns)[number]): boolean =>
    sendsColumn(table, column.name, column.generated, versions.publisher);
  const unlisted = columns.filter((column) => !column.generated && !isSent(column));
  return [
    ...(table.rowFilter === undefined ? [] : older(15, `copies ${name} without its row filter`)),
    ...(unlisted.length
      ? older(15, `copies ${name} without its column list`, !unlisted.every((column) => isWritable(column.name)))
      : []),
    ...(table.partitioned ? older(13, `cannot copy the partitioned table ${name}`, true) : []),
    ...(columns.some((column) => column.generated && isSent(column))
      ? older(18, `leaves the generated columns of ${name} out of a copy`)
      : []),
  ];
}
