import { groupBy } from '../../core/collections';
import { listSome, qualify } from '../../core/names';
import { count, formatDuration } from '../../core/units';
import { publicationsOf } from '../catalog/publications';
import { type Slot, slotOf, type Subscription } from '../catalog/snapshot';
import { narrowsEncoding, omittedOperations, sendsNoRows } from '../model/sent';
import { describeLateAttached, lateAttached, touchPublication } from '../subscription/lateAttached';
import {
  describeIdleTimeout,
  describeSynchronous,
  holdsUpCommits,
  idleTimeLeft,
  LEAVE_SYNCHRONOUS,
} from '../subscription/standstill';
import {
  type LinkView,
  missingPublications,
  refreshDelta,
  slotProblem,
  type SubscriptionView,
  tablesReceived,
} from '../topology/link';
import { aboutSlot, finding, fix, type Found } from './finding';
import type { SlotFlow } from './slotFlow';
import { retentionFindings } from './slots';

export function slotFinding(
  { slotName = 'NONE' }: Subscription,
  problem: string | undefined,
  wasPromoted = false,
): Found {
  return (
    problem !== undefined &&
    finding(
      'slot-unusable',
      'error',
      'No usable slot',
      wasPromoted ? `${problem} After a promotion, repoint does all that.` : problem,
      { ...aboutSlot(slotName), remedy: wasPromoted ? 'repoint' : undefined },
    )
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
        { ...aboutSlot(slot.name), remedy: 'resume' },
      ),
  ];
}

/** What the publications leave out, whatever the tables are. */
function omissionFindings(view: LinkView): Found[] {
  const { subscription, publisher } = view;
  const used = publicationsOf(view);
  const more = { object: `publication ${listSome(subscription.publications)}` };
  const isEmpty = used.every(
    ({ tables, allTables, allSequences, schemas }) => !tables.length && !allTables && !allSequences && !schemas.length,
  );
  const partial = used.some((each) => omittedOperations(each).length)
    ? tablesReceived(subscription, publisher).filter((table) => omittedOperations(table).length)
    : [];
  const encoding = narrowsEncoding(view);
  return [
    isEmpty &&
      finding(
        'publishes-nothing',
        'warning',
        'No table is published',
        'Its publications have no table, so nothing arrives; add tables with ALTER PUBLICATION, then run a set-up.',
        more,
      ),
    ...[...groupBy(partial, (table) => omittedOperations(table).join(', '))].map(([omitted, all]) => {
      const tables = all.map(qualify);
      const mend = 'change that with ALTER PUBLICATION ... SET (publish), then resync';
      if (all.every(sendsNoRows))
        return finding(
          'publishes-nothing',
          'error',
          'No change is published',
          `No insert, update or delete of ${listSome(tables)} is sent; ${mend}.`,
          { ...more, tables },
        );
      return finding(
        'operations-not-published',
        all[0]?.operations.includes('insert') ? 'note' : 'warning',
        `Not published: ${omitted}`,
        `No ${omitted} of ${listSome(tables)} is sent, so the rows drift apart, and a key that is used again collides. If that is not intended, ${mend}.`,
        { ...more, tables },
      );
    }),
    encoding !== undefined &&
      finding(
        'encoding-narrower',
        'warning',
        'The encodings differ',
        `${encoding} A row with such text stops apply; use a subscriber database with the publisher's encoding.`,
      ),
  ];
}

function lateAttachedFinding(view: LinkView): Found {
  const late = lateAttached(view);
  if (!late) return undefined;
  const { tables, publication } = late;
  return finding('attached-partition', 'warning', 'An attached partition may not be sent', describeLateAttached(late), {
    object: `table ${listSome(tables)}`,
    tables,
    fix: fix('publisher', `Have the walsenders read ${publication.name} again`, [touchPublication(publication)]),
  });
}

/** Can this publisher feed the subscription, and do the two agree on the tables? */
export function publisherFindings(view: SubscriptionView, flow?: SlotFlow): Found[] {
  const { publisher, subscription } = view;
  const { setup, resync, cutover } = subscription.journal;
  if (!publisher) return [];
  // A set-up makes the slot and subscribes the tables after its record, and a cutover drops the slot before its.
  if ((setup && !subscription.relations.length) || cutover?.drop) return [];
  const link = { ...view, publisher };
  const problem = slotProblem(link);
  if (problem) return [slotFinding(subscription, problem, (publisher.server.timeline ?? 0) > 1)];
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
  const coming = new Set(setup?.tables);
  const tables = unsubscribed.map(qualify).filter((table) => !coming.has(table));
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
        `${listSome(unpublished)} says ready but gets no changes: it was taken out of the publication, dropped, moved, renamed or made unlogged there. Publish it again and resync it, or refresh the publication.`,
        { tables: unpublished, remedy: 'refresh' },
      ),
    lateAttachedFinding(link),
    ...omissionFindings(link),
    ...(slot ? [...retentionFindings(slot, publisher.server, 'warning', flow), ...standstillFindings(link, slot)] : []),
  ];
}
