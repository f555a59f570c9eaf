import { bytesBetween, type Lsn, optionalLsn } from '../../core/lsn';
import type { Server, Slot, Snapshot } from './snapshot';

type SlotRow = Omit<Slot, 'restartLsn' | 'confirmedFlushLsn' | 'sentLsn'> &
  Partial<Record<'restartLsn' | 'confirmedFlushLsn' | 'sentLsn', string>>;

// pgjdbc stamps its replies with a time in 1999, before the connection began.
const CONSUMER = `CASE WHEN r.pid IS NOT NULL THEN json_build_object(
  'application', nullif(r.application_name, ''), 'user', r.usename, 'address', host(r.client_addr),
  'connectedFor', extract(epoch FROM now() - r.backend_start), 'repliedAt', reply_time,
  'silentFor', CASE WHEN coalesce(reply_time, r.backend_start) >= r.backend_start THEN extract(epoch FROM now() - coalesce(reply_time, r.backend_start)) END,
  'waitsForStandby', (SELECT wait_event = 'WaitForStandbyConfirmation' FROM pg_stat_get_activity(r.pid))) END`;

/** A slot keeps WAL from the start of this one, in whichever database it is. */
export const OLDEST_WRITER = `SELECT json_strip_nulls(to_json(writer)) AS writer FROM (
  SELECT pid, NULL AS gid, usename AS user, datname AS database, nullif(application_name, '') AS application,
    extract(epoch FROM now() - xact_start) AS "openFor", age(backend_xid) FROM pg_stat_activity WHERE backend_xid IS NOT NULL
  UNION ALL SELECT NULL, gid, owner, database, NULL, extract(epoch FROM now() - prepared), age(transaction) FROM pg_prepared_xacts
  ORDER BY age DESC LIMIT 1) writer`;

export function slotQuery(version: number): string {
  return `SELECT json_strip_nulls(to_json(slot)) AS slot FROM (
    SELECT slot_name AS name, slot_type AS type, database, plugin, ${CONSUMER} AS consumer, temporary, active, active_pid AS "activePid", restart_lsn AS "restartLsn",
           confirmed_flush_lsn AS "confirmedFlushLsn", sent_lsn AS "sentLsn",
      greatest(age(s.xmin), age(catalog_xmin)) AS "xminAge"
           ${version >= 13 ? ', wal_status AS "walStatus", safe_wal_size AS "safeWalSize"' : ''}
           ${version >= 17 ? ', invalidation_reason AS "invalidationReason", synced, failover, extract(epoch FROM now() - inactive_since) AS "idleFor"' : ''}
      ${version >= 14 ? ', (SELECT spill_bytes FROM pg_stat_get_replication_slot(s.slot_name)) AS "spillBytes"' : ''}
      ${version === 16 ? `, CASE WHEN conflicting THEN 'it conflicts with recovery' END AS "invalidationReason"` : ''}
    FROM pg_replication_slots s LEFT JOIN pg_stat_replication r ON r.pid = active_pid ORDER BY slot_name) slot`;
}

export function toSlots(rows: unknown[]): Slot[] {
  return (rows as { slot: SlotRow }[]).map(({ slot }) => ({
    ...slot,
    restartLsn: optionalLsn(slot.restartLsn),
    confirmedFlushLsn: optionalLsn(slot.confirmedFlushLsn),
    sentLsn: optionalLsn(slot.sentLsn),
  }));
}

/** Whose table a copy's slot is for, by the OIDs in its name. Before 14 it is temporary, and named after the main slot. */
export function syncSlotOf({
  name,
  temporary,
}: Slot): { subscription: number; relation: number; system?: string } | undefined {
  const [, subscription, relation, system] =
    (temporary ? /_(\d+)_sync_(\d+)$/ : /^pg_(\d+)_sync_(\d+)_(\d+)$/).exec(name) ?? [];
  return subscription ? { subscription: Number(subscription), relation: Number(relation), system } : undefined;
}

/** Starts the name of each temporary copy of a slot that we read a backlog through. */
export const PEEK_SLOTS = 'replica_lens_peek_';

/** The system identifier as a copy's slot spells it: without a sign. */
export function systemOfSlots({ systemIdentifier }: Server): string {
  return String(BigInt.asUintN(64, BigInt(systemIdentifier || 0)));
}

/** Slots belong to the cluster, but those of its other databases matter only to one that publishes. */
export function slotsOfInterest({ slots, publications, server }: Snapshot): Slot[] {
  return slots.filter(({ database }) => publications.length > 0 || database === server.database);
}

export function isLost(slot: Slot): boolean {
  return slot.walStatus === 'lost' || slot.invalidationReason !== undefined;
}

/** Seconds until idle_replication_slot_timeout invalidates it, were it left idle from now on. */
export function idleTimeOf(slot: Slot, { idleSlotTimeout }: Server): number | undefined {
  return idleSlotTimeout && !isLost(slot) ? Math.max(0, idleSlotTimeout - (slot.idleFor ?? 0)) : undefined;
}

/** The entries of synchronized_standby_slots that no standby will move on. Every failover slot waits for them. */
export function absentStandbys({ server, slots }: Snapshot): string[] {
  return server.inRecovery
    ? []
    : server.synchronizedStandbySlots.filter(
        (name) => !slots.some((slot) => slot.name === name && slot.type === 'physical' && slot.active && !isLost(slot)),
      );
}

/** It has used three quarters of the WAL that max_slot_wal_keep_size allows it. */
export function isAtRisk({ walStatus, safeWalSize, restartLsn }: Slot, current: Lsn): boolean {
  return (
    walStatus === 'unreserved' ||
    (safeWalSize !== undefined && 3 * safeWalSize < (bytesBetween(restartLsn, current) ?? 0))
  );
}
