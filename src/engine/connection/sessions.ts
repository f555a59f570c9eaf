import type { Side } from '../../core/error';
import type { Task } from '../../core/task';
import type { Pair } from './endpoint';
import { closeAll, openAll, Session } from './session';

export type Sessions = Record<Side, Session>;

/** Opens a session on each side for the length of `work`. */
export async function withSessions<T>(
  pair: Pair,
  { signal, progress, direct }: Task & { direct?: boolean },
  work: (sessions: Sessions) => Promise<T>,
): Promise<T> {
  const open = (side: Side): Promise<Session> =>
    Session[direct ? 'openDirect' : 'open']({ ...pair[side], side }, signal);
  const [publisher, subscriber] = await openAll([open('publisher'), open('subscriber')]);
  publisher.onWait = subscriber.onWait = progress;
  try {
    return await work({ publisher, subscriber });
  } finally {
    await closeAll([publisher, subscriber]);
  }
}
