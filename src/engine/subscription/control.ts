import { isDeepStrictEqual } from 'node:util';
import { LensError } from '../../core/error';
import { listSome, qualify, quoteIdent } from '../../core/names';
import { holdsRows } from '../catalog/filledTables';
import type { Journal } from '../catalog/journal';
import { workersWaitFor } from '../catalog/lockHolders';
import { DDL_LOG_TRIGGER } from '../catalog/migrationEntry';
import { readSnapshot } from '../catalog/read';
import { fedTables, type Subscription } from '../catalog/snapshot';
import type { LinkRequest } from '../connection/endpoint';
import { type Hazard, makePlan, type Plan, type Precondition, subscriberStep, type Undo } from '../plan/plan';
import { type Operation, serversOf } from '../plan/runner';
import { refreshDelta, type SubscriptionView } from '../topology/link';
import { lateAttached, lateAttachedHazards } from './lateAttached';
import { writeJournal } from './record';
import { refuseDuringResync } from './refusals';
import { refuseSynchronousPause, standstillHazards } from './standstill';

export function alterSubscription(name: string, action: string): string {
  return `ALTER SUBSCRIPTION ${quoteIdent(name)} ${action}`;
}

/** DISABLE returns at once, but the workers finish their transactions first. */
export function workersStopped(...subscriptions: Subscription[]): Precondition {
  const oids = subscriptions.map(({ oid }) => oid).join(', ');
  return {
    sql: `SELECT NOT EXISTS (SELECT FROM pg_stat_subscription WHERE subid IN (${oids}) AND pid IS NOT NULL)`,
    waitSeconds: 120,
    heldUpBy: async (session) =>
      (await workersWaitFor(
        session,
        subscriptions.map(({ oid }) => oid),
      )) || 'its worker is still finishing a transaction or a copy',
    otherwise:
      'A worker is still busy two minutes after the subscription was disabled; let its transaction or copy finish, then try again.',
  };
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

/** Puts back whether it runs, and what a pause changes. The rest of its record stays as it is by then. */
export function restoring(before: Subscription): Undo {
  const { name, oid, enabled, streaming, journal } = before;
  const wasParallel = streaming === 'parallel';
  return {
    title: `leave subscription ${name} ${enabled ? 'enabled' : journal.stepping ? 'paused' : 'disabled'}, as it was`,
    async run(sessionOn) {
      const session = await sessionOn();
      const now = (await readSnapshot(session)).subscriptions.find((each) => each.oid === oid);
      if (!now) return false;
      // Markers that were replayed must not be replayed again.
      const isKept = journal.stepping ?? now.journal.stepping?.replayed?.length;
      const parallel = journal.stepping?.parallel ?? false;
      const stepping = isKept ? { ...now.journal.stepping, parallel } : undefined;
      const statements = [
        wasParallel !== (now.streaming === 'parallel') &&
          alterSubscription(name, `SET (streaming = ${wasParallel ? 'parallel' : 'off'})`),
        !isDeepStrictEqual(stepping, now.journal.stepping) && writeJournal(name, { ...now.journal, stepping }),
        enabled !== now.enabled && alterSubscription(name, enabled ? 'ENABLE' : 'DISABLE'),
      ].flatMap((sql) => sql || []);
      if (statements.length) await session.batch(statements);
      return statements.length > 0;
    },
  };
}

function planDisable(view: SubscriptionView): Plan {
  const { name } = view.subscription;
  const step = subscriberStep('Disable the subscription', [alterSubscription(name, 'DISABLE')], {
    hazards: [HOLDS_WAL, ...standstillHazards(view)],
  });
  return makePlan(`Disable subscription ${name}`, [step], { done: `Disabled subscription ${name}.` });
}

/** The record of a subscription once it is paused. */
export function pausedJournal({ journal, streaming }: Subscription): Journal & Required<Pick<Journal, 'stepping'>> {
  const parallel = streaming === 'parallel' || (journal.stepping?.parallel ?? false);
  return { ...journal, stepping: { ...journal.stepping, parallel } };
}

/** Disables the subscription, and records that we did, with what `planResume` must put back. */
export function planPause(view: SubscriptionView): Plan {
  const { subscription } = view;
  refuseDuringResync(subscription);
  const { name, streaming } = subscription;
  // A parallel worker takes its locks out of commit order, which defeats the gates.
  const parallel = streaming === 'parallel';
  const statements = [
    alterSubscription(name, 'DISABLE'),
    ...(parallel ? [alterSubscription(name, 'SET (streaming = off)')] : []),
    writeJournal(name, pausedJournal(subscription)),
  ];
  const isPaused = !subscription.enabled && subscription.journal.stepping !== undefined && !parallel;
  const first = {
    hazards: [HOLDS_WAL, ...standstillHazards(view)],
    undo: restoring(subscription),
    tag: 'pause' as const,
  };
  const wait = subscriberStep('Let the worker finish its transaction', [], {
    precondition: workersStopped(subscription),
    tag: 'pause',
  });
  const steps = isPaused
    ? [{ ...wait, ...first }]
    : [subscriberStep('Pause the subscription', statements, first), wait];
  return makePlan(`Pause subscription ${name}`, steps, { done: `Paused subscription ${name}.` });
}

/** The worker passes over changes to a table that the subscription does not know. pg_upgrade from before 17 makes it forget them all. */
export function discardedBacklog({ subscription, subscriber, publisher }: SubscriptionView): Hazard[] {
  const { enabled, relations, journal, publications } = subscription;
  if (enabled || journal.setup) return [];
  const unknown = publisher && refreshDelta({ subscription, subscriber, publisher }).unsubscribed.map(qualify);
  if (unknown ? !unknown.length : relations.length) return [];
  const tables = unknown ? listSome(unknown, 20) : `the tables of ${listSome(publications)}`;
  const cause = relations.length
    ? 'They are published but not subscribed'
    : 'The subscription knows no table, as after pg_upgrade';
  return [
    {
      kind: 'data-loss',
      message: `Discards the changes that wait for ${tables}. ${cause}; resync them afterwards to get those rows.`,
    },
  ];
}

const GIVES_UP_MIGRATION = {
  kind: 'may-fail',
  message:
    'This gives up a migration that is not finished. Apply stops at the first row that needs its DDL; run migrate again instead.',
} as const;

/** Another subscriber may still need the log, so it is not ours to drop. */
const LEAVES_DDL_LOG = `Event trigger ${DDL_LOG_TRIGGER} on the database that was to be migrated goes on logging DDL until the next migrate ends; once no subscriber waits for the migration, you can run DROP EVENT TRIGGER ${DDL_LOG_TRIGGER} there.`;

export function planResume(view: SubscriptionView, { keepsMigration = false } = {}): Plan {
  const { subscription } = view;
  refuseDuringResync(subscription);
  const { name, journal } = subscription;
  if (journal.cutover?.reverse) {
    const message = `Subscription "${name}" was cut over with a way back, and would send each change round again; finish the cutover.`;
    throw new LensError('refused', message);
  }
  const migration = keepsMigration ? journal.migration : undefined;
  const statements = [
    ...(journal.stepping?.parallel ? [alterSubscription(name, 'SET (streaming = parallel)')] : []),
    ...(journal.stepping || journal.cutover || journal.unreadable || journal.migration !== migration
      ? [writeJournal(name, { ...journal, stepping: undefined, cutover: undefined, migration })]
      : []),
    alterSubscription(name, 'ENABLE'),
  ];
  const discarded = discardedBacklog(view);
  const hazards = [
    ...(journal.cutover ? [UNDOES_CUTOVER] : []),
    ...(journal.migration?.following && !migration ? [GIVES_UP_MIGRATION] : []),
    ...discarded,
  ];
  const notes = journal.migration?.following?.awaitsTool && !migration ? [LEAVES_DDL_LOG] : [];
  return makePlan(`Resume subscription ${name}`, [subscriberStep('Resume the subscription', statements, { hazards })], {
    notes,
    done: [`Resumed subscription ${name}.`, ...discarded.map(({ message }) => message), ...notes].join(' '),
  });
}

/** A copy adds to what is there: it fails on a key, or without one doubles every row. */
export function allEmpty(tables: readonly string[]): Precondition {
  return {
    sql: `SELECT ${tables.map((table) => `NOT ${holdsRows(table)}`).join(' AND ')}`,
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
  const late = lateAttachedHazards(publisher && lateAttached({ subscription, publisher }));
  step.hazards.push(...late);
  // A table that other subscriptions feed is meant to hold their rows.
  const shared = fedTables(subscriber);
  const own = added.filter((table) => !shared.has(table));
  if (own.length) step.precondition = allEmpty(own);
  const notes = added.length ? [`Copies ${listSome(added)}.`] : [];
  const done = [`Refreshed subscription ${name}.`, ...late.map(({ message }) => message)].join(' ');
  return makePlan(`Refresh subscription ${name}`, [step], { notes, done });
}

const CONTROLS = {
  pause(view: SubscriptionView): Plan {
    refuseSynchronousPause(view);
    return planPause(view);
  },
  resume: planResume,
  enable(view: SubscriptionView): Plan {
    return { ...planResume(view), title: `Enable subscription ${view.subscription.name}` };
  },
  disable: planDisable,
  refresh: planRefresh,
};

export type Control = keyof typeof CONTROLS;

/** These must work while the publisher is down. A refresh cannot, and must know what it will copy. */
export function controlling(kind: Control, link: Partial<LinkRequest>): Operation {
  return {
    kind,
    servers: serversOf(link),
    optional: kind === 'refresh' ? undefined : 'publisher',
    plan: async (run) => CONTROLS[kind](await run.subscription(link.subscription)),
  };
}
