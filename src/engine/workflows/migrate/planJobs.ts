import { unique } from '../../../core/collections';
import { required } from '../../../core/error';
import { qualify } from '../../../core/names';
import type { Task } from '../../../core/task';
import { readBaseline } from '../../migrations/baseline';
import { draftEdits, type Draft } from '../../migrations/edits';
import { findingsOf, isRunWhole } from '../../migrations/fileRules';
import type { MigrationFile } from '../../migrations/files';
import type { LintFinding } from '../../migrations/finding';
import { beginRehearsal } from '../../migrations/lint';
import { mirror, type Mirrored } from '../../migrations/mirror';
import { aheadOf } from '../../migrations/placement';
import { statementsIn, type RehearsedFile } from '../../migrations/rehearsed';
import { Scratch } from '../../migrations/scratch';
import type { Passage } from '../../migrations/share';
import { readAbilities } from '../../schema/read/abilities';
import { oldRelease } from '../../schema/read/probes';
import type { Peer } from '../members';
import { refuseOverlooked, touchBehind } from './attaching';
import { isOpaque, type Job } from './job';
import { nameOf } from './record';
import { refuseFile, whyNoPause } from './refusals';
import { audienceOf, type Follower, type Team } from './team';

export interface Wish {
  /** With the number of statements that have run already. */
  files: { file: MigrationFile; from: number }[];
  /** Another program runs them, all at once. */
  isByTool: boolean;
  /** That program may make a table for its history. */
  makesHistory: boolean;
}

/** Where a tool would run the file whole, the statements between which a table has no replica identity stay together. */
function closeGaps(rehearsed: RehearsedFile): void {
  for (const { from, until } of isRunWhole(rehearsed.file) ? rehearsed.outages : []) {
    const { transactions } = rehearsed;
    const [first = -1, last = -1] = [from, until].map((each) =>
      transactions.findIndex(({ statements }) => each && statements.includes(each)),
    );
    const statements = transactions.slice(first, last + 1).flatMap((each) => each.statements);
    if (last > first) transactions.splice(first, last - first + 1, { statements, begin: 'BEGIN', end: 'COMMIT' });
  }
}

async function miscomparedBy(followers: readonly Follower[]): Promise<Set<string> | undefined> {
  const old: ReadonlySet<string>[] = [];
  for (const { peer, views } of followers) {
    const tables = views.flatMap(({ subscription }) => subscription.relations.map(qualify));
    const { comparesDropped, miscompared } = await oldRelease(peer.session, tables);
    if (comparesDropped) old.push(miscompared);
  }
  return old.length ? new Set(old.flatMap((tables) => [...tables])) : undefined;
}

/** Runs the files on the embedded server, as the publisher and then as each subscriber. */
export async function planJobs(
  { publisher, followers }: Team,
  wish: Wish,
  task: Task,
): Promise<{ jobs: Job[]; findings: LintFinding[]; notes: string[] }> {
  const scratch = await Scratch.open(task.signal);
  try {
    const baseline = await readBaseline(publisher.session);
    const audience = audienceOf(followers.filter(({ from }) => from === publisher));
    const { rehearsal, notes } = await beginRehearsal(scratch, { baseline, audience });
    const rehearsed: (Passage & { file: RehearsedFile })[] = [];
    const findings: LintFinding[] = [];
    for (const { file, from } of wish.files) {
      task.progress?.(`Trying ${nameOf(file)} on the embedded server`);
      const start = await scratch.read();
      const result = await rehearsal.rehearse(file, from);
      const found = findingsOf(result, { rows: baseline.rows });
      refuseFile(result, found, wish.isByTool);
      findings.push(...found);
      if (!wish.isByTool) closeGaps(result);
      rehearsed.push({ file: result, start, end: result.end ?? start });
    }

    const miscompared = await miscomparedBy(followers);
    const jobs = (wish.isByTool ? [rehearsed] : rehearsed.map((each) => [each])).flatMap((group) => {
      const [first, last] = [group[0], group.at(-1)];
      if (!first || !last) return [];
      const files = group.map(({ file }) => file);
      const passages = new Map<Peer, Passage>([[publisher, { start: first.start, end: last.end }]]);
      return {
        files,
        drafts: draftEdits(files, wish.isByTool, miscompared),
        passages,
        mirrors: new Map<Follower, Mirrored>(),
      };
    });
    for (const follower of followers) {
      const { peer, from, name } = follower;
      await scratch.startFrom(await readBaseline(peer.session));
      const below = followers.filter((each) => each.from === peer);
      const subscriber = {
        name,
        audience: audienceOf([follower]),
        below: below.length ? audienceOf(below) : undefined,
        abilities: await readAbilities(peer.session, publisher.session),
      };
      for (const { files, drafts, passages, mirrors } of jobs) {
        const mirrored = await mirror(scratch, drafts, required(passages.get(from), 'its publisher'), subscriber, {
          login: baseline.settings,
          truncates: files.flatMap(statementsIn).some(({ reach }) => reach?.mayTruncate),
        });
        passages.set(peer, mirrored);
        mirrors.set(follower, mirrored);
      }
    }
    return { jobs: jobs.map(({ files, drafts, mirrors }) => toJob(files, drafts, mirrors, wish)), findings, notes };
  } finally {
    scratch.close();
  }
}

function toJob(files: RehearsedFile[], drafts: Draft[], mirrors: Map<Follower, Mirrored>, wish: Wish): Job {
  const mayNotPause = [...mirrors.keys()].some((follower) => whyNoPause(follower));
  // What is made ahead stays if the file fails, so that is only done where a pause would be long or impossible.
  const ahead = wish.isByTool || mayNotPause ? aheadOf(drafts) : [];
  const isUnsure = files.flatMap(statementsIn).some(isOpaque) || wish.makesHistory;
  const isUrgent = ({ edit }: Draft, i: number): boolean =>
    !ahead.includes(i) && (!edit.late || edit.recopies.length > 0);
  const parts: Job['parts'] = new Map();
  for (const [follower, mirrored] of mirrors) {
    refuseOverlooked({ files, drafts }, follower, wish.isByTool);
    const edits = drafts.map((draft, i) => {
      const edit = { ...draft.edit, ...mirrored.edits[i] };
      return edit.sql.length ? { ...edit, sql: [...edit.sql, ...touchBehind(follower.peer, [draft])] } : edit;
    });
    const apart = isUnsure || wish.isByTool ? [] : undefined;
    parts.set(follower, {
      mirrored,
      following: {
        edits,
        commits: [],
        made: {},
        ahead,
        holds: unique([
          ...mirrored.share.holds,
          ...edits.flatMap(({ recopies }) => recopies.filter((id) => mirrored.share.wanted.has(id))),
        ]),
        clears: [],
        apart,
      },
    });
  }
  return { files, drafts, parts, pauses: isUnsure || drafts.some(isUrgent) };
}
