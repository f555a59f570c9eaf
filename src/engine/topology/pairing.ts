import { groupBy } from '../../core/collections';
import { maxLsn } from '../../core/lsn';
import { applyWorker, slotOf, type Snapshot, type Subscription } from '../catalog/snapshot';
// subconninfo is unreadable without a superuser, and names the publisher as the subscriber reaches it, not as we do.

export type Pairing =
  { state: 'paired'; publisher: string } | { state: 'ambiguous'; candidates: string[] } | { state: 'unknown' };

/** A subscriber cannot have seen WAL that its publisher has not written. The publisher must have been read last. */
export function isAheadOf(subscription: Subscription, publisher: Snapshot): boolean {
  return (maxLsn(subscription.originLsn, applyWorker(subscription)?.latestEndLsn) ?? 0n) > publisher.server.lsn;
}

/** Clones share an identifier, but not a start time. */
const clusterOf = ({ server }: Snapshot): string => `${server.systemIdentifier} ${server.startedAt}`;
export const databaseOf = (snapshot: Snapshot): string => `${clusterOf(snapshot)} ${snapshot.server.database}`;
export const isSameCluster = (a: Snapshot, b: Snapshot): boolean => clusterOf(a) === clusterOf(b);
export const isSameDatabase = (a: Snapshot, b: Snapshot): boolean => databaseOf(a) === databaseOf(b);

/** Has the subscription's worker been talking to this server's slot? */
function isFeeding(subscription: Subscription, publisher: Snapshot): boolean {
  const slot = slotOf(subscription, publisher);
  const received = applyWorker(subscription)?.latestEndLsn;
  return received !== undefined && (slot?.sentLsn === received || slot?.confirmedFlushLsn === received);
}

/** Finds a subscription's publisher among `servers`, which are keyed by the caller's ids. */
export function pairSubscription(subscription: Subscription, servers: ReadonlyMap<string, Snapshot>): Pairing {
  const withSlot = [...servers].filter(([, snapshot]) => slotOf(subscription, snapshot));
  // A worker that has heard from its publisher keeps the slot there active.
  const streaming = applyWorker(subscription)?.latestEndLsn !== undefined;
  const possible = withSlot.filter(([, snapshot]) => !streaming || slotOf(subscription, snapshot)?.active);
  let candidates = possible;
  const tests = [
    (snapshot: Snapshot) =>
      subscription.publications.every((name) => snapshot.publications.some((p) => p.name === name)),
    (snapshot: Snapshot) => isFeeding(subscription, snapshot),
  ];
  for (const test of tests) {
    const passing = candidates.filter(([, snapshot]) => test(snapshot));
    if (passing.length) candidates = passing;
  }
  // Two connections to one database are one candidate.
  const databases = groupBy(candidates, ([, snapshot]) => databaseOf(snapshot));
  const [first] = candidates;
  if (first && databases.size === 1) return { state: 'paired', publisher: first[0] };
  return withSlot.length ? { state: 'ambiguous', candidates: withSlot.map(([id]) => id) } : { state: 'unknown' };
}
