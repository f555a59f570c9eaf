import { refuse } from '../../../core/error';
import { publicationsOf, overlooksAttach } from '../../catalog/publications';
import type { Publication } from '../../catalog/snapshot';
import { describeEndpoint } from '../../connection/endpoint';
import type { Draft } from '../../migrations/edits';
import type { RehearsedFile } from '../../migrations/rehearsed';
import type { SchemaObject } from '../../schema/model';
import type { Inheritance } from '../../schema/tables';
import {
  describeLateAttached,
  lateAttached,
  TOUCH_ANY_PUBLICATION,
  touchPublication,
} from '../../subscription/lateAttached';
import type { Peer } from '../members';
import type { Follower } from './team';

// On 13 and 14 a walsender overlooks ATTACH and DETACH PARTITION, so a publication is touched right behind them. Only a
// touch inside their transaction is in time: a new walsender may decode the older changes again.

/** Would these publications go on sending a table as before? Under its own name, one that is detached does no harm. */
function isOverlooked({ session }: Peer, publications: readonly Publication[], { command }: Draft): boolean {
  if (!command || !overlooksAttach(session.version)) return false;
  const moves = (link: SchemaObject): boolean =>
    link.kind === 'inheritance' &&
    (link as Inheritance).props.bound !== null &&
    command.tables.some(({ before, after }) => before === link.relation && after === link.relation);
  const [attaches, detaches] = [command.added.some(moves), command.removed.some(moves)];
  return publications.some(({ allTables, viaPartitionRoot }) =>
    viaPartitionRoot ? attaches || detaches : attaches && !allTables,
  );
}

/** What this server must run right behind these edits. */
export function touchBehind(peer: Peer, drafts: readonly Draft[]): string[] {
  const { publications } = peer.snapshot;
  const isNeeded = drafts.some((draft) => !draft.statement.isBare && isOverlooked(peer, publications, draft));
  return isNeeded && publications.some(({ isOwned }) => isOwned) ? [TOUCH_ANY_PUBLICATION] : [];
}

/** No walsender has met a table that the files have made and not yet written to. */
const isUnmet = ({ edit, command }: Draft, earlier: readonly Draft[]): boolean =>
  edit.lastWrite === undefined &&
  (command?.added ?? []).some(
    ({ kind, relation }) =>
      kind === 'inheritance' &&
      earlier.some((each) => each.edit.tables.some(({ before, after }) => !before && after === relation)),
  );

/** Its own transaction alters a publication before the next write. */
function isTouchedInFile(
  { edit, statement }: Draft,
  later: readonly Draft[],
  files: readonly RehearsedFile[],
): boolean {
  const own = files
    .flatMap(({ transactions }) => transactions)
    .find(({ statements }) => statements.includes(statement));
  return later.some(
    (each) =>
      own?.statements.includes(each.statement) &&
      'AlterPublicationStmt' in (each.statement.node ?? {}) &&
      each.edit.statement < (edit.nextWrite ?? Infinity),
  );
}

export function refuseOverlooked(
  { files, drafts }: { files: readonly RehearsedFile[]; drafts: readonly Draft[] },
  { from, views }: Follower,
  isByTool: boolean,
): void {
  const used = views.flatMap(publicationsOf);
  const runsFiles = !from.feeds.length;
  for (const [i, draft] of drafts.entries()) {
    if (!used[0] || !isOverlooked(from, used, draft)) continue;
    // A touch would end the warning, and leave the rows that are lost by now.
    const [late] = views.flatMap((view) => lateAttached(view) ?? []);
    if (late) refuse(`${describeLateAttached(late)} Nothing was changed.`);
    const canTouch = touchBehind(from, [draft]).length > 0;
    if ((canTouch && !(runsFiles && isByTool)) || isUnmet(draft, drafts.slice(0, i))) continue;
    if (runsFiles && isTouchedInFile(draft, drafts.slice(i + 1), files)) continue;
    const advice = draft.statement.isBare
      ? 'detach it without CONCURRENTLY'
      : canTouch
        ? `add ${touchPublication(used[0])} right behind it, between the same BEGIN and COMMIT`
        : `connect there as the owner of publication ${used[0].name}`;
    refuse(
      `${draft.edit.place} attaches or detaches a partition. ${describeEndpoint(from.endpoint)} is older than 15, and would go on sending that table's changes as before, or not at all; ${advice}. Nothing was changed.`,
    );
  }
}
