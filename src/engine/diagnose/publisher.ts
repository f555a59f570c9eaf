import { listSome, qualify } from '../../core/names';
import { count, formatDuration } from '../../core/units';
import { type Slot, slotOf, type Subscription } from '../catalog/snapshot';
import {
  describeIdleTimeout,
  describeSynchronous,
  holdsUpCommits,
  idleTimeLeft,
  LEAVE_SYNCHRONOUS,
} from '../subscription/standstill';
import { type LinkView, missingPublications, refreshDelta, slotProblem, type SubscriptionView } from '../topology/link';
import { finding, type Found } from './finding';
import { retentionFindings } from './slots';

export function slotFinding({ slotName = 'NONE' }: Subscription, problem: string | undefined): Found {
  return (
    problem !== undefined &&
    finding('slot-unusable', 'error', 'No usable slot', problem, { object: `slot ${slotName}` })
  );
}

function standstillFindings(view: LinkView, slot: Slot): Found[] {
  const { subscription } = view;
  // A worker that is only starting is no standstill. One that fails has a finding of its own.
  if (slot.active || subscription.enabled) return [];
  const left = idleTimeLeft(view);
  return [
    holdsUpCommits(view) &&
      finding(
        'commits-wait',
        'error',
        "The publisher's commits wait",
        `${describeSynchronous(subscription)}; resume it, or ${LEAVE_SYNCHRONOUS}.`,
        { remedy: 'resume' },
      ),
    left !== undefined &&
      finding(
        'slot-times-out',
        'warning',
        `Slot is lost ${left >= 1 ? `in ${formatDuration(1000 * left)}` : 'at the next checkpoint'}`,
        `${describeIdleTimeout(left)}; resume the subscription, or raise that setting.`,
        { object: `slot ${slot.name}`, remedy: 'resume' },
      ),
  ];
}

/** Can this publisher feed the subscription, and do the two agree on the tables? */
export function publisherFindings(view: SubscriptionView): Found[] {
  const { publisher, subscription } = view;
  const { setup, resync, cutover } = subscription.journal;
  if (!publisher) return [];
  // A set-up makes the slot and subscribes the tables after its record, and a cutover drops the slot before its.
  if ((setup && !subscription.relations.length) || cutover?.drop) return [];
  const link = { ...view, publisher };
  const problem = slotProblem(link);
  if (problem) return [slotFinding(subscription, problem)];
  const missing = missingPublications(link);
  if (missing.length) {
    return missing.map((name) =>
      finding(
        'publication-missing',
        'error',
        'Publication missing',
        `The publisher has no publication ${name}, so its changes fail or are skipped; create it, then resync its tables.`,
        { object: `publication ${name}` },
      ),
    );
  }
  const { unsubscribed, unpublished } =
    resync?.phase === 'swapped' ? { unsubscribed: [], unpublished: [] } : refreshDelta(link);
  const tables = unsubscribed.map(qualify).filter((table) => !setup?.tables?.includes(table));
  const slot = slotOf(subscription, publisher);
  return [
    tables.length > 0 &&
      finding(
        'not-subscribed',
        'warning',
        `${count(tables.length, 'table')} not subscribed`,
        `${listSome(tables)} is published but not subscribed, so its rows never arrive; refresh the publication.`,
        { tables, remedy: 'refresh' },
      ),
    unpublished.length > 0 &&
      finding(
        'not-published',
        'warning',
        `${count(unpublished.length, 'table')} no longer published`,
        `${listSome(unpublished)} says ready but gets no changes; publish it again and resync it, or refresh the publication.`,
        { tables: unpublished, remedy: 'refresh' },
      ),
    ...(slot ? [...retentionFindings(slot, publisher.server, 'warning'), ...standstillFindings(link, slot)] : []),
  ];
}
