import { listSome, qualify } from '../../core/names';
import { count } from '../../core/units';
import { slotOf } from '../catalog/snapshot';
import { missingPublications, refreshDelta, slotProblem, type SubscriptionView } from '../topology/link';
import { isAheadOf } from '../topology/pairing';
import { finding, type Found } from './finding';
import { retentionFindings } from './slots';
/** Can this publisher feed the subscription, and do the two agree on the tables? */
export function publisherFindings(view: SubscriptionView): Found[] {
  const { publisher, subscription } = view;
  const { setup, resync, cutover } = subscription.journal;
  if (!publisher)
    return [
      finding(
        'publisher-unknown',
        'note',
        'Publisher not in view',
        'Without its publisher, lag, the slot, the schemas and newly published tables are not checked.',
      ),
    ];
  // A set-up makes the slot and subscribes the tables after its record, and a cutover drops the slot before its.
  if ((setup && !subscription.relations.length) || cutover?.drop) return [];
  const link = { ...view, publisher };
  const problem = slotProblem(link);
  if (problem)
    return [
      finding('slot-unusable', 'error', 'No usable slot', problem, {
        object: `slot ${subscription.slotName ?? 'NONE'}`,
      }),
    ];
  if (isAheadOf(subscription, publisher) && publisher.askedAt >= view.subscriber.takenAt) {
    return [
      finding(
        'wrong-publisher',
        'error',
        'Ahead of this publisher',
        'The subscription has seen WAL that this server has not written, so this is not its publisher, or it was restored from a backup.',
      ),
    ];
  }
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
