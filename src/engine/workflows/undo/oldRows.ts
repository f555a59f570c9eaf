import { chunked, groupBy } from '../../../core/collections';
import { LensError } from '../../../core/error';
import { quoteIdent } from '../../../core/names';
import { formatNumber } from '../../../core/units';
import type { Session } from '../../connection/session';
import { UNCHANGED } from '../../pgoutput/messages';
import { type Change, oldKeyOf, type Row } from '../../stepping/changes';
import { incomingRows, readingRows, rowsAsJson } from '../../stepping/rowLookup';
import { asText } from '../../verify/hashing';
import type { UndoTable } from './tables';

// The stream has only the key of an old row. The rest is the subscriber's row, with the changes that wait before the
// transaction laid over it.

export const MOST_ROWS = 200_000;

export type Values = Map<string, string | null>;

interface Known {
  values: Values;
  /** The key under which the subscriber has the other columns. */
  base?: Values;
}

/** One row's change. An INSERT has no `before`, and a DELETE no `after`. */
export interface RowChange {
  table: UndoTable;
  before?: Known;
  after?: Values;
}

const textsOf = (row: Row | undefined): Values =>
  new Map(
    [...(row ?? [])].flatMap(([name, value]) => (value === UNCHANGED ? [] : [[name, value?.toString() ?? null]])),
  );

export const tooMany = (what: string): LensError =>
  new LensError(
    'refused',
    `${what} more than ${formatNumber(MOST_ROWS)} rows, which is too many for an undo; copy the rows back from the paused subscriber with pg_dump or COPY.`,
  );

const selectList = ({ columns, source }: UndoTable): [names: string[], sql: string] => {
  const names = columns.filter((name) => source?.columns.some((column) => column.name === name));
  return [
    names,
    `to_json(ARRAY[${names.map((name) => asText(`own.${quoteIdent(name)}`)).join(', ')}]::text[]) AS values`,
  ];
};

const zip = (names: readonly string[], values: readonly (string | null)[]): Values =>
  new Map(names.map((name, i) => [name, values[i] ?? null]));

/** One table's rows as the stream goes by. */
export class TableRows {
  /** By key; null for one that is gone. */
  private readonly rows = new Map<string, Known | null>();
  private isEmptied = false;
  private hasKeylessChange = false;

  constructor(readonly table: UndoTable) {}

  private idOf(values: Values): string | undefined {
    const { key } = this.table;
    return key?.every((name) => values.has(name)) ? JSON.stringify(key.map((name) => values.get(name))) : undefined;
  }

  apply(change: Change): RowChange {
    const { table } = this;
    const old = change.type === 'insert' ? undefined : textsOf(oldKeyOf(change));
    const id = old && this.idOf(old);
    const earlier = id === undefined ? null : this.rows.get(id);
    const isStored = earlier === undefined && !this.isEmptied && !this.hasKeylessChange;
    const before = old && {
      values: new Map([...(earlier?.values ?? []), ...old]),
      base: isStored ? old : earlier?.base,
    };
    const after = change.new && new Map([...(before?.values ?? []), ...textsOf(change.new)]);
    const next = after && this.idOf(after);
    if (id !== undefined) this.rows.set(id, null);
    if (after && next !== undefined) this.rows.set(next, { values: after, base: before?.base });
    this.hasKeylessChange ||= (old && id === undefined) || (after !== undefined && next === undefined);
    if (this.rows.size > 5 * MOST_ROWS)
      throw tooMany(`The changes to ${table.local.name} that wait before it touch five times`);
    return { table, before, after };
  }

  truncate(): void {
    this.rows.clear();
    [this.isEmptied, this.hasKeylessChange] = [true, false];
  }

  /** Every row that it holds just now, as if deleted; undefined if they are not known. */
  async all(subscriber: Session): Promise<RowChange[] | undefined> {
    const { table } = this;
    const { source, isShared } = table;
    if (this.hasKeylessChange || (!this.isEmptied && (!source || isShared))) return undefined;
    const [names, list] = selectList(table);
    const stored =
      source && !this.isEmptied
        ? await readingRows(subscriber, () =>
            subscriber.query<{ values: (string | null)[] }>(
              `SELECT ${list} FROM ${source.only} own LIMIT ${MOST_ROWS + 1}`,
            ),
          )
        : [];
    if (stored.length > MOST_ROWS) throw tooMany(`Its TRUNCATE of ${table.local.name} removed`);
    const untouched = stored
      .map(({ values }) => zip(names, values))
      .filter((values) => !this.rows.has(this.idOf(values) ?? ''));
    return [...untouched.map((values) => ({ values })), ...this.rows.values()].flatMap((before) =>
      before ? { table, before } : [],
    );
  }
}

/** Adds the subscriber's values to the old rows that lack some. */
export async function fillOldRows(subscriber: Session, changes: readonly RowChange[]): Promise<void> {
  const open = changes.filter(
    ({ table, before }) => before?.base && table.columns.some((name) => !before.values.has(name)),
  );
  for (const [table, own] of groupBy(open, (change) => change.table)) {
    const { source, key = [] } = table;
    const [names, list] = selectList(table);
    if (!source || !key.every((name) => names.includes(name))) continue;
    const matches = key.map(
      (name) => `own.${quoteIdent(name)} ${source.equals[name] ?? '='} incoming.${quoteIdent(name)}`,
    );
    const sql = `SELECT incoming."#"::int AS place, ${list} FROM ${incomingRows(source, key, 'incoming')} JOIN ${source.only} own ON ${matches.join(' AND ')}`;
    for (const batch of chunked(
      own.flatMap(({ before }) => before ?? []),
      10_000,
    )) {
      const keys = rowsAsJson(
        batch.flatMap(({ base }) => base ?? []),
        key,
      );
      const found = await readingRows(subscriber, () =>
        subscriber.query<{ place: number; values: (string | null)[] }>(sql, [keys]),
      );
      for (const [place, [row, second]] of groupBy(found, (each) => each.place)) {
        const known = batch[place - 1];
        // Of two rows with one key, neither is known to be the publisher's.
        if (known && row && !second) known.values = new Map([...zip(names, row.values), ...known.values]);
      }
    }
  }
}
