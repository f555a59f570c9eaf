import { listSome, qualify } from '../../core/names';
import { count } from '../../core/units';
import { slotOf, type Subscription } from '../catalog/snapshot';
import { missingPublications, refreshDelta, slotProblem, type SubscriptionView } from '../topology/link';
import { finding, type Found } from './finding';
import { retentionFindings } from './slots';
export function slotFinding({ slotName = 'NONE' }: Subscription, problem: string | undefined): Found {
  return (
    problem !== undefined &&
    finding('slot-unusable', 'error', 'No usable slot', problem, { object: `slot ${slotName}` })
  );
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
    ...(slot ? retentionFindings(slot, publisher.server, 'warning') : []),
  ];
}
