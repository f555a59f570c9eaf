import { groupBy, unique } from '../../../core/collections';
import { LensError, required } from '../../../core/error';
import { listSome } from '../../../core/names';
import { count } from '../../../core/units';
import { MigrationEntry, type Commit, type Following } from '../../catalog/migrationEntry';
import { lossesOf } from '../../migrations/edits';
import { STANDARD_INPUT } from '../../migrations/files';
import type { LintFinding } from '../../migrations/finding';
import { appliedFiles, versionsRun } from '../../migrations/history';
import { movesOf, recopiedIn } from '../../migrations/placement';
import { statementsIn, type Rehearsed } from '../../migrations/rehearsed';
import { makePlan, type Hazard, type Plan, type Step, publisherStep, subscriberStep } from '../../plan/plan';
import { Run } from '../../plan/run';
import { nodesIn } from '../../schema/syntax';
import { alterSubscription } from '../../subscription/control';
import { fenceHazards } from '../../verify/fencedCopy';
import { touchBehind } from './attaching';
import { closingOf } from './finish';
import { sqlOfMove } from './follow';
import { foreseenCommits, type Job } from './job';
import { type Wish, planJobs } from './planJobs';
import { emptiedBy } from './ownRows';
import { undoPreparing } from './prepare';
import { entryAtStart, nameOf, progressIn, settled, digestOfFile } from './record';
import { refusePart, refuseUnready } from './refusals';
import type { MigrateRequest } from './request';
import { readTeam, type Follower, type Team } from './team';
import { refuseWithoutLog } from './tool';

export type MigrateWork =
  | { kind: 'prepare' | 'publish'; job: Job }
  | { kind: 'tool'; command: string }
  | { kind: 'follow'; follower: Follower }
  | { kind: 'close'; isLast: boolean };

export interface MigratePlan extends Plan<MigrateWork> {
  team: Team;
  /** It only finishes what an earlier go has left. */
  isRecovery: boolean;
  findings: LintFinding[];
}

type MigrateStep = Step<MigrateWork>;

const on = ({ peer }: Follower, title: string, more: Partial<MigrateStep>): MigrateStep =>
  subscriberStep(title, [], { server: peer.key, transactional: false, ...more });

function followStep(
  follower: Follower,
  what: string,
  following: Following,
  commits: readonly Commit[],
  hazards: Hazard[] = [],
): MigrateStep {
  const moves = movesOf(following, commits).filter(({ key }) => following.made[key] === undefined);
  const recopied = commits.flatMap((commit) => recopiedIn(following, commit)).flatMap(({ before }) => before ?? []);
  const filled = following.edits.flatMap(({ fills, tables }) =>
    tables.filter(({ id }) => fills.some((each) => each.id === id)),
  );
  const copies = unique([...recopied, ...filled.flatMap(({ after }) => after ?? [])]);
  const emptied = recopied.map((table): Hazard => ({
    kind: 'unavailable',
    message: `${table} on ${follower.name} is emptied and copied again, since its rows cannot be brought into the new form there.`,
  }));
  return on(follower, `Follow ${what} on ${follower.name}`, {
    work: { kind: 'follow', follower },
    shows: [...moves.flatMap(sqlOfMove), ...closingOf(following.edits)],
    hazards: [...hazards, ...emptied, ...copies.flatMap(fenceHazards)],
  });
}

const setsRole = ({ node }: Rehearsed): boolean =>
  nodesIn(node, 'VariableSetStmt').some(({ name }) => name === 'role' || name === 'session_authorization');

const closeStep = ({ followers }: Team, isLast: boolean): MigrateStep =>
  on(required(followers[0], 'a subscriber'), 'Clear the record', { work: { kind: 'close', isLast } });

async function jobSteps(team: Team, job: Job, request: MigrateRequest, isLast: boolean): Promise<MigrateStep[]> {
  const what = listSome(job.files.map(({ file }) => nameOf(file)));
  const { tool } = request;
  const publisher = (title: string, more: Partial<MigrateStep>): MigrateStep =>
    publisherStep(title, [], { server: team.publisher.key, transactional: false, ...more });
  const losses = unique(job.drafts.flatMap(lossesOf));
  const following: MigrateStep[] = [];
  const ahead: string[] = [];
  for (const [follower, { following: record, mirrored }] of job.parts) {
    const source = team.followers.find(({ peer }) => peer === follower.from);
    await refusePart(
      job,
      follower,
      (source ? job.parts.get(source)?.mirrored.end : job.files.at(-1)?.end) ?? mirrored.end,
    );
    const { filled, received, gained } = await emptiedBy(job, follower, follower.views);
    const step = followStep(follower, what, record, foreseenCommits(job), [
      ...mirrored.risks.map((message): Hazard => ({ kind: 'may-fail', message })),
      ...filled.map((table): Hazard => ({
        kind: 'data-loss',
        message: `Deletes the rows of ${table} on ${follower.name}, before its first copy.`,
      })),
      ...(request.overwrite ? received : []).map((table): Hazard => ({
        kind: 'data-loss',
        message: `Deletes the rows and values of ${table} that only ${follower.name} has, by copying it again.`,
      })),
    ]);
    if (gained.length)
      step.shows?.push(
        ...follower.views.map(({ subscription }) => alterSubscription(subscription.name, 'REFRESH PUBLICATION')),
      );
    following.push(step);
    ahead.push(...record.ahead.flatMap((i) => record.edits[i]?.sql ?? []));
  }
  const hazards: Hazard[] = losses.length
    ? [{ kind: 'data-loss', message: `Drops ${listSome(losses, 20)}, on the publisher and on every subscriber.` }]
    : [];
  const waits: Hazard = {
    kind: 'holds-wal',
    message: 'Apply is paused while the publisher runs this, and the publisher keeps its WAL meanwhile.',
  };
  const preparing = on(
    required(team.followers[0], 'a subscriber'),
    `${job.pauses ? 'Pause' : 'Prepare'} the subscribers for ${what}`,
    {
      work: { kind: 'prepare', job },
      shows: unique(ahead),
      hazards: [...(job.pauses ? [waits] : []), ...(tool ? hazards : [])],
      undo: undoPreparing(team),
    },
  );
  if (tool && 'half' in tool)
    return [
      preparing,
      publisher('Leave the files to your tool', {}),
      ...following.map((step) => ({ ...step, work: undefined, title: `Afterwards: ${step.title}` })),
    ];
  const drafts = groupBy(job.drafts, ({ statement }) => statement);
  const sqlOf = (statement: Rehearsed): string[] => [
    statement.sql,
    ...touchBehind(team.publisher, drafts.get(statement) ?? []),
  ];
  const shows = job.files.flatMap(({ transactions }) =>
    transactions.flatMap(({ begin, statements, end }) =>
      statements[0]?.hasRun ? [] : [begin ?? [], statements.flatMap(sqlOf), (begin && end) ?? []].flat(),
    ),
  );
  const running = tool
    ? publisher('Have the command run the files', { work: { kind: 'tool', command: tool.command } })
    : publisher(`Run ${what} on the publisher`, { work: { kind: 'publish', job }, shows, hazards });
  return [preparing, running, ...following, closeStep(team, isLast)];
}

/** Leaves out what the tool's history lists, or what an earlier go has run. */
async function wishOf({ publisher: { session }, followers }: Team, { files, tool }: MigrateRequest): Promise<Wish> {
  const applied = await appliedFiles(
    session,
    files.filter(({ isFound }) => isFound ?? tool),
  );
  const left = files.filter((file) => !applied.includes(file)).map((file) => ({ file, from: 0 }));
  if (tool) {
    const own = left[0]?.file.tool;
    return { files: left, isByTool: true, makesHistory: !own || !(await versionsRun(session, own)) };
  }
  const [entry] = followers.flatMap((follower) => entryAtStart(follower) ?? []);
  const { file: name, reached, ran = [] }: Partial<MigrationEntry> = entry ? await settled(session, entry) : {};
  const rest = left.filter(({ file }) => !ran.includes(digestOfFile(file)));
  const first = rest.find(({ file }) => nameOf(file) === name);
  if (first && reached) {
    const isSame = progressIn(first.file, reached.statements).digest === reached.digest;
    if (isSame) first.from = reached.statements;
    else if (first.file.path !== STANDARD_INPUT)
      throw new LensError(
        'refused',
        `An earlier go ran the first ${count(reached.statements, 'statement')} of ${name}, and the file now begins otherwise; put those back, or move the rest into a file with another name.`,
      );
  }
  return { files: rest, isByTool: false, makesHistory: false };
}

export async function planMigration(run: Run, request: MigrateRequest): Promise<MigratePlan> {
  const team = await readTeam(run, [request.publisher, ...request.subscribers]);
  const { followers } = team;
  const half = request.tool && 'half' in request.tool ? request.tool.half : undefined;
  const unfinished = followers.flatMap((follower) => {
    const entry = entryAtStart(follower);
    return entry?.following ? { follower, file: entry.file, following: entry.following } : [];
  });
  const [left] = unfinished;
  if (left) {
    if (left.following.awaitsTool && half !== 'after' && !request.tool)
      throw new LensError(
        'refused',
        `${left.follower.name} is prepared for ${left.file}, which your tool was to run; finish that with the second half first.`,
      );
    const steps = unfinished.map(({ follower, file, following }) =>
      followStep(follower, file, following, following.commits),
    );
    const done = `The subscribers have followed ${left.file}.`;
    return {
      ...makePlan(`Finish ${left.file}`, [...steps, closeStep(team, half === 'after')], { done }),
      team,
      isRecovery: true,
      findings: [],
    };
  }
  if (half === 'after')
    throw new LensError(
      'refused',
      'No subscriber has been prepared, so there is nothing to finish. If the files have run already, catch up instead.',
    );

  followers.forEach(refuseUnready);
  if (request.tool) await refuseWithoutLog(team);
  const wish = await wishOf(team, request);
  // The tool may have work of its own, and the second half expects a first.
  const planned =
    request.tool && !wish.files.length
      ? { ...wish, files: [{ file: { path: 'no new file', text: '' }, from: 0 }] }
      : wish;
  const { jobs, findings, notes } = planned.files.length
    ? await planJobs(team, planned, run.task)
    : { jobs: [], findings: [], notes: [] };

  const steps: MigrateStep[] = [];
  for (const job of jobs) steps.push(...(await jobSteps(team, job, request, job === jobs.at(-1))));
  steps[0]?.hazards.push(...team.warnings.map((message): Hazard => ({ kind: 'order', message })));

  const skipped = request.files.length - wish.files.length;
  const ran = wish.files[0]?.from;
  const what =
    wish.files.length === 1 ? nameOf(required(wish.files[0], 'a file').file) : count(wish.files.length, 'file');
  const where = count(followers.length, 'subscriber');
  const more = {
    notes: [
      ...(skipped ? [`Leaves out ${count(skipped, 'file')} that the publisher has run already.`] : []),
      ...(ran ? [`Goes on after the ${count(ran, 'statement')} that an earlier go has run.`] : []),
      ...notes,
      ...(jobs.some(({ files }) => files.flatMap(statementsIn).some(setsRole))
        ? ['SET ROLE holds on the publisher only; on a subscriber, new objects belong to the role that connects there.']
        : []),
      ...findings
        .filter(
          ({ code, severity }) =>
            severity === 'warning' && !code.startsWith('dropped') && code !== 'replica-identity-gap',
        )
        .map(({ file, line, consequence }) => `${file}:${line}: ${consequence}`),
      ...jobs.flatMap(({ parts }) => [...parts.values()].flatMap(({ mirrored }) => mirrored.notes)),
    ],
    done: half
      ? `Prepared ${where} for ${what}. Run your tool, then the second half.`
      : `Migrated the publisher and ${where}: ${what}.`,
  };
  return { ...makePlan(`Migrate: ${what}`, steps, more), team, isRecovery: false, findings };
}
