import { hasCode, LensError } from '../../core/error';
import { qualify } from '../../core/names';
import { Task } from '../../core/task';
import { SubscribedRelation, Subscription } from '../catalog/snapshot';
import { LinkRequest } from '../connection/endpoint';
import { closing } from '../connection/session';
import { Sessions, withSessions } from '../connection/sessions';
import { isDecodingFailure } from '../stepping/peek';
import { pendingFrom } from '../stepping/position';
import { Health, isInDoubt, isStopped } from '../topology/health';
import { LinkView, readLink } from '../topology/link';
import { examineLink, observeHealth } from '../topology/observe';
import { Blocker, findBlocker } from './blocker';
import { Cause, serverSays } from './cause';
import { explainCopy } from './copy';
import { Logged, readLogged } from './serverLog';
import { findStartCause, findTimeoutCause, lockCause } from './worker';

/** How a subscription stands, and why. */
export interface Standstill {
  view: LinkView;
  health: Health;
  /** The next transaction, where the worker gets as far as that. */
  blocker?: Blocker;
  cause?: Cause;
  /** Present where a worker has failed. */
  logged?: Logged;
  /** Apply or a copy is seen to fail, with or without a cause. */
  isFailing: boolean;
}

export const stoppedByError = ({ enabled, disableOnError, errors }: Subscription): boolean =>
  !enabled && disableOnError && Boolean(errors?.apply || errors?.sync);

export const isTroubled = ({ cause, isFailing, health }: Standstill): boolean =>
  cause !== undefined || isFailing || isInDoubt(health);

export function troubledCopy({ subscription }: LinkView, { stuckCopies }: Health): SubscribedRelation | undefined {
  const isStopped = stoppedByError(subscription) && Boolean(subscription.errors?.sync);
  return (
    subscription.relations.find(({ oid }) => stuckCopies.has(oid)) ??
    subscription.relations.find(({ state, rolledBack }) => (isStopped ? state === 'd' : rolledBack))
  );
}

async function readBlocker(
  sessions: Sessions,
  { subscription }: LinkView,
  isFailing: boolean,
): Promise<Pick<Standstill, 'blocker' | 'cause'> & { unread?: LensError }> {
  const { publisher } = sessions;
  try {
    const blocker = await closing(publisher.another(), (own) =>
      findBlocker({ ...sessions, publisher: own }, subscription.name, { isFailing }),
    );
    return { blocker, cause: blocker?.cause };
  } catch (error) {
    if (isDecodingFailure(error))
      return {
        cause: { kind: 'publisher', message: `The publisher cannot send the next change: ${serverSays(error)}` },
      };
    if (!isFailing || !hasCode(error, 'locked', 'privilege', 'refused')) throw error;
    return { unread: error };
  }
}

/** `reproduces` allows a login and a copy that are rolled back. Without it, this only reads. */
export async function explainHealth(
  sessions: Sessions,
  view: LinkView,
  health: Health,
  reproduces: boolean,
): Promise<Standstill> {
  const { state, blockedBy, blockedCopies, stuckCopies } = health;
  const found = { view, health, isFailing: state === 'failing' || stuckCopies.size > 0 };
  if (state === 'blocked') return { ...found, cause: lockCause(blockedBy) };
  const waiting = view.subscription.relations.find(({ oid }) => blockedCopies.has(oid));
  if (waiting) return { ...found, cause: lockCause(blockedCopies.get(waiting.oid) ?? [], qualify(waiting)) };
  const copy = state === 'failing' ? undefined : troubledCopy(view, health);
  const ofCopy = copy && (await explainCopy(sessions, view, copy, reproduces));
  if (ofCopy?.cause ?? !isStopped({ state })) return { ...found, ...ofCopy };

  const hasFailed = state === 'failing' || stoppedByError(view.subscription);
  const logged = hasFailed ? await readLogged(sessions.subscriber, view) : undefined;
  const start = state === 'failing' ? await findStartCause(sessions, view, 'apply', reproduces) : undefined;
  if (start) return { ...found, logged, cause: start };
  const { blocker, cause: read, unread } = await readBlocker(sessions, view, hasFailed);
  const cause =
    read ??
    (state === 'failing' ? await findTimeoutCause(sessions.subscriber, view) : undefined) ??
    (state === 'failing' && logged?.error !== undefined ? { kind: 'logged', message: logged.error } : undefined);
  if (unread && !cause) throw unread;
  return { ...found, logged, blocker, cause };
}

/** The worker may yet commit what it is applying, so that counts as the blocker only if reading shows a fault in it. */
async function explainDoubt(sessions: Sessions, standstill: Standstill): Promise<Standstill> {
  const { view, health } = standstill;
  if (standstill.cause || !isInDoubt(health) || !view.subscriber.server.canReadOrigins) return standstill;
  const { blocker, cause } = await readBlocker(sessions, view, true);
  return cause ? { ...standstill, blocker, cause } : standstill;
}

/** While a worker runs, the row that it has just written would pass for one in its way. So it must be seen to stand first. */
export async function examineStandstill(
  sessions: Sessions,
  { subscription }: LinkView,
  reproduces = false,
): Promise<Standstill> {
  const { view, health } = await observeHealth(sessions, subscription.name);
  const standstill = await explainDoubt(sessions, await explainHealth(sessions, view, health, reproduces));
  const { blocker } = standstill;
  if (!blocker) return standstill;
  const now = await readLink(sessions, subscription.name);
  if (pendingFrom(now) >= blocker.transaction.endLsn) return examineStandstill(sessions, now, reproduces);
  const hasErred = (now.subscription.errors?.apply ?? 0) > (subscription.errors?.apply ?? 0);
  const stood = pendingFrom({ ...now, subscription }) === pendingFrom(now);
  return { ...standstill, blocker: { ...blocker, isCounted: blocker.isFirst && hasErred && stood } };
}

export function explainStuck(link: LinkRequest, task: Task = {}): Promise<Standstill> {
  return withSessions(link, { ...task, direct: true }, async (sessions) =>
    examineStandstill(sessions, await examineLink(sessions, link.subscription), true),
  );
}
