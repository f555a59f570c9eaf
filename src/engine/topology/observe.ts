import { setTimeout as sleep } from 'node:timers/promises';
import { poll } from '../../core/task';
import { readSnapshot } from '../catalog/read';
import type { Snapshot, Subscription } from '../catalog/snapshot';
import type { Sessions } from '../connection/sessions';
import { type Health, HealthTracker } from './health';
import type { SubscriptionView } from './link';
export interface Observation {
  subscriber: Snapshot;
  publisher?: Snapshot;
  subscriptions: { view: SubscriptionView; health: Health }[];
}

const SAMPLE_INTERVAL = 200;

/** Samples until each subscription's health is clear. That is two samples for a sound one, and longer for one that fails. */
export async function observe(
  sessions: Pick<Sessions, 'subscriber'> & Partial<Sessions>,
  choose: (subscriber: Snapshot) => Subscription[],
  isPublisherOf: (subscription: Subscription, publisher: Snapshot) => boolean = () => true,
): Promise<Observation> {
  const trackers = new Map<number, HealthTracker>();
  let latest: Observation | undefined;
  const sample = async (): Promise<Observation> => {
    if (latest) await sleep(SAMPLE_INTERVAL);
    const subscriber = await readSnapshot(sessions.subscriber);
    const publisher = sessions.publisher && (await readSnapshot(sessions.publisher));
    const subscriptions = choose(subscriber).map((subscription) => {
      const view = {
        subscription,
        subscriber,
        publisher: publisher && isPublisherOf(subscription, publisher) ? publisher : undefined,
      };
      const tracker = trackers.get(subscription.oid) ?? new HealthTracker();
      trackers.set(subscription.oid, tracker);
      return { view, health: tracker.observe(view) };
    });
    return (latest = { subscriber, publisher, subscriptions });
  };
  const isSettled = ({ subscriptions }: Observation): boolean => subscriptions.every(({ health }) => health.settled);
  const first = await sample();
  const timeout = 2 * first.subscriber.server.retryInterval + 5000;
  if (!isSettled(first)) await poll(async () => isSettled(await sample()), { timeout, interval: 1 });
  return latest ?? first;
}
