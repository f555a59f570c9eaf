import { LensError } from '../../core/error';
import { poll } from '../../core/task';
import { claimKey, LOCK_CLASS } from '../catalog/claims';
import type { Session } from '../connection/session';
/** A killed client's backends take a moment to notice and let go. */
const PATIENCE = 1500;

const lockKey = (subscription: string): string => `${LOCK_CLASS}, ${claimKey(subscription)}`;

/** Another operation has the subscription. */
export class ClaimError extends LensError {}

/**
 * Claims a subscription until the session ends. The claim is left as a shared lock, so that the operation's other
 * sessions can join it and keep rivals out for as long as any of them lives, even after the client has died.
 */
export async function claimSubscription(session: Session, subscription: string): Promise<void> {
  const key = lockKey(subscription);
  const claim = (): Promise<boolean | undefined> => session.value(`SELECT pg_try_advisory_lock(${key})`);
  if (!(await poll(claim, { timeout: PATIENCE }))) {
    throw new ClaimError(
      'refused',
      `Another Replica Lens operation is working on subscription "${subscription}"; wait for it, or end its debug session.`,
    );
  }
  await session.query(`SELECT pg_advisory_lock_shared(${key}); SELECT pg_advisory_unlock(${key})`);
  await session.endWhenAbandoned();
}

export async function joinClaim(session: Session, subscription: string): Promise<void> {
  await session.query(`SELECT pg_advisory_lock_shared(${lockKey(subscription)})`);
  await session.endWhenAbandoned();
}
