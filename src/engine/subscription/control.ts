import { isDeepStrictEqual } from 'node:util';
import { LensError, required } from '../../core/error';
import { listSome, qualify, quoteIdent } from '../../core/names';
import type { Journal } from '../catalog/journal';
import { readSnapshot } from '../catalog/read';
import type { Subscription } from '../catalog/snapshot';
import { makePlan, type Plan, type Precondition, subscriberStep } from '../plan/plan';
import { stalePlan } from '../plan/run';
import { refreshDelta, type SubscriptionView } from '../topology/link';
import { writeJournal } from './record';
export function alterSubscription(name: string, action: string): string {
  return `ALTER SUBSCRIPTION ${quoteIdent(name)} ${action}`;
}

/** DISABLE returns at once, but the workers finish their transactions first. */
export function workersStopped(...subscriptions: Subscription[]): Precondition {
  const oids = subscriptions.map(({ oid }) => oid).join(', ');
  return {
    sql: `SELECT NOT EXISTS (SELECT FROM pg_stat_subscription WHERE subid IN (${oids}) AND pid IS NOT NULL)`,
    waitSeconds: 120,
    otherwise:
      'A worker is still busy two minutes after the subscription was disabled; let its transaction or copy finish, then try again.',
  };
}

export function refuseWhileHeld({ name, heldBy }: Subscription): void {
  if (heldBy !== undefined) {
    throw new LensError(
      'refused',
      `Subscription "${name}" would lose rows while the resync of "${heldBy}" is unfinished; finish that first.`,
    );
  }
}

/** Enabling or refreshing in the middle of a resync would send rows to a stand-in, or mark an empty table ready. */
export function refuseDuringResync(subscription: Subscription): void {
  refuseWhileHeld(subscription);
  const { name, journal } = subscription;
  if (journal.resync && journal.resync.phase !== 'copying') {
    throw new LensError(
      'refused',
      `Subscription "${name}" has an unfinished resync; run the resync again to finish it first.`,
    );
  }
}

/** A plan that was read for a while would overwrite a newer record, or start what another resync now holds. */
export function whileUnchanged({ name, oid, journal, heldBy }: Subscription): Pick<Plan, 'subscription' | 'recheck'> {
  return {
    subscription: name,
    async recheck({ subscriber }) {
      const { subscriptions } = await readSnapshot(required(subscriber, 'a session on the subscriber'));
      const now = subscriptions.find((each) => each.oid === oid);
      if (!isDeepStrictEqual([now?.name, now?.journal, now?.heldBy], [name, journal, heldBy])) throw stalePlan();
    },
  };
}

/** The subscriber may hold newer rows than the publisher by now. */
export function refuseAfterCutover({ name, journal }: Subscription): void {
  if (journal.cutover) {
    throw new LensError(
      'refused',
      `Subscription "${name}" was cut over, so the application may be writing to the subscriber; to take the cutover back, enable it first.`,
    );
  }
}

const UNDOES_CUTOVER = {
  kind: 'may-fail',
  message:
    "This takes the cutover back. The old publisher's changes arrive again, and may collide with rows that the application has written here since.",
} as const;

const HOLDS_WAL = {
  kind: 'holds-wal',
  message: 'The publisher keeps all WAL for the slot until the subscription runs again.',
} as const;

export function planDisable({ name }: Subscription): Plan {
  const step = subscriberStep('Disable the subscription', [alterSubscription(name, 'DISABLE')], {
    hazards: [HOLDS_WAL],
  });
  return makePlan(`Disable subscription ${name}`, [step], { subscription: name });
}

/** The record of a subscription once it is paused. */
export function pausedJournal({ journal, streaming }: Subscription): Journal & Required<Pick<Journal, 'stepping'>> {
  const parallel = streaming === 'parallel' || (journal.stepping?.parallel ?? false);
  return { ...journal, stepping: { ...journal.stepping, parallel } };
}

/** Disables the subscription, and records that we did, with what `planResume` must put back. */
export function planPause(subscription: Subscription): Plan {
  refuseDuringResync(subscription);
  const { name, streaming } = subscription;
  // A parallel worker takes its locks out of commit order, which defeats the gates.
  const parallel = streaming === 'parallel';
  const statements = [
    alterSubscription(name, 'DISABLE'),
    ...(parallel ? [alterSubscription(name, 'SET (streaming = off)')] : []),
    writeJournal(name, pausedJournal(subscription)),
  ];
  const steps = [
    subscriberStep('Pause the subscription', statements, { hazards: [HOLDS_WAL] }),
    subscriberStep('Let the worker finish its transaction', [], { precondition: workersStopped(subscription) }),
  ];
  return makePlan(`Pause subscription ${name}`, steps, whileUnchanged(subscription));
}

export function planResume(subscription: Subscription): Plan {
  refuseDuringResync(subscription);
  const { name, journal } = subscription;
  if (journal.cutover?.reverse) {
    const message = `Subscription "${name}" was cut over with a way back, and would send each change round again; finish the cutover.`;
    throw new LensError('refused', message);
  }
  const statements = [
    ...(journal.stepping?.parallel ? [alterSubscription(name, 'SET (streaming = parallel)')] : []),
    ...(journal.stepping || journal.cutover || journal.unreadable
      ? [writeJournal(name, { ...journal, stepping: undefined, cutover: undefined })]
      : []),
    alterSubscription(name, 'ENABLE'),
  ];
  return makePlan(
    `Resume subscription ${name}`,
    [subscriberStep('Resume the subscription', statements, { hazards: journal.cutover ? [UNDOES_CUTOVER] : [] })],
    whileUnchanged(subscription),
  );
}

/** A copy adds to what is there: it fails on a key, or without one doubles every row. */
export function allEmpty(tables: readonly string[]): Precondition {
  return {
    sql: `SELECT ${tables.map((table) => `NOT EXISTS (SELECT FROM ${table})`).join(' AND ')}`,
    otherwise: `A table to be copied (${listSome(tables)}) already holds rows, which the copy would collide with or double; resync it instead.`,
  };
}

export function planRefresh({ subscription, subscriber, publisher }: SubscriptionView): Plan {
  refuseDuringResync(subscription);
  const { name } = subscription;
  if (!subscription.enabled) {
    throw new LensError(
      'refused',
      `Subscription "${name}" is disabled, and only an enabled one can be refreshed; enable it first.`,
    );
  }
  const { unsubscribed = [], unpublished = [] } = publisher
    ? refreshDelta({ subscription, subscriber, publisher })
    : {};
  const added = unsubscribed.map(qualify);
  const step = subscriberStep('Refresh the publications', [alterSubscription(name, 'REFRESH PUBLICATION')], {
    transactional: false,
    hazards: unpublished.length
      ? [{ kind: 'needs-resync', message: `Stops replicating ${listSome(unpublished)}.` }]
      : [],
  });
  // A table that other subscriptions feed is meant to hold their rows.
  const shared = new Set(subscriber.subscriptions.flatMap(({ relations }) => relations.map(qualify)));
  const own = added.filter((table) => !shared.has(table));
  if (own.length) step.precondition = allEmpty(own);
  const notes = added.length ? [`Copies ${listSome(added)}.`] : [];
  return makePlan(`Refresh subscription ${name}`, [step], { ...whileUnchanged(subscription), notes });
}
