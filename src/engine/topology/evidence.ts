import { formatLsn, type Lsn, maxLsn } from '../../core/lsn';
import { applyWorker, type Slot, slotOf, type Snapshot, type Worker } from '../catalog/snapshot';
import type { LinkView } from './link';

// Names prove nothing: slot names are per cluster, and a clone has its original's. What does is the worker's position
// against the candidate's. The two sides are read at different moments, so each rule compares readings in the order in
// which the true publisher could never break it.

export interface Contradiction {
  /** `taken`: the server may be the right one, but another reader has the slot. */
  kind: 'ahead' | 'behind' | 'unused' | 'taken' | 'elsewhere';
  /** What was seen, as a clause. */
  evidence: string;
}

export interface Verdict {
  proven: boolean;
  contradiction?: Contradiction;
  /** Something looks wrong, and more readings will tell. */
  doubtful: boolean;
}

/** A walsender outlives its worker for a moment, and a worker its walsender. */
const LINGER = 3000;
/** A worker that is refused its slot is gone sooner than this. */
const BRIEF = 150;
/** Fresh or cloned clusters can stand at one LSN, so one agreement proves little. */
const AGREEMENTS = 2;
const KEPT_READINGS = 4;

type Moment = Pick<Snapshot, 'askedAt' | 'takenAt'>;
type WorkerReading = Moment & { seen: Lsn; worker?: Worker };
type SlotReading = Moment & { written: Lsn; slot?: Slot };

function record<T extends Moment>(readings: T[], reading: T): void {
  if (readings.at(-1)?.takenAt !== reading.takenAt && readings.push(reading) > KEPT_READINGS) readings.shift();
}

const lastBefore = <T extends Moment>(readings: T[], { askedAt }: Moment): T | undefined =>
  readings.findLast(({ takenAt }) => takenAt <= askedAt);

/** A broken rule gives its contradiction, or `doubt` while the readings do not settle it. */
type Outcome = Contradiction | 'doubt' | undefined;

export function hasHeard(worker: Worker | undefined): worker is Worker & { receivedLsn: Lsn } {
  return worker?.latestEndLsn !== undefined && worker.receivedLsn !== undefined;
}

/** Its last message was a keepalive, so it has done all that it was sent. */
export function isIdle(worker: Worker | undefined): boolean {
  return hasHeard(worker) && worker.latestEndLsn === worker.receivedLsn && !worker.blockedBy.length;
}

/** The position at which the worker and this server's slot agree, if they do. */
export function agreement({ subscription, publisher }: LinkView): Lsn | undefined {
  const [received, slot] = [applyWorker(subscription)?.receivedLsn, slotOf(subscription, publisher)];
  const positions = [publisher.server.lsn, slot?.confirmedFlushLsn, slot?.sentLsn];
  return slot?.active && positions.includes(received) ? received : undefined;
}

/** Whether this is the server on which an unfinished set-up made its slot; undefined where there is no such record. */
export function matchesRecord({ subscription, publisher: { server } }: LinkView): boolean | undefined {
  const recorded = subscription.journal.setup?.publisher;
  if (!recorded?.systemIdentifier || !server.systemIdentifier) return undefined;
  return recorded.systemIdentifier === server.systemIdentifier && recorded.database === server.database;
}

/** A standby stands in for its primary as a source of schemas and sequences, unless a subscription reads from it. */
export function isBystander({ subscription, publisher }: LinkView): boolean {
  const slot = slotOf(subscription, publisher);
  return publisher.server.inRecovery && (!slot || slot.synced === true);
}

/** Weighs the readings of one subscription against those of one server. It only looks. */
export class Evidence {
  private readonly workers: WorkerReading[] = [];
  private readonly slots: SlotReading[] = [];
  private agreed = { between: '', positions: new Set<Lsn>() };
  private reader?: { pid: number; since: number; worker?: { pid: number; since: number }; disownedAt?: number };
  private unused?: { pid: number; since: number; received: Lsn };

  observe(view: LinkView): Verdict {
    const { subscription, subscriber, publisher } = view;
    if (subscriber.server.inRecovery || isBystander(view)) return { proven: false, doubtful: false };
    const worker = applyWorker(subscription);
    const seen = maxLsn(subscription.originLsn, worker?.receivedLsn) ?? 0n;
    const here = { askedAt: subscriber.askedAt, takenAt: subscriber.takenAt, seen, worker };
    const slot = slotOf(subscription, publisher);
    const there = { askedAt: publisher.askedAt, takenAt: publisher.takenAt, written: publisher.server.lsn, slot };
    record(this.workers, here);
    record(this.slots, there);
    const recorded = matchesRecord(view);
    const outcomes: Outcome[] = [
      recorded === false ? { kind: 'elsewhere', evidence: 'its set-up began on another server' } : undefined,
      // A set-up's address may be wrong, and it must still be possible to mend or abandon it.
      ...(recorded ? [] : [this.ahead(here, there), this.behind(here, there), this.idleSlot(here, there)]),
      this.taken(here, there),
    ];
    const contradiction = outcomes.find((outcome) => typeof outcome === 'object');
    const between = `${worker?.pid} ${slot?.activePid}`;
    if (contradiction ?? between !== this.agreed.between) this.agreed = { between, positions: new Set() };
    const position = agreement(view);
    if (position !== undefined && this.agreed.positions.size < AGREEMENTS) this.agreed.positions.add(position);
    return {
      proven: this.agreed.positions.size >= AGREEMENTS,
      contradiction,
      doubtful: !contradiction && outcomes.includes('doubt'),
    };
  }

  /** A subscriber cannot have seen WAL that its publisher has not written. */
  private ahead(here: WorkerReading, there: SlotReading): Outcome {
    const earlier = lastBefore(this.workers, there);
    if (!earlier) return here.seen > there.written ? 'doubt' : undefined;
    const evidence = `it has received WAL up to ${formatLsn(earlier.seen)}, and this server has written only up to ${formatLsn(there.written)}`;
    return earlier.seen > there.written ? { kind: 'ahead', evidence } : undefined;
  }

  /** Nor can it have confirmed what it has not received. */
  private behind(here: WorkerReading, there: SlotReading): Outcome {
    const earlier = lastBefore(this.slots, here);
    const { name, confirmedFlushLsn = 0n, sentLsn = confirmedFlushLsn } = (earlier ?? there).slot ?? {};
    // A new walsender reads from restart_lsn, and its keepalives say so.
    if (!hasHeard(here.worker) || confirmedFlushLsn <= here.worker.receivedLsn || sentLsn < confirmedFlushLsn)
      return undefined;
    const evidence = `slot "${name}" here has confirmed ${formatLsn(confirmedFlushLsn)}, and its worker has received only up to ${formatLsn(here.worker.receivedLsn)}`;
    return earlier ? { kind: 'behind', evidence } : 'doubt';
  }

  /** A worker that is connected keeps its slot active, unless it has been held up beyond wal_sender_timeout. */
  private idleSlot({ worker, askedAt, takenAt }: WorkerReading, there: SlotReading): Outcome {
    if (there.slot?.active || !hasHeard(worker) || worker.blockedBy.length) return (this.unused = undefined);
    if (this.unused?.pid !== worker.pid)
      this.unused = { pid: worker.pid, since: Math.max(takenAt, there.takenAt), received: worker.receivedLsn };
    if (Math.min(askedAt, there.askedAt) - this.unused.since < LINGER) return 'doubt';
    const slot = there.slot ? `nothing reads slot "${there.slot.name}" here` : 'this database has no slot for it';
    return isIdle(worker) || worker.receivedLsn > this.unused.received
      ? { kind: 'unused', evidence: `its worker is connected to a publisher, but ${slot}` }
      : undefined;
  }

  /** The slot's walsender is ours only if one worker has been there for as long as it has. */
  private taken({ worker, askedAt, takenAt }: WorkerReading, there: SlotReading): Outcome {
    const { name, activePid: pid } = there.slot ?? {};
    if (pid === undefined) return (this.reader = undefined);
    const reader = (this.reader = this.reader?.pid === pid ? this.reader : { pid, since: there.takenAt });
    if (askedAt >= reader.since) {
      reader.worker ??= worker && { pid: worker.pid, since: takenAt };
      if (!worker || worker.pid !== reader.worker?.pid) reader.disownedAt ??= takenAt;
    }
    if (reader.disownedAt === undefined)
      return hasHeard(worker) || askedAt - (reader.worker?.since ?? Infinity) >= BRIEF ? undefined : 'doubt';
    const evidence = `process ${pid} here reads slot "${name}", and is no worker's of this subscription`;
    return there.askedAt - reader.disownedAt < LINGER ? 'doubt' : { kind: 'taken', evidence };
  }
}
