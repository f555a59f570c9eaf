import { bytesBetween, type Lsn, maxLsn } from '../../core/lsn';
import { applyWorker, slotOf, type Subscription, type Worker } from '../catalog/snapshot';
import { CopyTracker } from './copies';
import type { SubscriptionView } from './link';

// When apply fails, every table still says ready and no view holds the error. All that shows is a worker that keeps
// vanishing, a position that stands still and, from version 15, a counter. So health is judged over several samples,
// and "streaming" needs evidence: one worker that lived through two of them and got somewhere.

export const APPLY_STATES = [
  'standby',
  'disabled',
  'paused',
  'checking',
  'starting',
  'streaming',
  'stalled',
  'blocked',
  'failing',
] as const;
export type ApplyState = (typeof APPLY_STATES)[number];

export interface Health {
  state: ApplyState;
  /** Everything up to here has been applied. */
  appliedLsn?: Lsn;
  lagBytes?: number;
  blockedBy: string[];
  /** By table: whose lock its copy has waited for in two samples running. */
  blockedCopies: ReadonlyMap<number, string[]>;
  /** Tables whose copy fails over and over, or never gets a worker. */
  stuckCopies: ReadonlySet<number>;
  /** False while a few more samples could change the verdict. */
  settled: boolean;
}

/** Time allowed for a worker to start, beyond the launcher's retry interval. */
const GRACE = 2000;

const WAL_PAGE = 8192n;

/** Between commits WAL is flushed by whole pages, and the record that the last one cuts cannot be sent yet. */
function endsInsideRecord(applied: Lsn, flushed: Lsn): boolean {
  return flushed % WAL_PAGE === 0n && flushed - applied <= 32n * WAL_PAGE;
}

export function appliedLsn({ subscription, publisher }: SubscriptionView): Lsn | undefined {
  // The origin lags on an idle subscription and the slot on a busy one; keepalives are handled in order with the rest.
  return maxLsn(
    subscription.originLsn,
    slotOf(subscription, publisher)?.confirmedFlushLsn,
    applyWorker(subscription)?.latestEndLsn,
  );
}

function applyBlockers({ workers }: Subscription): string[] {
  return workers.flatMap(({ type, blockedBy }) => (type === 'synchronization' ? [] : blockedBy));
}

/** Follows one subscription's samples. */
export class HealthTracker {
  private previous?: SubscriptionView;
  private applied?: Lsn;
  private failing = false;
  private streaming = false;
  private lastProgress?: number;
  private workerChanges = 0;
  private lastPid?: number;
  private workerSince = 0;
  private readonly copies = new CopyTracker();

  observe(view: SubscriptionView): Health {
    const { subscription, subscriber, publisher } = view;
    const patience = subscriber.server.retryInterval + GRACE;
    // What was seen long ago, as before the view was hidden, says nothing about now.
    if (!subscription.enabled || subscriber.takenAt - (this.previous?.subscriber.takenAt ?? 0) > 60_000 + patience)
      this.reset();
    const before = this.applied;
    this.applied = maxLsn(before, appliedLsn(view));
    const state = subscriber.server.inRecovery
      ? 'standby'
      : subscription.enabled
        ? this.judge(view, before, patience)
        : subscription.journal.stepping
          ? 'paused'
          : 'disabled';
    const { stuck, doubtful } = this.copies.observe(subscription, subscriber.takenAt, patience);
    const earlier = this.previous?.subscription.workers ?? [];
    const waiting = subscription.workers.filter(
      ({ type, blockedBy }) => type === 'synchronization' && blockedBy.length,
    );
    const blocked = waiting.filter(({ pid }) => earlier.some((other) => other.pid === pid && other.blockedBy.length));
    this.previous = subscription.enabled ? view : undefined;
    return {
      state,
      appliedLsn: this.applied,
      lagBytes: bytesBetween(this.applied, publisher?.server.lsn),
      blockedBy: applyBlockers(subscription),
      blockedCopies: new Map(blocked.map(({ relation = 0, blockedBy }) => [relation, blockedBy])),
      stuckCopies: state === 'streaming' ? stuck : new Set(),
      settled:
        state !== 'checking' &&
        state !== 'starting' &&
        !(state === 'streaming' && (doubtful || blocked.length < waiting.length)),
    };
  }

  /** The same verdict, for when the publisher has come into view or gone out of it since. */
  withPublisher(health: Health, view: SubscriptionView): Health {
    const applied = maxLsn(health.appliedLsn, appliedLsn(view));
    // A newer publisher against an older subscriber would show a lag that is only the time between the two readings.
    const lagBytes = view.publisher && (health.lagBytes ?? bytesBetween(applied, view.publisher.server.lsn));
    return { ...health, appliedLsn: applied, lagBytes };
  }

  private reset(): void {
    this.previous = this.applied = this.lastProgress = this.lastPid = undefined;
    this.failing = this.streaming = false;
    this.workerChanges = 0;
    this.copies.clear();
  }

  private judge(view: SubscriptionView, before: Lsn | undefined, patience: number): ApplyState {
    const { subscription, subscriber } = view;
    const earlier = this.previous?.subscription;
    const worker = applyWorker(subscription);
    const earlierWorker = earlier && applyWorker(earlier);
    const survived = worker !== undefined && worker.pid === earlierWorker?.pid;
    const idleFor = subscriber.takenAt - (this.lastProgress ??= subscriber.takenAt);
    if (earlierWorker && !survived) this.workerChanges++;
    else if (worker && this.lastPid !== undefined && worker.pid !== this.lastPid && !earlierWorker)
      this.workerChanges++;
    this.lastPid = worker?.pid ?? this.lastPid;

    if (
      survived &&
      (worker.latestEndLsn !== undefined || this.isOwedNothing(view)) &&
      this.gotSomewhere(view, worker, before, patience)
    ) {
      this.lastProgress = subscriber.takenAt;
      this.failing = false;
      this.workerChanges = 0;
      this.streaming = true;
      return 'streaming';
    }
    const erred = (subscription.errors?.apply ?? 0) > (earlier?.errors?.apply ?? Infinity);
    if (!survived) [this.streaming, this.workerSince] = [false, subscriber.takenAt];
    this.failing ||= erred || this.workerChanges > 2 || (!worker && idleFor > patience);
    if (survived && earlier && applyBlockers(subscription).length && applyBlockers(earlier).length) return 'blocked';
    if (this.failing) return 'failing';
    if (!worker) return 'starting';
    // The time that a worker took to start is not held against it.
    if (Math.min(idleFor, subscriber.takenAt - this.workerSince) > patience) return 'stalled';
    return this.streaming ? 'streaming' : 'checking';
  }

  /** A worker that starts at the end of an idle publisher's WAL is sent no keepalive for a long while. */
  private isOwedNothing({ subscription, publisher }: SubscriptionView): boolean {
    return Boolean(slotOf(subscription, publisher)?.active) && bytesBetween(this.applied, publisher?.server.lsn) === 0;
  }

  /** Workers have failed, or the server does not count that, and this one is new. */
  private mayBeRetrying({ subscription, subscriber }: SubscriptionView, worker: Worker, patience: number): boolean {
    return subscription.errors?.apply !== 0 && (worker.age ?? subscriber.takenAt - this.workerSince) <= patience;
  }

  private gotSomewhere(view: SubscriptionView, worker: Worker, before: Lsn | undefined, patience: number): boolean {
    if (this.applied === undefined || applyBlockers(view.subscription).length) return false;
    // Apply stands still while a table that has been copied catches up with it.
    const received = new Map(this.previous?.subscription.workers.map(({ pid, receivedLsn }) => [pid, receivedLsn]));
    const catchesUp = ({ type, pid, receivedLsn = 0n }: Worker): boolean =>
      type === 'synchronization' && receivedLsn > (received.get(pid) ?? receivedLsn);
    if (view.subscription.workers.some(catchesUp)) return true;
    if ((view.subscription.originLsn ?? 0n) > (this.previous?.subscription.originLsn ?? 0n)) return true;
    const hasAdvanced = before !== undefined && this.applied > before;
    const goal = this.previous?.publisher?.server.lsn;
    if (goal !== undefined && (hasAdvanced || this.applied >= goal)) return true;
    // What is left also fits a worker on its way to the same error: it hears where the slot stands, and then waits.
    if (this.mayBeRetrying(view, worker, patience)) return false;
    // A worker whose last message was a keepalive has done all that it was sent.
    const isIdle = !worker.inTransaction && worker.latestEndLsn === worker.receivedLsn;
    return hasAdvanced || (isIdle && (goal === undefined || endsInsideRecord(this.applied, goal)));
  }
}

/** Apply will not go on by itself. */
export const isStopped = ({ state }: Pick<Health, 'state'>): boolean =>
  ['failing', 'disabled', 'paused'].includes(state);

/** Apply was seen neither to work nor to fail, as when each worker takes long to reach its error. */
export const isInDoubt = ({ state }: Pick<Health, 'state'>): boolean =>
  ['checking', 'starting', 'stalled'].includes(state);

export const getsNothing = (health: Health): boolean => isStopped(health) || health.state === 'blocked';
