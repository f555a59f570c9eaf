import { listSome, qualify } from '../../core/names';
import type { Subscription } from '../catalog/snapshot';
import { finding, type Found } from './finding';
/** What our own operations have left in the subscription's record. */
export function operationFindings({ journal, claimed, relations }: Subscription): Found[] {
  const { resync, catchUp, setup, cutover, unreadable } = journal;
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
    catchUp &&
      finding(
        'catch-up-unfinished',
        'warning',
        'Catch-up not finished',
        `Old rows of ${listSome(catchUp.verify)} have not been checked since their columns changed; if the catch-up is not running, run it again.`,
        { tables: catchUp.verify, remedy: 'catch up' },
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
    cutover &&
      (cutover.drop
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
