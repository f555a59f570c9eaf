import { groupBy } from '../../core/collections';
import { optionalLsn } from '../../core/lsn';
import { blockersOf } from '../connection/blockers';
import { claimKey, CLAIMS } from './claims';
import { THIS_DATABASE } from './fragments';
import { parseJournal } from './journal';
import type { SubscribedRelation, Subscription, Worker } from './snapshot';

interface SubscriptionRow extends Pick<
  Subscription,
  | 'oid'
  | 'name'
  | 'enabled'
  | 'publications'
  | 'binary'
  | 'bypassesRowSecurity'
  | 'twoPhase'
  | 'disableOnError'
  | 'failover'
  | 'synchronousCommit'
  | 'origin'
> {
  slotName: string | null;
  streaming: string;
  skipLsn: string | null;
  originLsn: string | null;
  comment: string | null;
  statistics: Record<string, number> | null;
  claims: number[];
}

interface WorkerRow {
  subscription: number;
  pid: number;
  type: Worker['type'];
  relation: number | null;
  receivedLsn: string | null;
  latestEndLsn: string | null;
  age: number | null;
  inTransaction: boolean | null;
  blockedBy: string[];
}

interface RelationRow extends Omit<SubscribedRelation, 'rowsCopied' | 'indexing' | 'ancestors' | 'copiedAt'> {
  copiedAt: string | null;
  ancestors: number[] | null;
  indexing: string | null;
  subscription: number;
  rowsCopied: number | null;
}

export const NEIGHBOURS = `SELECT datname AS database, subname AS name, subslotname AS "slotName"
  FROM pg_subscription JOIN pg_database d ON d.oid = subdbid WHERE datname <> current_database()`;

export function subscriptionQueries(version: number, canReadOrigins: boolean): string[] {
  const since = (first: number, sql: string, before: string): string => (version >= first ? sql : before);
  // Before 14 only a superuser may read pg_subscription.oid. The view has it, but for every database: of namesakes,
  // ours is the one with tables here.
  const oid = since(
    14,
    's.oid',
    `(SELECT subid FROM pg_stat_subscription w WHERE w.subname = s.subname
      ORDER BY EXISTS (SELECT FROM pg_subscription_rel WHERE srsubid = subid) DESC LIMIT 1)`,
  );
  const origin = `(SELECT pg_replication_origin_progress(roname, false) FROM pg_replication_origin WHERE roname = 'pg_' || id.oid)`;
  const blockers = blockersOf(
    'w.pid',
    'blocker NOT IN (SELECT pid FROM pg_stat_subscription WHERE subid = w.subid AND pid IS NOT NULL)',
  );
  // Version 19 renames some of these counters, so they are taken by whatever names they have.
  const statistics = '(SELECT to_json(t) FROM pg_stat_subscription_stats t WHERE subid = id.oid)';
  const rowsCopied = `CASE WHEN srsubstate = 'd' THEN
    (SELECT max(tuples_processed)::float8 FROM pg_stat_progress_copy p JOIN pg_stat_subscription w USING (pid)
     WHERE w.subid = srsubid AND w.relid = srrelid) END`;
  return [
    `SELECT id.oid, subname AS name, subenabled AS enabled, subslotname AS "slotName", subpublications AS publications,
            ${since(14, 'subbinary', 'false')} AS binary, ${since(14, 'substream::text', "'f'")} AS streaming,
            ${since(15, "subtwophasestate <> 'd'", 'false')} AS "twoPhase",
            ${since(15, 'subdisableonerr', 'false')} AS "disableOnError", ${since(15, 'subskiplsn', 'NULL')} AS "skipLsn",
            ${since(16, 'subrunasowner AND (SELECT rolsuper OR rolbypassrls FROM pg_roles r WHERE r.oid = subowner)', 'false')} AS "bypassesRowSecurity",
            ${since(17, 'subfailover', 'false')} AS failover, ${version >= 14 || canReadOrigins ? 'subsynccommit' : "'off'"} AS "synchronousCommit",
            ${since(16, 'suborigin', "'any'")} AS origin, ${since(15, statistics, 'NULL')} AS statistics,
            ${canReadOrigins ? origin : 'NULL'} AS "originLsn", obj_description(id.oid, 'pg_subscription') AS comment, (${CLAIMS}) AS claims
     FROM pg_subscription s, LATERAL (SELECT ${oid} AS oid) id
     WHERE subdbid = ${THIS_DATABASE} ORDER BY subname`,
    `SELECT subid AS subscription, pid, relid AS relation, received_lsn AS "receivedLsn", latest_end_lsn AS "latestEndLsn",
            CASE WHEN relid IS NOT NULL OR ${since(17, "worker_type LIKE '%synchronization'", 'false')} THEN 'synchronization'
                 WHEN ${since(16, 'leader_pid IS NOT NULL', 'false')} THEN 'parallel apply' ELSE 'apply' END AS type,
            ${blockers} AS "blockedBy", age, "inTransaction"
     FROM pg_stat_subscription w LEFT JOIN (
       SELECT pid, 1000 * date_part('epoch', now() - backend_start) AS age,
              backend_xid IS NOT NULL OR backend_xmin IS NOT NULL AS "inTransaction"
       FROM pg_stat_activity) activity USING (pid)
     WHERE pid IS NOT NULL`,
    `SELECT srsubid AS subscription, srrelid AS oid, nspname AS schema, relname AS name, srsubstate AS state, srsublsn AS "copiedAt",
            relkind = 'S' AS sequence, ${since(14, rowsCopied, 'NULL')} AS "rowsCopied", indexing,
       CASE WHEN relispartition THEN to_json(ARRAY(SELECT up::oid::int8 FROM pg_partition_ancestors(c.oid) up WHERE up <> c.oid)) END AS ancestors,
       CASE WHEN srsubstate = 'd' THEN pg_stat_get_dead_tuples(srrelid) > 0 ELSE false END AS "rolledBack"
     FROM pg_subscription_rel JOIN pg_class c ON c.oid = srrelid JOIN pg_namespace n ON n.oid = relnamespace
       LEFT JOIN (SELECT relid, min(phase) AS indexing FROM pg_stat_progress_create_index
         WHERE datname = current_database() GROUP BY 1) building ON relid = srrelid
     ORDER BY nspname, relname`,
  ];
}

function toWorker(row: WorkerRow): Worker {
  return {
    pid: row.pid,
    type: row.type,
    relation: row.relation ?? undefined,
    receivedLsn: optionalLsn(row.receivedLsn),
    latestEndLsn: optionalLsn(row.latestEndLsn),
    age: row.age ?? undefined,
    inTransaction: row.inTransaction ?? false,
    blockedBy: row.blockedBy,
  };
}

function toRelation(row: RelationRow): SubscribedRelation {
  const { oid, schema, name, state, sequence, rolledBack, rowsCopied, indexing } = row;
  return {
    oid,
    schema,
    name,
    state,
    sequence,
    rolledBack,
    ancestors: row.ancestors ?? [],
    copiedAt: optionalLsn(row.copiedAt),
    rowsCopied: rowsCopied ?? undefined,
    indexing: indexing ?? undefined,
  };
}

export function toSubscriptions([subscriptions = [], workerRows = [], relationRows = []]: unknown[][]): Subscription[] {
  const workers = groupBy(workerRows as WorkerRow[], (row) => row.subscription);
  const relations = groupBy(relationRows as RelationRow[], (row) => row.subscription);
  const all = (subscriptions as SubscriptionRow[]).map(({ comment, statistics, claims, ...row }): Subscription => ({
    claimed: claims.includes(claimKey(row.name)),
    ...row,
    slotName: row.slotName ?? undefined,
    streaming: row.streaming === 'p' ? 'parallel' : row.streaming.startsWith('t') ? 'on' : 'off',
    skipLsn: optionalLsn(row.skipLsn),
    originLsn: optionalLsn(row.originLsn),
    errors: statistics
      ? {
          apply: statistics.apply_error_count ?? 0,
          sync: statistics.sync_error_count ?? statistics.sync_table_error_count ?? 0,
        }
      : undefined,
    conflicts: Object.fromEntries(
      Object.entries(statistics ?? {}).flatMap(([name, total]) =>
        name.startsWith('confl_') ? [[name.slice(6), total]] : [],
      ),
    ),
    workers: (workers.get(row.oid) ?? []).map(toWorker),
    relations: (relations.get(row.oid) ?? []).map(toRelation),
    journal: parseJournal(comment),
  }));
  for (const { name, journal, enabled, originLsn = 0n } of all) {
    // One that was enabled by hand after its cutover has not been cut over.
    if (journal.cutover && (enabled || originLsn > (optionalLsn(journal.cutover.lsn) ?? 0n)))
      journal.cutover = undefined;
    const { phase = 'copying', tables = [], paused = [] } = journal.resync ?? {};
    const held = new Set(tables.map(({ oid }) => oid));
    for (const other of phase === 'copying' ? [] : all.filter((each) => each.name !== name)) {
      const shares = other.relations.some(({ oid }) => held.has(oid));
      if (shares || paused.includes(other.name)) other.heldBy = name;
    }
  }
  return all;
}
