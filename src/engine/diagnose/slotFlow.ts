import { unique } from '../../core/collections';
import { bytesBetween, type Lsn } from '../../core/lsn';
import { absentStandbys, idleTimeOf, isLost } from '../catalog/slots';
import type { Writer } from '../catalog/snapshot';
import type { SlotTrack } from '../topology/graph';
import { type Sample, writtenLsn } from '../topology/history';

// How far a slot's consumer is behind, how long that can go on, and why. No view says so: replay_lag stands still
// once the consumer does. So it is worked out from the slot's history and from what a probe has found.

export interface Thresholds {
  maxLagSeconds?: number;
  maxLagBytes?: number;
  maxRetainedBytes?: number;
}

/** What takes more than a snapshot to find out. Times are by the client's clock. */
export interface Probe {
  /** By when the WAL at a position had been written, going by its file. */
  writtenBy: (lsn: Lsn) => number | undefined;
  /** When the first transaction after `position` committed. Null if there is none. */
  first?: { position: Lsn; committedAt: number | null };
}

export type Growth =
  | { kind: 'gone' | 'silent' | 'not confirming' | 'quiet' | 'slow' | 'catching up' | 'keeping up' | 'unknown' }
  | { kind: 'standby'; absent: string[] }
  | { kind: 'restarts'; isDecoding: boolean }
  | { kind: 'spills'; bytes: number }
  | { kind: 'transaction'; writer: Writer };

export interface SlotFlow extends SlotTrack {
  unconfirmedBytes?: number;
  retainedBytes?: number;
  /** How long the oldest change that is not confirmed has waited. */
  lag?: { seconds: number; isAtLeast: boolean };
  /** Bytes a second. */
  walRate?: number;
  /** Seconds until the consumer has caught up, at its present pace. */
  doneIn?: number;
  /** Seconds until the slot is invalidated, if nothing more is confirmed. */
  lostIn?: { seconds: number; setting: 'max_slot_wal_keep_size' | 'idle_replication_slot_timeout' };
  /** Seconds since its last reply, and since its position was last seen to move. */
  silentFor?: number;
  standsFor: number;
  growth: Growth;
  isStalled: boolean;
  /** It is over the threshold that was set; without one, over two minutes behind. */
  lags: boolean;
  retainsTooMuch: boolean;
  /** Something looks wrong, and more readings will tell. */
  isOpen: boolean;
}

/** A healthy consumer may answer once a minute. */
const SILENT_SECONDS = 62;
/** And each time confirm only what it had stored by the time before. */
const STALLED_SECONDS = 130;
/** Most confirm every ten seconds. */
const WATCH_SECONDS = 12;
const STANDBY_SECONDS = 5;
/** Times max_wal_size. Between the two, a burst of writes gets the benefit of the doubt until the next confirmation is due. */
const [RETENTION, PLAINLY_TOO_MUCH] = [3, 10];
/** A consumer that keeps up is always behind by a little. */
export const LITTLE = 2 ** 20;

const secondsOf = (samples: readonly Sample[]): number =>
  ((samples.at(-1)?.time ?? 0) - (samples[0]?.time ?? 0)) / 1000;

function lagOf({ history }: SlotTrack, probe: Probe | undefined): { lag: SlotFlow['lag']; changesWait?: boolean } {
  const [last, delay] = [history.samples.at(-1), history.delay()];
  if (!last || !delay) return { lag: undefined };
  const committedAt = probe?.first?.position === last.appliedLsn ? probe.first.committedAt : undefined;
  if (!last.lagBytes || committedAt === null) return { lag: { seconds: 0, isAtLeast: false }, changesWait: false };
  const since = (time = last.time): number => Math.max(0, last.time - time) / 1000;
  if (committedAt !== undefined) return { lag: { seconds: since(committedAt), isAtLeast: false }, changesWait: true };
  const seconds = Math.max(delay.milliseconds / 1000, since(probe?.writtenBy(last.appliedLsn)));
  return { lag: { seconds, isAtLeast: delay.isAtLeast } };
}

/** A reply that was seen to arrive counts for more than the consumer's clock. */
function silenceOf({ slot: { consumer, activePid }, history: { samples } }: SlotTrack): number | undefined {
  if (consumer?.connectedFor === undefined) return undefined;
  const other = samples.findLastIndex(
    ({ sender }) => sender?.pid !== activePid || sender?.repliedAt !== consumer.repliedAt,
  );
  const seen = secondsOf(samples.slice(other + 1));
  return other >= 0 ? seen : Math.max(seen, consumer.silentFor ?? 0);
}

/** Most of what it keeps has been confirmed, and some transaction is open. */
export function mayBeHeld({ slot, database: { snapshot } }: Pick<SlotTrack, 'slot' | 'database'>): boolean {
  const { restartLsn = 0n, confirmedFlushLsn = 0n } = slot;
  const held = Number(confirmedFlushLsn - restartLsn);
  return (
    snapshot.oldestWriter !== undefined && held >= Math.max(LITTLE, Number(snapshot.server.lsn - confirmedFlushLsn))
  );
}

/** The open transaction that keeps WAL which the consumer has confirmed already. */
function holderOf({ slot, database }: SlotTrack, probe: Probe | undefined): Writer | undefined {
  const { oldestWriter: writer, takenAt } = database.snapshot;
  const { restartLsn = 0n, confirmedFlushLsn = 0n } = slot;
  if (!writer || !mayBeHeld({ slot, database })) return undefined;
  // Of a prepared transaction, only the time of PREPARE is known.
  if (writer.gid !== undefined) return writer;
  // One that began after half of that WAL was written is not to blame. Nor is one that has only just begun.
  const halfway = Math.min(probe?.writtenBy((restartLsn + confirmedFlushLsn) / 2n) ?? takenAt - 60_000, takenAt - 1000);
  return takenAt - 1000 * (writer.openFor ?? Infinity) <= halfway ? writer : undefined;
}

/** From the walsender's position, for a consumer that reads for long between two confirmations. */
function readingPace(still: readonly Sample[]): Growth | undefined {
  const unsent = (sample: Sample): number => bytesBetween(sample.sender?.sentLsn, writtenLsn(sample)) ?? 0;
  const [first, last] = [still[0], still.at(-1)];
  if (!first || !last || unsent(last) < LITTLE || (last.sender?.sentLsn ?? 0n) <= (first.sender?.sentLsn ?? 0n))
    return undefined;
  return secondsOf(still) < 1 ? undefined : { kind: unsent(last) < unsent(first) ? 'catching up' : 'slow' };
}

function growthOf(track: SlotTrack, probe: Probe | undefined, silentFor: number, changesWait?: boolean): Growth {
  const { slot, history, database, link } = track;
  const still = history.standstill();
  const [{ sender: first } = {}, { lagBytes = 0 } = {}] = [still[0], still.at(-1)];
  const absent = slot.failover ? absentStandbys(database.snapshot) : [];
  const waiting = still.slice(still.findLastIndex(({ sender }) => !sender?.waitsForStandby) + 1);
  if (slot.active && lagBytes && (absent.length || secondsOf(waiting) >= STANDBY_SECONDS))
    return { kind: 'standby', absent };
  const spilled = (slot.spillBytes ?? 0) - (first?.spillBytes ?? 0);
  const recent = still.filter(({ time }) => database.snapshot.takenAt - time < 1000 * STALLED_SECONDS);
  if (lagBytes && unique(recent.flatMap(({ sender }) => sender?.pid ?? [])).length > 1) {
    const rereads = recent.some(({ sender, appliedLsn }) => (sender?.sentLsn ?? appliedLsn) < appliedLsn);
    return { kind: 'restarts', isDecoding: spilled > 0 || rereads };
  }
  // A slot has no position until every transaction that was open when it was made has ended.
  const { oldestWriter } = database.snapshot;
  if (slot.confirmedFlushLsn === undefined && slot.active && oldestWriter)
    return { kind: 'transaction', writer: oldestWriter };
  if (!slot.active) return { kind: 'gone' };
  if (silentFor > SILENT_SECONDS && lagBytes && changesWait !== false) return { kind: 'silent' };
  const writer = holderOf(track, probe);
  if (writer) return { kind: 'transaction', writer };
  if (spilled > 0 && lagBytes >= LITTLE) return { kind: 'spills', bytes: slot.spillBytes ?? 0 };
  const [gain, hasMoved] = [history.gain(), history.advances().length > 0];
  if (!lagBytes || (lagBytes < LITTLE && (hasMoved || changesWait === false))) return { kind: 'keeping up' };
  if (gain !== undefined) return { kind: gain > 0 ? 'catching up' : 'slow' };
  if (changesWait === false && !hasMoved && !link) return { kind: 'quiet' };
  return readingPace(still) ?? { kind: hasMoved || secondsOf(still) < WATCH_SECONDS ? 'unknown' : 'not confirming' };
}

function lostInOf({ slot, database }: SlotTrack, walRate = 0): SlotFlow['lostIn'] {
  const idle = slot.active ? undefined : idleTimeOf(slot, database.snapshot.server);
  const full = slot.safeWalSize !== undefined && walRate > 0 ? Math.max(0, slot.safeWalSize) / walRate : undefined;
  if (idle !== undefined && idle < (full ?? Infinity))
    return { seconds: idle, setting: 'idle_replication_slot_timeout' };
  return full === undefined || isLost(slot) ? undefined : { seconds: full, setting: 'max_slot_wal_keep_size' };
}

export function flowOf(track: SlotTrack, probe: Probe | undefined, thresholds: Thresholds = {}): SlotFlow {
  const { slot, history, database, link } = track;
  const { server } = database.snapshot;
  const { maxLagSeconds, maxLagBytes, maxRetainedBytes } = thresholds;
  const unconfirmedBytes = history.samples.at(-1)?.lagBytes;
  const retainedBytes = bytesBetween(slot.restartLsn, server.lsn);
  const [{ lag, changesWait }, silentFor, walRate] = [lagOf(track, probe), silenceOf(track), history.walRate()];
  const growth = growthOf(track, probe, silentFor ?? 0, changesWait);
  const { kind } = growth;
  const [seconds, watched, still] = [lag?.seconds ?? 0, secondsOf(history.samples), secondsOf(history.standstill())];

  const isLong = seconds > STALLED_SECONDS;
  const isSet = maxLagSeconds !== undefined || maxLagBytes !== undefined;
  const lags = isSet
    ? seconds > (maxLagSeconds ?? Infinity) || (unconfirmedBytes ?? 0) > (maxLagBytes ?? Infinity)
    : isLong;
  const multiple = (retainedBytes ?? 0) / server.maxWalSize;
  const retainsTooMuch =
    maxRetainedBytes === undefined ? multiple > RETENTION : (retainedBytes ?? 0) > maxRetainedBytes;
  // A clock that is behind makes a consumer look silent, but cannot make its changes wait.
  const isSilent = kind === 'silent' && (seconds > SILENT_SECONDS || still >= WATCH_SECONDS);
  const hasHadTime = (slot.consumer?.connectedFor ?? Infinity) > STALLED_SECONDS;
  // Where its clock is of no use, only watching shows a silence.
  const mayBeSilent =
    !link &&
    slot.consumer?.connectedFor !== undefined &&
    slot.consumer.silentFor === undefined &&
    seconds > SILENT_SECONDS &&
    silentFor === watched &&
    watched <= SILENT_SECONDS;
  const isStalled =
    !link && (isSilent || (isLong && ((kind === 'not confirming' && hasHadTime) || kind === 'restarts')));
  const mayConfirm =
    retainsTooMuch &&
    maxRetainedBytes === undefined &&
    multiple < PLAINLY_TOO_MUCH &&
    !isLong &&
    ['quiet', 'not confirming', 'unknown'].includes(kind) &&
    watched < SILENT_SECONDS + 3;
  // A subscription that stands still has findings of its own.
  const seeksCause = (lags || retainsTooMuch) && (link?.health.state ?? 'streaming') === 'streaming';
  const isOpen =
    mayConfirm ||
    (mayBeSilent && !isStalled) ||
    (!link && kind === 'silent' && !isSilent) ||
    (slot.consumer?.waitsForStandby === true && kind !== 'standby' && still === watched && watched < WATCH_SECONDS) ||
    (seeksCause && (kind === 'unknown' ? watched < 2 * WATCH_SECONDS : watched < 1));
  const { timeLeft } = history.trend();
  return {
    ...{ ...track, unconfirmedBytes, retainedBytes, lag, walRate, silentFor, growth },
    ...{ isStalled, lags, retainsTooMuch, isOpen: isOpen && history.samples.length > 0 },
    standsFor: still,
    doneIn: kind === 'catching up' && timeLeft ? timeLeft / 1000 : undefined,
    lostIn: lostInOf(track, walRate),
  };
}
