import { refuse } from '../../../core/error';
import { overlooksAttach } from '../../catalog/publications';
import { describeEndpoint } from '../../connection/endpoint';
import type { Draft } from '../../migrations/edits';
import { isAboutPublication } from '../../schema/syntax';
import type { Inheritance } from '../../schema/tables';
import { touchPublication } from '../../subscription/lateAttached';
import type { Peer } from '../members';
import type { Follower } from './team';

// On 13 and 14 a walsender overlooks ATTACH and DETACH PARTITION, so a publication is touched right behind them.

/** Does it attach or detach a table that was there before it and stays? */
const movesPartition = ({ command }: Draft): boolean =>
  [...(command?.added ?? []), ...(command?.removed ?? [])].some(
    (link) =>
      link.kind === 'inheritance' &&
      (link as Inheritance).props.bound !== null &&
      command?.tables.some(({ before, after }) => before === link.relation && after === link.relation),
  );

/** All tables under their own names are sent wherever they are attached. */
const isOverlooked = ({ session, snapshot }: Peer, draft: Draft): boolean =>
  overlooksAttach(session.version) &&
  snapshot.publications.some(({ allTables, viaPartitionRoot }) => viaPartitionRoot || !allTables) &&
  movesPartition(draft);

/** What this server must run right behind these edits. */
export function touchBehind(peer: Peer, drafts: readonly Draft[]): string[] {
  const own = peer.snapshot.publications.find(({ isOwned }) => isOwned);
  return own && drafts.some((draft) => isOverlooked(peer, draft)) ? [touchPublication(own)] : [];
}

/** No walsender has met a table that the files have made and not yet written to. */
const isUnmet = ({ edit, command }: Draft, earlier: readonly Draft[]): boolean =>
  edit.lastWrite === undefined &&
  (command?.added ?? []).some(
    ({ kind, relation }) =>
      kind === 'inheritance' &&
      earlier.some((each) => each.edit.tables.some(({ before, after }) => !before && after === relation)),
  );

/** Only a touch inside the transaction is in time: a new walsender may decode the older changes again. */
export function refuseOverlooked(drafts: readonly Draft[], { from, views }: Follower, isByTool: boolean): void {
  const runsFiles = !from.feeds.length;
  for (const [i, draft] of drafts.entries()) {
    if (!isOverlooked(from, draft) || isUnmet(draft, drafts.slice(0, i))) continue;
    const [touch] = touchBehind(from, [draft]);
    const next = drafts[i + 1];
    const isInFile =
      next?.edit.span[0] === draft.edit.span[0] && next.statement.node && isAboutPublication(next.statement.node);
    if (runsFiles ? isInFile || (touch && !isByTool) : touch) continue;
    const advice = touch
      ? `add ${touch} right behind it, in the same transaction`
      : `connect there as the owner of publication ${views[0].subscription.publications[0]}`;
    refuse(
      `${draft.edit.place} attaches or detaches a partition. ${describeEndpoint(from.endpoint)} is older than 15, and would go on sending that table's changes as before, or not at all; ${advice}. Nothing was changed.`,
    );
  }
}
