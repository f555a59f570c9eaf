import { formatLsn, type Lsn, maxLsn, parseLsn } from '../../../core/lsn';
import type { Journal } from '../../catalog/journal';
import { isLost } from '../../catalog/slots';
import { slotOf, type Snapshot } from '../../catalog/snapshot';
import { closing, type Session } from '../../connection/session';
import type { LinkView } from '../../topology/link';

// A promoted standby shares the old primary's WAL up to one point, and from there both write other records at the same
// LSNs. So a subscriber's position means the same on both only up to that point, whatever the new primary has written since.

/** Where the server's history left a timeline. */
export interface Fork {
  timeline: number;
  lsn: Lsn;
}

/** Oldest first. It needs REPLICATION. */
export async function readForks(publisher: Session, { server: { timeline } }: Snapshot): Promise<Fork[]> {
  if ((timeline ?? 1) < 2) return [];
  const { content } = await closing(publisher.walsender(), (sender) =>
    sender.row<{ content: string }>(`TIMELINE_HISTORY ${timeline}`),
  );
  return [...content.matchAll(/^(\d+)\s+(\S+)/gm)].map(([, left, lsn = '']) => ({
    timeline: Number(left),
    lsn: parseLsn(lsn),
  }));
}

export function followedOf({ server: { systemIdentifier, database, timeline } }: Snapshot): Journal['followed'] {
  return { systemIdentifier, database, timeline: timeline ?? 1 };
}

/** The timeline that the subscription is on record to have followed, if that is of this cluster. */
export function recordedTimeline({ subscription, publisher }: LinkView): number | undefined {
  const { followed } = subscription.journal;
  return followed?.systemIdentifier === publisher.server.systemIdentifier ? followed.timeline : undefined;
}

export interface Crossing {
  /** `ahead` and `unproven` both call for a repair. */
  state: 'proven' | 'ahead' | 'unproven';
  /** What shows it, as a sentence. */
  reason: string;
}

/** Can the subscription go on from the new primary's slot, with no change missing and none too many? */
export function judgeCrossing(view: LinkView, forks: readonly Fork[]): Crossing {
  const { subscription, subscriber, publisher } = view;
  const { slotName, originLsn = 0n, relations, journal } = subscription;
  const slot = slotOf(subscription, publisher);
  const confirmed = slot && !isLost(slot) && !slot.temporary ? slot.confirmedFlushLsn : undefined;
  const unproven = (reason: string): Crossing => ({ state: 'unproven', reason });
  if (journal.repoint)
    return {
      state: journal.repoint.wasAhead ? 'ahead' : 'unproven',
      reason: 'An earlier repoint has not verified the rows.',
    };
  if (!subscriber.server.canReadOrigins) return unproven("The subscriber's position is hidden from this role.");
  const reached = relations.reduce((most, { copiedAt }) => maxLsn(most, copiedAt) ?? most, originLsn);
  // Without a record, the slot shows the earliest timeline that the subscriber can have been on.
  const possible = forks.filter(
    ({ timeline, lsn }) => timeline >= (recordedTimeline(view) ?? 0) && lsn >= (confirmed ?? 0n),
  );
  const fork = confirmed === undefined ? possible.at(-1) : possible[0];
  const positions = `has applied up to ${formatLsn(reached)}, and the new primary shares the old one's WAL up to ${formatLsn(fork?.lsn ?? 0n)}`;
  if (fork && reached > fork.lsn)
    return {
      state: 'ahead',
      reason: `The subscriber is ahead: it ${positions}. It holds commits that the promotion lost, and would silently skip new ones.`,
    };
  if (confirmed === undefined)
    return unproven(
      `The new primary has no usable slot "${slotName}", so its changes since the promotion cannot be read.`,
    );
  if (!fork)
    return unproven(
      `Slot "${slotName}" was made or read after the promotion, so nothing shows what the subscriber has missed.`,
    );
  // A synchronized slot has only what the subscriber itself confirmed. Before 16, nothing kept a standby's slot usable.
  if (!slot?.synced && (confirmed > originLsn || publisher.server.version < 16))
    return unproven(
      `Slot "${slotName}" was not synchronized from the old primary, and may begin after changes that the subscriber lacks.`,
    );
  if (relations.some(({ state }) => state === 'f'))
    return unproven("A table's copy was catching up, through a slot that the new primary does not have.");
  return {
    state: 'proven',
    reason: `No change is missing: slot "${slotName}" goes on from ${formatLsn(confirmed)}. The subscriber is not ahead: it ${positions}.`,
  };
}
