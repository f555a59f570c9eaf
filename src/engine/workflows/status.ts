import { LensError } from '../../core/error';
import type { Task } from '../../core/task';
import { readSnapshot } from '../catalog/read';
import { isLost, slotsOfInterest } from '../catalog/slots';
import { slotOf, type Snapshot, type Subscription } from '../catalog/snapshot';
import type { Pair } from '../connection/endpoint';
import { closing, Session } from '../connection/session';
import { withSessions } from '../connection/sessions';
import { type Finding, isProblem } from '../diagnose/finding';
import { findingsOnce } from '../diagnose/findings';
import { findSubscription, requireLogicalWal } from '../topology/link';
import { type Observation, observe } from '../topology/observe';
import { readServer } from '../topology/readOnce';
export interface Status extends Partial<Pick<Observation, 'publisher' | 'subscriber'>> {
  subscriptions: (Observation['subscriptions'][number] & { findings: Finding[] })[];
}

/** Either side alone is enough. */
export async function readStatus(
  { publisher, subscriber }: Partial<Pair>,
  name: string | undefined,
  task: Task = {},
): Promise<Status> {
  const choose = (snapshot: Snapshot): Subscription[] =>
    name === undefined ? snapshot.subscriptions : [findSubscription(snapshot, name)];
  let seen: Omit<Status, 'subscriptions'> & Pick<Observation, 'subscriptions'> = { subscriptions: [] };
  if (publisher && subscriber) {
    seen = await withSessions({ publisher, subscriber }, task, async (sessions) => {
      const several = choose(await readSnapshot(sessions.subscriber)).length > 1;
      // Of several subscriptions, some may have other publishers.
      const isOurs = (subscription: Subscription, snapshot: Snapshot): boolean =>
        !several || slotOf(subscription, snapshot) !== undefined;
      return observe(sessions, choose, isOurs);
    });
  } else if (subscriber) {
    seen = await closing(Session.open({ ...subscriber, side: 'subscriber' }, task.signal), (session) =>
      observe({ subscriber: session }, choose),
    );
  } else if (publisher) seen.publisher = await readServer({ ...publisher, side: 'publisher' }, task);
  else throw new LensError('input', 'There is nothing to look at; give --publisher, --subscriber or both.');
  if (seen.publisher && !seen.subscriptions.length) requireLogicalWal(seen.publisher);
  return {
    ...seen,
    subscriptions: seen.subscriptions.map((each) => ({ ...each, findings: findingsOnce(each.view, each.health) })),
  };
}

/** With only a publisher, all that can be wrong is a slot. */
export function statusHasProblems({ publisher, subscriber, subscriptions }: Status): boolean {
  if (!subscriber) return publisher !== undefined && slotsOfInterest(publisher).some(isLost);
  return (
    !subscriptions.length ||
    subscriptions.some(({ health, findings }) => health.state !== 'streaming' || findings.some(isProblem))
  );
}
