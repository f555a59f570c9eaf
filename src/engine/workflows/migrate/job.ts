import { groupBy } from '../../../core/collections';
import { required } from '../../../core/error';
import type { Commit, Following } from '../../catalog/migrationEntry';
import type { Draft } from '../../migrations/edits';
import type { Mirrored } from '../../migrations/mirror';
import type { Rehearsed, RehearsedFile } from '../../migrations/rehearsed';
import type { Follower } from './team';

/** Files that run on the publisher in one go, and that the subscribers then follow. */
export interface Job {
  files: RehearsedFile[];
  drafts: Draft[];
  /** Apply stands still while the publisher runs them. */
  pauses: boolean;
  parts: Map<Follower, { following: Following; mirrored: Mirrored }>;
}

/** Its code may run other DDL on real rows than it did on none. */
export const isOpaque = ({ reach, failure, isUndone, hasRun }: Rehearsed): boolean =>
  !isUndone && !hasRun && (Boolean(reach?.mayRunDdl) || failure !== undefined);

/** The transactions as they will be if all goes as in the rehearsal. */
export function foreseenCommits({ drafts }: Job): Commit[] {
  const bySpan = groupBy(drafts.keys(), (i) => drafts[i]?.edit.span.join());
  return [...bySpan.values()].map((edits) => ({
    span: required(drafts[edits[0] ?? 0], 'an edit').edit.span,
    edits,
    lsn: '0/0',
  }));
}
