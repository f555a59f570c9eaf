import { type Lsn, parseLsn } from '../../core/lsn';
import type { Session } from '../connection/session';
import { capacityQuery } from './capacity';
import { publicationQueries, toPublications } from './publications';
import { OLDEST_WRITER, slotQuery, toSlots } from './slots';
import type { Server, Snapshot, Writer } from './snapshot';
import { NEIGHBOURS, subscriptionQueries, toSubscriptions } from './subscriptions';
import { toWriteBlocks, WRITE_BLOCKS } from './writeBlocks';
const LIMITS = { lockTimeout: '1s', statementTimeout: '15s' };

/** Logical decoding sees only what has been flushed, or on a standby replayed. */
const CURRENT_LSN = 'CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END';

export async function currentLsn(session: Session): Promise<Lsn> {
  return parseLsn((await session.row<{ lsn: string }>(`SELECT ${CURRENT_LSN} AS lsn`)).lsn);
}

function serverQuery(version: number): string {
  const superuser = "current_setting('is_superuser')::bool";
  const origins = "has_function_privilege('pg_replication_origin_progress(text, boolean)', 'EXECUTE')";
  return `SELECT current_database() AS database, current_user AS user, ${superuser} AS superuser,
    has_function_privilege('pg_control_system()', 'EXECUTE') AS "canIdentify", pg_postmaster_start_time() AS "startedAt",
    pg_is_in_recovery() AS "inRecovery", ${CURRENT_LSN} AS lsn,
    current_setting('${version >= 19 ? 'effective_wal_level' : 'wal_level'}') AS "walLevel",
    (extract(epoch FROM current_setting('wal_retrieve_retry_interval')::interval) * 1000)::float8 AS "retryInterval",
    ${version >= 14 ? origins : superuser} AS "canReadOrigins",
    pg_has_role('pg_read_all_stats', 'USAGE') AS "canMonitor", current_setting('autovacuum_freeze_max_age')::int AS "freezeMaxAge", current_setting('server_encoding') AS encoding,
    current_setting('synchronous_standby_names') AS "synchronousStandbyNames",
    (SELECT coalesce(json_object_agg(pid, application_name), '{}') FROM pg_stat_replication) AS senders,
    ${version >= 18 ? "extract(epoch FROM current_setting('idle_replication_slot_timeout')::interval)" : '0'}::float8 AS "idleSlotTimeout",
    CASE WHEN NOT pg_is_in_recovery() THEN ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int END AS timeline,
    pg_size_bytes(current_setting('max_wal_size'))::float8 AS "maxWalSize",
    array_remove(regexp_split_to_array(lower(${version >= 17 ? "current_setting('synchronized_standby_slots')" : "''"}), '[\\s,"]+'), '') AS "synchronizedStandbySlots",
    ARRAY(SELECT evtname::text FROM pg_event_trigger) AS "eventTriggers",
    ${capacityQuery(version)} AS capacity`;
}

type ServerRow = Omit<Server, 'lsn' | 'version' | 'systemIdentifier'> & { lsn: string; canIdentify: boolean };

/** Two round trips whatever the size, and no table lock. The first finds out what this role may ask. */
export async function readSnapshot(session: Session): Promise<Snapshot> {
  const { version } = session;
  const askedAt = Date.now();
  const [{ canIdentify, ...server }] = (await session.read<ServerRow>(serverQuery(version), LIMITS)) as [ServerRow];
  const publications = publicationQueries(version);
  const [[identity] = [], slots = [], [oldest] = [], neighbours = [], blocks = [], ...rest] = await session.readBatch(
    [
      `SELECT ${canIdentify ? '(pg_control_system()).system_identifier' : "''"} AS "systemIdentifier"`,
      slotQuery(version),
      OLDEST_WRITER,
      NEIGHBOURS,
      WRITE_BLOCKS,
      ...publications,
      ...subscriptionQueries(version, server.canReadOrigins),
    ],
    LIMITS,
  );
  return {
    askedAt,
    takenAt: Date.now(),
    server: { ...server, ...(identity as Pick<Server, 'systemIdentifier'>), version, lsn: parseLsn(server.lsn) },
    slots: toSlots(slots),
    oldestWriter: (oldest as { writer: Writer } | undefined)?.writer,
    writeBlocks: toWriteBlocks(blocks),
    neighbours: neighbours as Snapshot['neighbours'],
    publications: toPublications(rest.slice(0, publications.length)),
    subscriptions: toSubscriptions(rest.slice(publications.length)),
  };
}

/** Differs once the address leads to another cluster, or the database has been made anew. */
export async function readIdentity(session: Session): Promise<string> {
  const { oid, canIdentify } = await session.row<{ oid: number; canIdentify: boolean }>(
    `SELECT oid, pg_catalog.has_function_privilege('pg_catalog.pg_control_system()', 'EXECUTE') AS "canIdentify"
     FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database()`,
  );
  return `${canIdentify && (await session.value<string>('SELECT (pg_catalog.pg_control_system()).system_identifier'))} ${oid}`;
}

/** For a commit that is only there to move the WAL. It must not wait for a synchronous standby that we have stopped. */
export const COMMIT_LOCALLY = "pg_catalog.set_config('synchronous_commit', 'local', true)";
