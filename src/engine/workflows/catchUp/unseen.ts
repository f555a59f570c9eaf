import { hasCode } from '../../../core/error';
import { qualify, quoteLiteral, textArray } from '../../../core/names';
import type { CatchUpEntry } from '../../catalog/journal';
import type { ReceivedTable } from '../../catalog/publications';
import type { Sessions } from '../../connection/sessions';
import { type LinkView, tablesReceived } from '../../topology/link';
import { Scanner } from '../../verify/scanner';
import { pairTable } from '../../verify/tablePair';
import { relabelledEnums, typesHolding } from './labels';

// A rewrite to the same type, or a column dropped and added again, changes old rows without a new shape in the stream.
// What shows is a column that is younger than its table. Since the slot's horizon that is reason enough to compare the
// table. The horizon passes within seconds where apply runs on, and then a sample of the old rows decides.

const SAMPLE = 200;

interface Relation {
  oid: number;
  name: string;
  /** Those that it is a partition of. */
  ancestors: number[];
}

const RELATION = `c.oid, c.oid::regclass::text AS name,
  to_json(ARRAY(SELECT relid::oid::int8 FROM pg_partition_ancestors(c.oid) WHERE relid <> c.oid)) AS ancestors`;

interface Altered extends Relation {
  /** Those that were added after one was dropped. */
  columns: string[];
  /** In transactions, of the latest change. */
  age: number;
  isRecent: boolean;
}

const horizonOf = (slot: string): string =>
  `SELECT age(catalog_xmin) AS reach FROM pg_replication_slots WHERE slot_name = ${quoteLiteral(slot)}`;

const altered = (slot: string): string => `
  WITH horizon AS (${horizonOf(slot)}),
    changed AS (SELECT attrelid, a.attname, a.attnum, a.attisdropped, age(a.xmin), coalesce(age(a.xmin) <= (TABLE horizon), false) AS recent
      FROM pg_attribute a JOIN pg_attribute made USING (attrelid)
      WHERE attrelid >= 16384 AND a.attnum > 0 AND made.attnum = -1 AND (NOT a.xmin = made.xmin OR age(a.xmin) <= (TABLE horizon))),
    marked AS (SELECT *, min(attnum) FILTER (WHERE attisdropped) OVER (PARTITION BY attrelid, recent) AS dropped FROM changed)
  SELECT ${RELATION}, coalesce(array_agg(attname::text) FILTER (WHERE attnum > dropped), '{}') AS columns,
    min(age) AS age, recent AS "isRecent"
  FROM pg_class c JOIN marked ON attrelid = c.oid AND NOT attisdropped
  WHERE relkind = 'r' AND (relfilenode <> c.oid OR attnum > dropped) GROUP BY 1, recent ORDER BY 1, recent`;

/** A table's row type is written when it is made or renamed, so these may not be the tables that had their names. */
const newlyNamed = (slot: string): string =>
  `SELECT ${RELATION} FROM pg_type t JOIN pg_class c ON c.oid = typrelid
    WHERE typrelid >= 16384 AND relkind IN ('r', 'p') AND age(t.xmin) <= (${horizonOf(slot)})`;

const holding = (enums: readonly number[]): string =>
  `SELECT ${RELATION} FROM pg_class c WHERE relkind IN ('r', 'p')
    AND oid IN (SELECT attrelid FROM pg_attribute WHERE atttypid IN (${typesHolding(enums)})) ORDER BY 1`;

/** A partition that is simply new has no rows on the subscriber, and is no reason to compare the whole of its root. */
async function holdingRows({ subscriber }: Sessions, partitions: readonly Relation[]): Promise<Relation[]> {
  if (!partitions.length) return [];
  const rows = await subscriber.read<{ name: string }>(`SELECT oid::regclass::text AS name FROM pg_class
    WHERE CASE WHEN oid::regclass::text = ANY (${textArray(partitions.map(({ name }) => name))}) THEN pg_relation_size(oid) > 0 END`);
  const held = new Set(rows.map(({ name }) => name));
  return partitions.filter(({ name }) => held.has(name));
}

/** Apply is past the change, so a row that has not been written since must be on the subscriber as it is here. */
async function oldRowsDiffer(
  sessions: Sessions,
  view: LinkView,
  table: ReceivedTable,
  { name, age }: Altered,
): Promise<boolean> {
  try {
    const pair = await pairTable(sessions, view, table, undefined);
    // Where a root is published, the sample must come from the partition that was altered.
    const publisher = { ...pair.tables.publisher, only: `ONLY ${name}` };
    const scanner = new Scanner(sessions, view, { ...pair, tables: { ...pair.tables, publisher } }, false);
    const sent = await scanner.read<{ key: string; hash: string }>(
      'publisher',
      ({ key, hash, source }) =>
        `SELECT key, hash FROM (SELECT ${key} AS key, ${hash} AS hash, age(xmin) ${source} LIMIT ${SAMPLE}) first WHERE age >= ${age}`,
    );
    if (!sent.length) return false;
    const keys = sent.map(({ key }) => key);
    const stored = await scanner.read<{ hash: string }>(
      'subscriber',
      ({ hash, source }) => `SELECT ${hash} AS hash ${source} AND ${scanner.withKeys('subscriber', keys)}`,
    );
    return sent.some(({ hash }) => !stored.some((row) => row.hash === hash));
  } catch (error) {
    // Such a table is the business of the schema diff, or of a verification with a predicate.
    if (hasCode(error, 'refused', 'privilege')) return false;
    throw error;
  }
}

export async function unseenChanges(
  sessions: Sessions,
  view: LinkView,
  shunned: readonly string[],
): Promise<CatchUpEntry['fills']> {
  const slot = view.subscription.slotName ?? '';
  const rows = await sessions.publisher.read<Altered>(altered(slot));
  const fills: CatchUpEntry['fills'] = [];
  const received = new Map(tablesReceived(view.subscription, view.publisher).map((table) => [table.oid, table]));
  const sentAs = ({ oid, ancestors }: Relation): ReceivedTable | undefined =>
    [oid, ...ancestors].map((each) => received.get(each)).find(Boolean);
  for (const row of rows) {
    const table = sentAs(row);
    if (table && (row.isRecent || (await oldRowsDiffer(sessions, view, table, row))))
      fills.push({ table: qualify(table), columns: row.columns });
  }
  const named = await sessions.publisher.read<Relation>(newlyNamed(slot));
  const partitions = named.filter((each) => !received.has(each.oid) && sentAs(each));
  const enums = await relabelledEnums(sessions, horizonOf(slot), shunned);
  for (const each of [
    ...named.filter(({ oid }) => received.has(oid)),
    ...(await holdingRows(sessions, partitions)),
    ...(enums.length ? await sessions.publisher.read<Relation>(holding(enums)) : []),
  ]) {
    const table = sentAs(each);
    if (table) fills.push({ table: qualify(table), columns: [] });
  }
  return fills;
}
