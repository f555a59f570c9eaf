import { listSome, qualify } from '../../core/names';
import { count, formatBytes } from '../../core/units';
import type { Health } from '../topology/health';
import { missingPublications, refreshDelta, slotProblem, type SubscriptionView } from '../topology/link';
import { isAheadOf } from '../topology/pairing';
import { isAtRisk } from '../topology/slots';
import { slotOf } from '../topology/snapshot';

export type Severity = 'error' | 'warning' | 'note';

/** What a host can offer to do about a finding. */
export type Remedy = 'why stuck' | 'resume' | 'resync' | 'refresh' | 'verify' | 'catch up';

export interface Finding {
  /** Stable, for scripts. */
  code: string;
  severity: Severity;
  /** A few words. */
  title: string;
  /** The cause, the consequence and the fix. */
  message: string;
  tables?: string[];
  remedy?: Remedy;
}

const finding = (
  code: string,
  severity: Severity,
  title: string,
  message: string,
  more: Partial<Finding> = {},
): Finding => ({ code, severity, title, message, ...more });

function applyFinding({ subscription }: SubscriptionView, { state, blockedBy }: Health): Finding | undefined {
  switch (state) {
    case 'failing':
      return finding(
        'apply-failing',
        'error',
        'Apply is failing',
        'The apply worker keeps exiting or cannot start, so no change arrives, whatever the tables say; ask why it is stuck.',
        { remedy: 'why stuck' },
      );
    case 'blocked':
      return finding(
        'apply-blocked',
        'warning',
        'Apply waits for a lock',
        `The apply worker waits for process ${blockedBy.join(', ')} on the subscriber; let that finish, or end it.`,
      );
    case 'stalled':
      return finding(
        'apply-stalled',
        'warning',
        'Apply makes no progress',
        'The worker runs but its position stands still. It may be inside a large transaction, or cut off from the publisher.',
      );
    case 'paused':
      return finding(
        'paused',
        'warning',
        'Paused by Replica Lens',
        `The publisher keeps WAL meanwhile${subscription.journal.stepping?.parallel ? ', and parallel streaming is off' : ''}; resume restores everything.`,
        { remedy: 'resume' },
      );
    case 'disabled':
      if (subscription.heldBy !== undefined) {
        return finding(
          'held',
          'warning',
          'Held by a resync',
          `It must stay disabled until the resync of ${subscription.heldBy} is finished, or its rows would be lost.`,
        );
      }
      if (subscription.journal.resync && subscription.journal.resync.phase !== 'copying') return undefined;
      return subscription.disableOnError && subscription.errors?.apply
        ? finding(
            'disabled-by-error',
            'error',
            'Disabled, probably by an error',
            'disable_on_error is on and apply has failed; ask why it is stuck before enabling it.',
            { remedy: 'why stuck' },
          )
        : finding(
            'disabled',
            'warning',
            'Disabled',
            'No change arrives, and the publisher keeps WAL for it; enable it, or drop it if it is not needed.',
            { remedy: 'resume' },
          );
    default:
      return undefined;
  }
}

function subscriberFindings({ subscription }: SubscriptionView, health: Health): (Finding | false | undefined)[] {
  const { journal, relations, conflicts } = subscription;
  const stuck = relations.filter(({ oid }) => health.stuckCopies.has(oid)).map(qualify);
  const resyncing = journal.resync?.tables.map(qualify) ?? [];
  const skipped = (conflicts.update_missing ?? 0) + (conflicts.delete_missing ?? 0);
  return [
    journal.resync &&
      finding(
        'resync-unfinished',
        'error',
        'Resync not finished',
        `${listSome(resyncing)} may be empty or not replicating until the resync ends; if it is not running, run it again.`,
        { tables: resyncing, remedy: 'resync' },
      ),
    journal.catchUp &&
      finding(
        'catch-up-unfinished',
        'warning',
        'Catch-up not finished',
        `Old rows of ${listSome(journal.catchUp.verify)} have not been checked since their columns changed; if the catch-up is not running, run it again.`,
        { tables: journal.catchUp.verify, remedy: 'catch up' },
      ),
    journal.unreadable &&
      finding(
        'record-unreadable',
        'warning',
        'Unreadable recovery record',
        "The subscription's comment holds a record that this release cannot read; update Replica Lens.",
      ),
    stuck.length > 0 &&
      finding(
        'copy-failing',
        'error',
        'Copy is failing',
        `The copy of ${listSome(stuck)} fails or gets no worker. Rows that were already there are the usual cause; resync empties the table first.`,
        { tables: stuck, remedy: 'resync' },
      ),
    skipped > 0 &&
      finding(
        'rows-missing',
        'note',
        'Changes found no row',
        `Since its statistics were reset, ${count(skipped, 'update or delete', 'updates or deletes')} found no row; verify the tables.`,
        { remedy: 'verify' },
      ),
  ];
}

function publisherFindings(view: SubscriptionView): (Finding | false | undefined)[] {
  const { publisher, subscription } = view;
  if (!publisher)
    return [
      finding(
        'publisher-unknown',
        'note',
        'Publisher not in view',
        'Without its publisher, lag, the slot and newly published tables are not checked.',
      ),
    ];
  const link = { ...view, publisher };
  const problem = slotProblem(link);
  if (problem) return [finding('slot-unusable', 'error', 'No usable slot', problem)];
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
  if (missing.length)
    return [
      finding(
        'publication-missing',
        'error',
        'Publication missing',
        `The publisher has no publication ${listSome(missing)}, so its changes fail or are skipped; create it, then resync its tables.`,
      ),
    ];
  const { unsubscribed, unpublished } =
    subscription.journal.resync?.phase === 'swapped' ? { unsubscribed: [], unpublished: [] } : refreshDelta(link);
  const tables = unsubscribed.map(qualify);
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
    slot &&
      isAtRisk(slot, publisher.server.lsn) &&
      finding(
        'slot-at-risk',
        'warning',
        'Slot near its limit',
        `Slot "${slot.name}" is lost after ${formatBytes(Math.max(0, slot.safeWalSize ?? 0))} more WAL; let the subscriber catch up, or raise max_slot_wal_keep_size.`,
      ),
  ];
}

const SEVERITIES: Severity[] = ['error', 'warning', 'note'];

/** Worst first. It reads only the snapshots, so schemas and rows are outside it. */
export function findingsFor(view: SubscriptionView, health: Health): Finding[] {
  return [applyFinding(view, health), ...subscriberFindings(view, health), ...publisherFindings(view)]
    .flatMap((each) => each || [])
    .sort((a, b) => SEVERITIES.indexOf(a.severity) - SEVERITIES.indexOf(b.severity));
}

export function isProblem({ severity }: Finding): boolean {
  return severity !== 'note';
}
