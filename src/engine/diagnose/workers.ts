import { bytesBetween } from '../../core/lsn';
import { listSome, qualify } from '../../core/names';
import { count, formatBytes } from '../../core/units';
import { slotOf } from '../catalog/snapshot';
import { describeShortage, shortages } from '../topology/capacity';
import type { Health } from '../topology/health';
import type { SubscriptionView } from '../topology/link';
import { finding, fix, type Found } from './finding';
function keptWal({ subscription, publisher }: SubscriptionView): string {
  const slot = slotOf(subscription, publisher);
  const bytes = bytesBetween(slot?.restartLsn, publisher?.server.lsn);
  return slot && bytes !== undefined
    ? `slot "${slot.name}" is inactive and keeps ${formatBytes(bytes)} of WAL`
    : 'the publisher keeps WAL for it';
}

function disabledFinding(view: SubscriptionView): Found {
  const { heldBy, journal, disableOnError, errors } = view.subscription;
  if (heldBy !== undefined)
    return finding(
      'held',
      'warning',
      'Held by a resync',
      `It must stay disabled until the resync of ${heldBy} is finished, or its rows would be lost.`,
    );
  // These operations disable it themselves, and have findings of their own.
  if (
    (journal.resync && journal.resync.phase !== 'copying') ||
    journal.cutover ||
    journal.repoint?.phase === 'repairing' ||
    (journal.setup && !journal.setup.tables)
  )
    return undefined;
  return disableOnError && (errors?.apply || errors?.sync)
    ? finding(
        'disabled-by-error',
        'error',
        'Disabled, probably by an error',
        `disable_on_error is on and ${errors.apply ? 'apply' : 'a copy'} has failed, so no change arrives and ${keptWal(view)}; ask why it is stuck before enabling it.`,
        { remedy: 'why stuck' },
      )
    : finding(
        'disabled',
        'warning',
        'Disabled',
        `No change arrives, and ${keptWal(view)}; enable it, or drop it if it is not needed.`,
        { remedy: 'resume' },
      );
}

function applyFinding(view: SubscriptionView, { state, blockedBy }: Health): Found {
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
        `The apply worker waits for ${listSome(blockedBy)} on the subscriber, so no change arrives; let that finish, or end it.`,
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
        `No change arrives, and ${keptWal(view)}${view.subscription.journal.stepping?.parallel ? '. Parallel streaming is off' : ''}; resume restores everything.`,
        { remedy: 'resume' },
      );
    case 'disabled':
      return disabledFinding(view);
    default:
      return undefined;
  }
}

function copyFindings({ subscription }: SubscriptionView, { stuckCopies, blockedCopies }: Health): Found[] {
  // A copy that fails only near its end looks sound for as long as anyone watches. A resync's own DELETE leaves dead rows too.
  const mayHaveFailed = (subscription.errors?.sync ?? 1) > 0 && !subscription.journal.resync;
  const retried = subscription.relations
    .filter(({ oid, rolledBack }) => mayHaveFailed && rolledBack && !stuckCopies.has(oid))
    .map(qualify);
  const stuck = subscription.relations.filter(({ oid }) => stuckCopies.has(oid)).map(qualify);
  return [
    stuck.length > 0 &&
      finding(
        'copy-failing',
        'error',
        'Copy is failing',
        `The copy of ${listSome(stuck)} fails or gets no worker, so its rows do not arrive. Ask why it is stuck, which tries the copy and shows the server's error.`,
        { tables: stuck, remedy: 'why stuck' },
      ),
    retried.length > 0 &&
      finding(
        'copy-retried',
        'warning',
        'Copy has started again',
        `An earlier copy of ${listSome(retried)} was rolled back, so it may be failing in a loop and never get ready; ask why it is stuck.`,
        { tables: retried, remedy: 'why stuck' },
      ),
    ...subscription.relations
      .filter(({ oid }) => blockedCopies.has(oid))
      .map((table) =>
        finding(
          'copy-blocked',
          'note',
          'Copy waits for a lock',
          `The copy of ${qualify(table)} waits for ${listSome(blockedCopies.get(table.oid) ?? [])} on the subscriber; let that finish, or end it.`,
          { object: `table ${qualify(table)}` },
        ),
      ),
  ];
}

/** A full server is a fault only once something waits for room. */
function capacityFindings(view: SubscriptionView, { state, stuckCopies }: Health): Found[] {
  const blocking = state === 'failing' ? shortages(view, 'apply') : stuckCopies.size ? shortages(view, 'copy') : [];
  const waiting = state === 'failing' ? 'The apply worker cannot start.' : 'No table can be copied.';
  return (blocking.length || !view.subscription.enabled ? blocking : shortages(view, 'copy')).map((shortage) => {
    const object = `setting ${shortage.setting} on the ${shortage.side}`;
    return blocking.length
      ? finding(
          'capacity-exhausted',
          'error',
          `${shortage.setting} is used up`,
          `${waiting} ${describeShortage(shortage)}`,
          { object },
        )
      : finding(
          'capacity-full',
          'note',
          `${shortage.setting} leaves no room`,
          `A new table or a resync could not be copied. ${describeShortage(shortage)}`,
          { object },
        );
  });
}

/** The counters only grow, so they say that it has happened, not that it is still so. */
function conflictFindings({ subscription: { conflicts, oid, name } }: SubscriptionView): Found[] {
  const counted = Object.entries(conflicts).filter(([, total]) => total);
  const isSkip = ([type]: [string, number]): boolean => /_(missing|deleted)$/.test(type);
  const list = (entries: [string, number][]): string =>
    entries.map(([type, total]) => `${count(total, 'conflict')} of type ${type}`).join(', ');
  const [skipped, others] = [counted.filter(isSkip), counted.filter((entry) => !isSkip(entry))];
  const more = {
    remedy: 'verify',
    fix: fix('subscriber', `Reset the error and conflict counters of ${name}`, [
      `SELECT pg_catalog.pg_stat_reset_subscription_stats(${oid})`,
    ]),
  } as const;
  return [
    skipped.length > 0 &&
      finding(
        'rows-missing',
        'warning',
        'Changes found no row',
        `Since its counters were reset there has been ${list(skipped)}. Those changes were skipped, so rows may be missing; verify the tables, then reset the counters.`,
        more,
      ),
    others.length > 0 &&
      finding(
        'conflicts',
        'note',
        'Conflicts with local rows',
        `Since its counters were reset there has been ${list(others)}, so something else has written to its tables; verify them, then reset the counters.`,
        more,
      ),
  ];
}

export function workerFindings(view: SubscriptionView, health: Health): Found[] {
  return [
    applyFinding(view, health),
    ...copyFindings(view, health),
    ...capacityFindings(view, health),
    ...conflictFindings(view),
  ];
}
