import { setTimeout as sleep } from 'node:timers/promises';
import { isLockFailure } from '../../../core/error';
import { Session } from '../../connection/session';
import { LOCK_TIMEOUT } from '../../plan/plan';

export const PATIENCE_SECONDS = 120;

/** Runs `work` in one transaction. It gives way to whoever holds a lock, and comes back. */
export async function patiently(session: Session, work: () => Promise<void>): Promise<void> {
  const deadline = Date.now() + 1000 * PATIENCE_SECONDS;
  for (;;) {
    try {
      return await session.transaction(work, `BEGIN; SET LOCAL ${LOCK_TIMEOUT}`);
    } catch (error) {
      if (!isLockFailure(error) || Date.now() >= deadline) throw error;
      await sleep(1000);
    }
  }
}
