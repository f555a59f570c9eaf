import { LensError } from '../../../core/error';
import { formatLsn, type Lsn } from '../../../core/lsn';
import { poll, type Task } from '../../../core/task';
import { readSnapshot } from '../../catalog/read';
import type { Snapshot } from '../../catalog/snapshot';
import { type Conninfo, parseConninfo } from '../../connection/conninfo';
import { describeEndpoint, type Endpoint } from '../../connection/endpoint';
import { closing, Session } from '../../connection/session';

export interface Standby {
  name: string;
  snapshot: Snapshot;
  /** Those that this role may not read are absent. */
  settings: Partial<Record<string, string>>;
  /** Without its password. */
  primaryConninfo?: Conninfo;
  isReceiving: boolean;
  /** The host and port that it streams from, unless they are hidden. */
  sender?: string;
  /** It has not received what the primary had written a moment before. */
  isBehind?: boolean;
}

const SETTINGS = [
  'sync_replication_slots',
  'hot_standby_feedback',
  'primary_slot_name',
  'cluster_name',
  'primary_conninfo',
];

function readable(text: string | undefined): Conninfo | undefined {
  try {
    const { dbname, application_name, service } = parseConninfo(text ?? '');
    return service ? undefined : { dbname, application_name };
  } catch {
    return undefined;
  }
}

export function reaches(standby: Endpoint, lsn: Lsn, { signal }: Task): Promise<boolean> {
  const sql = `SELECT greatest(pg_catalog.pg_last_wal_receive_lsn(), pg_catalog.pg_last_wal_replay_lsn()) >= '${formatLsn(lsn)}'`;
  return closing(
    Session.open(standby, signal),
    async (session) => (await poll(() => session.value<boolean>(sql), { signal, timeout: 5000 })) ?? false,
  );
}

export function readStandby(endpoint: Endpoint, { signal }: Task): Promise<Standby> {
  return closing(Session.open(endpoint, signal), async (session) => {
    const [name, snapshot] = [describeEndpoint(endpoint), await readSnapshot(session)];
    if (!snapshot.server.inRecovery)
      throw new LensError(
        'input',
        `${name} is not a standby. If it has been promoted already, repoint the subscriptions to it.`,
      );
    const [rows = [], receivers = []] = (await session.readBatch([
      `SELECT name, setting FROM pg_settings WHERE name = ANY ('{${SETTINGS.join()}}')`,
      "SELECT sender_host || ' ' || sender_port AS name FROM pg_stat_wal_receiver WHERE coalesce(status, 'streaming') = 'streaming'",
    ])) as { name: string; setting: string }[][];
    const { primary_conninfo: conninfo, ...settings } = Object.fromEntries(rows.map((row) => [row.name, row.setting]));
    return {
      name,
      snapshot,
      settings,
      primaryConninfo: readable(conninfo),
      isReceiving: receivers.length > 0,
      sender: receivers[0]?.name,
    };
  });
}
