import { LensError } from '../../core/error';
import { formatLsn, type Lsn, maxLsn, optionalLsn, parseLsn } from '../../core/lsn';
import { quoteLiteral } from '../../core/names';
import { poll } from '../../core/task';
import { workersWaitFor } from '../catalog/lockHolders';
import { COMMIT_LOCALLY, currentLsn } from '../catalog/read';
import { originOf } from '../catalog/snapshot';
import type { Session } from '../connection/session';
import type { Sessions } from '../connection/sessions';
import type { LinkView } from '../topology/link';

// The write position misses transactions that committed without waiting for the disk, so the insert position is taken.
// It may lie inside a record; an empty commit after it makes sure that the stream gets that far.
const MARK = `SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END AS lsn,
  CASE WHEN pg_is_in_recovery() THEN NULL WHEN pg_current_wal_insert_lsn() > pg_current_wal_flush_lsn() THEN txid_current() END, ${COMMIT_LOCALLY}`;

/** A position that can be decoded up to, and lies past all that had committed at the call. */
export async function flushedLsn(publisher: Session): Promise<Lsn> {
  const goal = parseLsn((await publisher.row<{ lsn: string }>(MARK)).lsn);
  await poll(async () => (await currentLsn(publisher)) >= goal, {
    signal: publisher.signal,
    timeout: 15_000,
    interval: 25,
  });
  return currentLsn(publisher);
}

const NO_PROGRESS = 60_000;

/** Waits until the subscriber has applied all that the publisher had committed at the call. Neither session may be in a transaction. A position that is on disk can be given instead. */
export async function barrier(
  { publisher, subscriber }: Sessions,
  view: LinkView,
  timeout = Infinity,
  position?: Lsn,
): Promise<void> {
  const { oid, name, slotName = '' } = view.subscription;
  const { canReadOrigins, retryInterval } = view.subscriber.server;
  const goal = position ?? parseLsn((await publisher.row<{ lsn: string }>(MARK)).lsn);
  const progress = `SELECT max(pid) AS pid, max(latest_end_lsn::text) AS heard,
      ${canReadOrigins ? `pg_replication_origin_progress(${originOf({ oid })}, false)` : 'NULL'} AS origin
    FROM pg_stat_subscription WHERE subid = ${oid} AND relid IS NULL ${subscriber.version >= 16 ? 'AND leader_pid IS NULL' : ''}`;
  const confirmed = `SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = ${quoteLiteral(slotName)}`;
  let applied: Lsn = 0n;
  let [moved, toldAt] = [Date.now(), Date.now()];
  const passed = async (): Promise<boolean> => {
    const { pid, heard, origin } = await subscriber.row<{
      pid: number | null;
      heard: string | null;
      origin: string | null;
    }>(progress);
    let latest = maxLsn(applied, optionalLsn(heard), optionalLsn(origin)) ?? 0n;
    // Under a steady backlog there are no keepalives, and the slot is the only witness left.
    if (latest < goal && Date.now() - moved > 200)
      latest = maxLsn(latest, optionalLsn(await publisher.value<string>(confirmed))) ?? 0n;
    if (latest > applied) [applied, moved] = [latest, Date.now()];
    if (applied >= goal) return true;
    if (Date.now() - toldAt > 2000) {
      toldAt = Date.now();
      const holders = await workersWaitFor(subscriber, [oid]);
      subscriber.onWait?.(`Waiting for subscription ${name} to reach ${formatLsn(goal)}${holders && `; ${holders}`}`);
    }
    if (Date.now() - moved > (pid ? NO_PROGRESS : retryInterval + 3000)) {
      throw new LensError(
        'refused',
        `Subscription "${name}" is not applying changes, and this needs it to have caught up; check it to see why, and get it running first.`,
      );
    }
    return false;
  };
  if (!(await poll(passed, { signal: subscriber.signal, timeout, interval: 25 }))) {
    throw new LensError(
      'timeout',
      `Subscription "${name}" lags too far behind for this; try again when it has caught up.`,
    );
  }
}
