import { listSome, qualify } from '../../core/names';
import { formatDuration } from '../../core/units';
import type { Subscription } from '../catalog/snapshot';
import type { WriteBlock } from '../catalog/writeBlocks';
import { finding, type Found } from './finding';
/** What our own operations have left in the subscription's record. */
export function operationFindings({ journal, claimed, relations }: Subscription): Found[] {
  const { resync, catchUp, migration, setup, cutover, switching, repoint, unreadable } = journal;
  const resyncing = resync?.tables.map(qualify) ?? [];
  const progress = `${relations.filter(({ state }) => state === 'r').length} of ${relations.length} tables are ready`;
  return [
    resync &&
      finding(
        'resync-unfinished',
        'error',
        'Resync not finished',
        `${listSome(resyncing)} may be empty or not replicating until the resync ends; if it is not running, run it again.`,
        { tables: resyncing, remedy: 'resync' },
      ),
    repoint &&
      finding(
        'repoint-unfinished',
        'error',
        'Repoint not finished',
        `${repoint.wasAhead ? 'The subscriber was ahead of its new publisher, so it may hold rows that the promotion lost, and lack later ones' : 'Changes from around the promotion may be missing'}; if the repoint is not running, run it again${repoint.phase === 'verifying' ? ', or verify all tables' : ''}.`,
        { remedy: repoint.phase === 'verifying' ? 'verify' : 'repoint' },
      ),
    catchUp &&
      finding(
        'catch-up-unfinished',
        'warning',
        'Catch-up not finished',
        `Old rows of ${listSome(catchUp.verify)} have not been checked since their columns changed; if the catch-up is not running, run it again.`,
        { tables: catchUp.verify, remedy: 'catch up' },
      ),
    migration?.following &&
      !claimed &&
      finding(
        'migration-unfinished',
        'error',
        'Migration not finished',
        migration.following.awaitsTool
          ? `The subscriber is prepared for ${migration.file}; once your tool has run, finish with the second half of migrate.`
          : `The subscriber may lack DDL or rows of ${migration.file}; run migrate again, which goes on from there.`,
      ),
    setup &&
      (claimed
        ? finding(
            'setup-running',
            'note',
            'Set-up is running',
            `${progress}. Indexes, verification and constraints follow.`,
          )
        : finding(
            'setup-unfinished',
            'warning',
            'Set-up not finished',
            `${progress}, but indexes, constraints or the verification are still to come; run the set-up again, or abandon it.`,
            { remedy: 'set up' },
          )),
    switching &&
      !claimed &&
      finding(
        'cutover-interrupted',
        'warning',
        'Cutover interrupted',
        'The switch was not made, and the publisher may be refusing writes; run the cutover again to finish it, or unblock the writes to undo it.',
        { remedy: 'cut over' },
      ),
    cutover &&
      (cutover.drop || cutover.untold
        ? finding(
            'cutover-unfinished',
            'error',
            'Cutover not finished',
            'The switch is made, but what follows it is not; run the cutover again.',
            { remedy: 'cut over' },
          )
        : finding(
            'cut-over',
            'warning',
            'Cut over',
            'No change arrives any more, and the old publisher keeps WAL for its slot; drop the subscription once you are sure.',
            { remedy: 'drop' },
          )),
    unreadable &&
      finding(
        'record-unreadable',
        'warning',
        'Unreadable recovery record',
        "The subscription's comment holds a record that this release cannot read; update Replica Lens.",
      ),
  ];
}

export function blockFinding({ subscription, to, moved, blockedFor, claimed }: WriteBlock): Found {
  const more = {
    object: `write block of subscription ${subscription}`,
    remedy: claimed ? undefined : ('unblock' as const),
  };
  if (blockedFor === undefined)
    return (
      !claimed &&
      finding(
        'write-block-left',
        'warning',
        'Triggers of a cutover are left',
        `A cutover of subscription ${subscription} was interrupted. Its triggers let writes pass, at a small cost; run it again, or unblock the writes to remove them.`,
        more,
      )
    );
  if (moved)
    return finding(
      'database-moved',
      'note',
      'Moved: writes are blocked',
      `Its writes go to ${to} since the cutover of subscription ${subscription}. Reads still work here; unblock it to let it take writes again.`,
      more,
    );
  const what = `The cutover of subscription ${subscription} to ${to} has blocked them for ${formatDuration(blockedFor)}`;
  return finding(
    'writes-blocked',
    claimed ? 'note' : 'error',
    'Writes are blocked',
    claimed
      ? `${what}.`
      : `${what}, and is no longer running; run the cutover again to finish it, or unblock the writes to undo it.`,
    more,
  );
}
