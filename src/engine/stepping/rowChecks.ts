import { quoteIdent } from '../../core/names';
import type { LocalTable } from '../catalog/localTable';
import type { Session } from '../connection/session';
import { UNCHANGED } from '../pgoutput/messages';
import { asText } from '../verify/hashing';
import { type Change, identityOf, type Row } from './changes';
import { findsRow, findUnreadable, incomingRows, readingRows, rowsAsJson } from './rowLookup';

/** Why the worker would fail on a change, found by reading only. */
export interface Cause {
  kind: 'schema' | 'value' | 'duplicate key' | 'trial';
  table: string;
  message: string;
  change?: Change;
  /** For a duplicate key: the row that is in the way, and a condition that finds exactly it. */
  localRow?: Row;
  localRowWhere?: string;
}

interface Rules {
  checks: { name: string; expression: string; columns: string[] }[];
  uniques: { name: string; keys: string[]; predicate: string | null; columns: string[]; nullsEqual: boolean }[];
  /** What a row must satisfy to have a partition to go to. */
  partitions: string | null;
}

const usedColumns = (catalog: string, oid: string, table: number, also = ''): string =>
  `ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = ${table} AND attnum > 0 AND (${also} attnum IN (
     SELECT refobjsubid FROM pg_depend WHERE classid = '${catalog}'::regclass AND objid = ${oid} AND refobjid = ${table})))`;

export function readRules(subscriber: Session, { oid }: LocalTable): Promise<Rules> {
  return readingRows(subscriber, () =>
    subscriber.row<Rules>(`SELECT
      (SELECT coalesce(json_agg(json_build_object('name', conname, 'expression', pg_get_expr(conbin, conrelid),
         'columns', ${usedColumns('pg_constraint', 'k.oid', oid)})), '[]') FROM pg_constraint k WHERE conrelid = ${oid} AND contype = 'c') AS checks,
      (SELECT coalesce(json_agg(json_build_object('name', indexrelid::regclass, 'predicate', pg_get_expr(indpred, indrelid),
         'keys', ARRAY(SELECT pg_get_indexdef(indexrelid, n, false) FROM generate_series(1, indnkeyatts) n),
         'nullsEqual', ${subscriber.version >= 15 ? 'indnullsnotdistinct' : 'false'},
         'columns', ${usedColumns('pg_class', 'indexrelid', oid, 'attnum = ANY (indkey) OR')}) ORDER BY indisprimary DESC), '[]')
       FROM pg_index WHERE indrelid = ${oid} AND indisunique AND indisready) AS uniques,
      (SELECT CASE WHEN count(*) > 0 THEN coalesce(string_agg(coalesce(pg_get_partition_constraintdef(relid), 'true'), ' OR ') FILTER (WHERE isleaf), 'false') END
       FROM pg_partition_tree(${oid})) AS partitions`),
  );
}

/** Checks changes of one shape against one table. */
export class RowChecks {
  private readonly columns: string[];

  constructor(
    private readonly subscriber: Session,
    private readonly local: LocalTable,
    private readonly rules: Rules,
    private changes: Change[],
    /** Has an earlier change of the transaction moved or removed this local row? */
    private readonly isGone: (row: Row, change: Change) => boolean,
  ) {
    this.columns = changes[0]?.relation.columns.map(({ name }) => name) ?? [];
  }

  private cause(kind: Cause['kind'], change: Change, message: string): Cause {
    return { kind, table: this.local.name, message, change };
  }

  /** The changes that carry a value for each of `columns`. */
  private carrying(columns: string[]): Change[] {
    return this.changes.filter((change) =>
      columns.every((name) => change.new?.has(name) && change.new.get(name) !== UNCHANGED),
    );
  }

  private query<T>(sql: string, changes: Change[]): Promise<T[]> {
    const rows = changes.flatMap((change) => change.new ?? []);
    return readingRows(this.subscriber, () => this.subscriber.query<T>(sql, [rowsAsJson(rows, this.columns)]));
  }

  /** The first cause in the order of the changes. */
  async first(): Promise<Cause | undefined> {
    const found = await findUnreadable(this.subscriber, this.local, this.changes);
    const unreadable =
      found && this.cause('value', found.change, `A value does not fit the subscriber's column: ${found.error}.`);
    // The other checks must read the values too, so they stop short of this one.
    this.changes = this.changes.filter((change) => change.new && change.index < (found?.change.index ?? Infinity));
    const causes = [unreadable, this.nullValue(), await this.brokenCheck(), await this.duplicateKey()];
    return causes.flatMap((cause) => cause ?? []).sort((a, b) => (a.change?.index ?? 0) - (b.change?.index ?? 0))[0];
  }

  private nullValue(): Cause | undefined {
    for (const change of this.changes) {
      const column = this.local.columns.find(
        ({ name, notNull, filled }) =>
          notNull && (change.new?.has(name) ? change.new.get(name) === null : change.type === 'insert' && !filled),
      );
      if (column)
        return this.cause(
          'schema',
          change,
          `Column ${quoteIdent(column.name)} is NOT NULL on the subscriber, and the row has no value for it.`,
        );
    }
    return undefined;
  }

  private async brokenCheck(): Promise<Cause | undefined> {
    const { checks, partitions } = this.rules;
    const tests = checks.map(({ name, expression, columns }) => ({
      columns,
      fails: `NOT (${expression})`,
      message: `The row breaks the subscriber's check constraint ${quoteIdent(name)}.`,
    }));
    if (partitions)
      tests.push({
        columns: this.columns,
        fails: `(${partitions}) IS NOT TRUE`,
        message: 'The subscriber has no partition for the row.',
      });
    for (const { columns, fails, message } of tests) {
      const changes = this.carrying(columns);
      const sql = `SELECT "#"::int AS n FROM ${incomingRows(this.local, this.columns, 'incoming')} WHERE ${fails} ORDER BY 1 LIMIT 1`;
      const [broken] = changes.length ? await this.query<{ n: number }>(sql, changes) : [];
      const change = changes[(broken?.n ?? 0) - 1];
      if (change) return this.cause('schema', change, message);
    }
    return undefined;
  }

  private async duplicateKey(): Promise<Cause | undefined> {
    const { local } = this;
    const names = local.columns.map(({ name }) => name);
    for (const { name, keys, predicate, columns, nullsEqual } of this.rules.uniques) {
      const changes = this.carrying(columns);
      if (!changes.length) continue;
      const keyed = (from: string, more: string): string =>
        `(SELECT ${keys.map((key, i) => `${key} AS k${i}`).join(', ')}, ${more} FROM ${from} WHERE ${predicate ?? 'true'})`;
      const values = names.map((column) => asText(quoteIdent(column)));
      const conflicts = await this.query<{ n: number; values: (string | null)[]; place: string }>(
        `SELECT incoming."#"::int AS n, own.values, own.place FROM ${keyed(incomingRows(local, this.columns, 'sent'), '"#"')} incoming
         JOIN ${keyed(local.only, `to_json(ARRAY[${values.join(', ')}]) AS values, format('tableoid = %s AND ctid = %L AND xmin = %L', tableoid, ctid, xmin) AS place`)} own
           ON ${keys.map((_key, i) => `own.k${i} ${nullsEqual ? 'IS NOT DISTINCT FROM' : '='} incoming.k${i}`).join(' AND ')} ORDER BY 1`,
        changes,
      );
      for (const conflict of conflicts) {
        const change = changes[conflict.n - 1];
        const localRow: Row = new Map(names.map((column, i) => [column, conflict.values[i] ?? null]));
        if (!change || this.isGone(localRow, change)) continue;
        const identity = [...identityOf(change)].filter(([column]) => local.key?.includes(column) ?? true);
        // An update meets its own row, and one whose row is missing does nothing at all.
        if (
          change.type === 'update' &&
          (identity.every(([column, value]) => localRow.get(column) === value) ||
            !(await findsRow(this.subscriber, local, [change])))
        )
          continue;
        return {
          ...this.cause(
            'duplicate key',
            change,
            `The subscriber already has a row with this key, by its unique index ${name}.`,
          ),
          localRow,
          localRowWhere: conflict.place,
        };
      }
    }
    return undefined;
  }
}
