import { hasCode, LensError } from '../../../core/error';
import type { Task } from '../../../core/task';
import { slotOf } from '../../catalog/snapshot';
import type { LinkRequest } from '../../connection/endpoint';
import type { Session } from '../../connection/session';
import type { Inspection } from '../../diagnose/inspection';
import { makePlan, subscriberStep } from '../../plan/plan';
import { execute, serversOf } from '../../plan/runner';
import { writeJournal } from '../../subscription/record';
import type { LinkView } from '../../topology/link';
import { followedOf, judgeCrossing, readForks, recordedTimeline } from './crossing';
import { noteAhead, wasSeenAhead } from './sightings';

const mayBeInDoubt = (view: LinkView): boolean => {
  const { timeline } = view.publisher.server;
  return (timeline ?? 1) > 1 && recordedTimeline(view) !== timeline;
};

/** What is not known of a subscription whose publisher has been promoted. */
export async function promotionDoubt(publisher: Session, view: LinkView): Promise<Inspection['promotion']> {
  const { subscription } = view;
  if (!mayBeInDoubt(view) || subscription.journal.repoint) return undefined;
  if (wasSeenAhead(view)) return 'ahead';
  // A role without REPLICATION cannot read the history, and pg_resetwal leaves none.
  const forks = await readForks(publisher, view.publisher).catch((error: unknown) => {
    if (!(error instanceof LensError) || hasCode(error, 'cancelled')) throw error;
    return [];
  });
  const [last, { synced, confirmedFlushLsn = 0n } = {}] = [forks.at(-1), slotOf(subscription, view.publisher)];
  const copies = subscription.relations.flatMap(({ copiedAt }) => copiedAt ?? []);
  const isOlder = synced || recordedTimeline(view) || copies.some((lsn) => last && lsn <= last.lsn);
  // Without the history, or without a copy, its age does not show.
  if (!isOlder) return subscription.relations.length && !(last && copies.length) ? 'possible' : undefined;
  // While its slot is unread since the promotion, the subscriber's position is still one on the old primary.
  const { state } =
    last && confirmedFlushLsn <= last.lsn && !subscription.workers.length
      ? judgeCrossing(view, forks)
      : { state: 'unproven' };
  if (state === 'ahead') noteAhead(view);
  return state === 'proven' ? undefined : state === 'ahead' ? state : synced ? 'synced' : 'unproven';
}

/** For when all tables have been found equal: puts that on record where a promotion had left them in doubt. Gives what to tell the user. */
export async function recordVerified(link: LinkRequest, verified: LinkView, { signal }: Task): Promise<string[]> {
  if (!mayBeInDoubt(verified) && !verified.subscription.journal.repoint) return [];
  const title = 'Record that the rows are verified';
  try {
    const { plan } = await execute(
      {
        kind: 'fix',
        servers: serversOf(link),
        async plan(run) {
          const view = await run.link(verified.subscription.name);
          const { name, journal } = view.subscription;
          const isDue = journal.repoint
            ? journal.repoint.phase === 'verifying'
            : await promotionDoubt(run.sessions.publisher, view);
          const record = writeJournal(name, {
            ...journal,
            repoint: undefined,
            followed: followedOf(verified.publisher),
          });
          return makePlan(title, isDue ? [subscriberStep(title, [record])] : []);
        },
      },
      { signal },
    );
    return plan.steps.length
      ? ["The subscription's comment now records that its rows were verified since the promotion."]
      : [];
  } catch (error) {
    if (!(error instanceof LensError) || error.code === 'cancelled') throw error;
    return [
      `That the rows are verified could not be recorded, so a finding about the promotion may stay. ${error.message}`,
    ];
  }
}
