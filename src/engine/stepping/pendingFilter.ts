import { LensError } from '../../core/error';
import { findTable, qualify, quoteIdent } from '../../core/names';
import { type TableRow, TABLES } from '../catalog/publications';
import type { Session } from '../connection/session';
import { UNCHANGED, type Value } from '../pgoutput/messages';
import type { Backlog, PendingTransaction } from './backlog';
import type { Change } from './changes';

/** All that is given must hold. */
export interface PendingFilter {
  tables?: readonly string[];
  xid?: number;
  /** Committed at or after this, in milliseconds since 1970. */
  since?: number;
  /** Text within any value, in any letter case; or COLUMN=VALUE for one column's whole value. */
  search?: string;
}

export const narrows = ({ tables = [], xid, since, search }: PendingFilter): boolean =>
  tables.length > 0 || (xid ?? since ?? search) !== undefined;

/** pg_current_xact_id() has an epoch in front, which the stream leaves out. */
export function parseXid(text: string): number {
  if (!/^\d{1,20}$/.test(text.trim()))
    throw new LensError(
      'input',
      `"${text.slice(0, 40)}" is not a transaction id; give the number from the xid column of the pending list.`,
    );
  return Number(BigInt(text.trim()) % 2n ** 32n);
}

/** The names that these tables and their partitions have in the backlog, where some may since have been renamed or dropped. */
export async function namesInBacklog(
  publisher: Session,
  { shapes }: Backlog,
  wanted: readonly string[],
): Promise<Set<string>> {
  const present = await publisher.read<TableRow>(TABLES);
  const byOid = new Map(present.map((table) => [table.oid, table]));
  const lineage = (oid: number | null | undefined): number[] => (oid ? [oid, ...lineage(byOid.get(oid)?.parent)] : []);
  const known = new Map(
    [...shapes.map(({ relation }) => relation), ...present].map((table) => [qualify(table), table]),
  );
  const names = new Set<string>();
  for (const text of wanted) {
    const table = findTable(text, [...known.values()], "the publisher's tables");
    const root = shapes.find(({ relation }) => lineage(table.oid).slice(1).includes(relation.oid));
    if (root)
      throw new LensError(
        'input',
        `The rows of ${qualify(table)} are sent under the name of ${root.table}; ask for that table.`,
      );
    for (const shape of shapes)
      if (shape.table === qualify(table) || lineage(shape.relation.oid).includes(table.oid)) names.add(shape.table);
  }
  return names;
}

export function mayMatch(
  { xid, since }: PendingFilter,
  names: ReadonlySet<string> | undefined,
): (transaction: PendingTransaction) => boolean {
  return (transaction) =>
    transaction.xid === (xid ?? transaction.xid) &&
    transaction.commitTime >= (since ?? -Infinity) &&
    (!names || transaction.tables.some(({ table }) => names.has(table)));
}

/** A TRUNCATE has no values, but may be what has removed the row. */
export function searchFor(text: string): (change: Change) => boolean {
  const [, column, given = ''] = /^\s*("(?:[^"]|"")+"|[^\s="]+)\s*=\s*(.*?)\s*$/s.exec(text) ?? [];
  const exact = /^'.*'$/s.test(given) ? given.slice(1, -1).replaceAll("''", "'") : given;
  const part = text.trim().toLowerCase();
  const isColumn = (name: string): boolean =>
    column === quoteIdent(name) || column === `"${name}"` || column?.toLowerCase() === name.toLowerCase();
  const matches = (name: string, value: Value): boolean => {
    if (value === UNCHANGED) return false;
    if (value === null) return isColumn(name) && given.toUpperCase() === 'NULL';
    const own = value.toString();
    return (isColumn(name) && own === exact) || own.toLowerCase().includes(part);
  };
  return ({ type, old, new: row }) =>
    type === 'truncate' || [...(old ?? []), ...(row ?? [])].some(([name, value]) => matches(name, value));
}
