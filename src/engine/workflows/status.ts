import { LensError } from '../../core/error';
import type { Task } from '../../core/task';
import type { Endpoint, LinkRequest, Pair } from '../connection/endpoint';
import { closing, Session } from '../connection/session';
import { withSessions } from '../connection/sessions';
import type { Finding } from '../diagnose/finding';
import { findingsFor } from '../diagnose/findings';
import { findSubscription, type LinkView, readLink, requireLogicalWal, type SubscriptionView } from '../topology/link';
import { type Observation, observe } from '../topology/observe';
import { readSnapshot } from '../topology/read';
import { slotOf, type Snapshot, type Subscription } from '../topology/snapshot';

export interface Status extends Partial<Pick<Observation, 'publisher' | 'subscriber'>> {
  subscriptions: (Observation['subscriptions'][number] & { findings: Finding[] })[];
}

export function readServer(endpoint: Endpoint, { signal }: Task = {}): Promise<Snapshot> {
  return closing(Session.open(endpoint, signal), readSnapshot);
}

export async function readSubscription(
  subscriber: Endpoint,
  name: string | undefined,
  task?: Task,
): Promise<SubscriptionView> {
  const snapshot = await readServer({ ...subscriber, side: 'subscriber' }, task);
  return { subscriber: snapshot, subscription: findSubscription(snapshot, name) };
}

export function readLinkView(link: LinkRequest, { signal }: Task = {}): Promise<LinkView> {
  return withSessions(link, { signal }, (sessions) => readLink(sessions, link.subscription));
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
    subscriptions: seen.subscriptions.map((each) => ({ ...each, findings: findingsFor(each.view, each.health) })),
  };
}
