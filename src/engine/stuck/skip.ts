import { LensError, refuse } from '../../core/error';
import { formatLsn } from '../../core/lsn';
import { count } from '../../core/units';
import { originOf } from '../catalog/snapshot';
import type { LinkRequest } from '../connection/endpoint';
import type { Session } from '../connection/session';
import type { Sessions } from '../connection/sessions';
import { type Hazard, makePlan, type Plan, type Step, subscriberStep } from '../plan/plan';
import { type Operation, serversOf } from '../plan/runner';
import type { PendingTransaction } from '../stepping/backlog';
import { readChanges, showChange } from '../stepping/changes';
import { canAdvanceOrigin, grantAdvice, ORIGIN_ADVANCE, requireOriginAccess } from '../stepping/position';
import { summariseTables } from '../stepping/summary';
import { alterSubscription, pausedJournal, planPause, planResume, workersStopped } from '../subscription/control';
import { refuseAfterCutover } from '../subscription/refusals';
import { isStopped } from '../topology/health';
import type { Blocker } from './blocker';
import { describeCause } from './cause';
import { examineStandstill, Standstill } from './standstill';
import { isTriable, trialStep, tryTransaction } from './trial';
import { WAYS } from './waysOut';

const MOST_LISTED = 100_000;

const NOT_SEEN =
  "so it is not skipped; apply may stand for another reason, such as its login, which the subscriber's log shows";

function requireBlocker({ view, health: { state }, blocker, cause }: Standstill): Blocker {
  if (!isStopped({ state }) && !blocker?.cause)
    refuse(
      `The subscription is ${state === 'checking' ? 'running' : state}, not failing on a transaction, so there is nothing to skip.`,
    );
  if (cause && cause.kind !== 'logged' && !WAYS[cause.kind]?.includes('skip'))
    refuse(`No skip would help, and nothing was discarded. ${describeCause(cause)}`);
  refuseAfterCutover(view.subscription);
  if (view.subscription.twoPhase)
    refuse(
      "With two_phase, the blocker may be a prepared transaction, which cannot be listed; use ALTER SUBSCRIPTION ... SKIP with the LSN from the subscriber's log.",
    );
  return blocker ?? refuse('No transaction is pending, so there is nothing to skip.');
}

/** Without a cause that reading shows, it must first be seen to fail. */
async function proofSteps(subscriber: Session, blocker: Blocker): Promise<Step<Blocker>[]> {
  if (blocker.cause) return [];
  if (isTriable(blocker) && (await subscriber.canActAsReplica()))
    return [trialStep(blocker, 'Try the transaction, and go on only if it fails')];
  if (blocker.isCounted) return [];
  throw new LensError(
    'refused',
    `Transaction ${blocker.transaction.xid} was not seen to fail, and cannot be tried, ${NOT_SEEN}.`,
  );
}

export type SkipPlan = Plan<Blocker> & { transaction: PendingTransaction };

async function planSkip({ publisher, subscriber }: Sessions, blocker: Blocker): Promise<SkipPlan> {
  const { view, transaction } = blocker;
  const { subscription } = view;
  const { name, oid, enabled } = subscription;
  const advances = await canAdvanceOrigin(subscriber);
  if (advances) requireOriginAccess(view, subscriber);
  else if (subscriber.version < 15)
    throw new LensError(
      'privilege',
      `Skipping on this version moves the origin; ${grantAdvice(subscriber, ORIGIN_ADVANCE)}.`,
    );
  const proof = await proofSteps(subscriber, blocker);
  const changes = await readChanges(publisher, subscription, transaction, { count: MOST_LISTED });
  const unlisted = transaction.changes - changes.length;
  const advice = 'Those tables will differ from the publisher; verify and repair them afterwards.';
  const hazards: Hazard[] = [
    {
      kind: 'data-loss',
      message: `Discards transaction ${transaction.xid} for good (${summariseTables(transaction.tables)}).`,
    },
    { kind: 'needs-resync', message: advice },
  ];
  const end = formatLsn(transaction.endLsn);
  const title = `Skip transaction ${transaction.xid}, which ends at ${end}`;
  // Moving the origin works on every version, and also when transactions that change nothing come first.
  const advance = subscriberStep(
    title,
    [`SELECT pg_replication_origin_advance(${originOf({ oid })}, '${end}'), txid_current()`],
    {
      hazards,
      precondition: {
        sql: `SELECT (${workersStopped(subscription).sql}) AND coalesce(pg_replication_origin_progress(${originOf({ oid })}, true), '0/0') = '${formatLsn(subscription.originLsn ?? 0n)}'`,
        otherwise: 'The subscriber has moved on since the plan was made, so nothing was skipped; look again.',
      },
    },
  );
  const paused = { ...view, subscription: { ...subscription, journal: pausedJournal(subscription) } };
  const steps = advances
    ? [...planPause(view).steps, ...proof, advance, ...(enabled ? planResume(paused).steps : [])]
    : [
        ...proof,
        subscriberStep(title, [alterSubscription(name, `SKIP (lsn = '${formatLsn(transaction.commitLsn)}')`)], {
          hazards,
        }),
      ];
  const notes = [
    `It discards ${count(transaction.changes, 'change')}:`,
    ...changes.map((change) => showChange(change)),
    ...(unlisted > 0 ? [`and ${count(unlisted, 'more change')}, too many to list.`] : []),
  ];
  return {
    ...makePlan<Blocker>(`Skip a transaction of subscription ${name}`, steps, { notes, done: `Skipped. ${advice}` }),
    transaction,
  };
}

/** Discards the transaction that apply fails on, all of it. A subscription that was running runs again afterwards. */
export function skipping(link: LinkRequest): Operation<SkipPlan> {
  return {
    kind: 'skip',
    servers: serversOf(link),
    plan: async (run) =>
      planSkip(
        run.sessions,
        requireBlocker(await examineStandstill(run.sessions, await run.link(link.subscription), true)),
      ),
    run: (plan, run) =>
      run.steps(plan, async (blocker) => {
        const cause = await tryTransaction(run.sessions, blocker);
        if (cause?.kind === 'privilege')
          throw new LensError('refused', `No skip would help, and nothing was discarded. ${describeCause(cause)}`);
        if (!cause)
          throw new LensError(
            'refused',
            `Transaction ${blocker.transaction.xid} applies without an error when it is tried, ${NOT_SEEN}.`,
          );
      }),
  };
}
