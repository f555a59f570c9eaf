import { unique } from '../../../core/collections';
import { LensError } from '../../../core/error';
import { sqlComment } from '../../../core/names';
import { count } from '../../../core/units';
import type { Endpoint } from '../../connection/endpoint';
import type { MigrationFile } from '../../migrations/files';
import { openSchemaOf } from '../../migrations/schemaFile';
import { hazardsOf, makePlan, type Plan } from '../../plan/plan';
import { renderBody } from '../../plan/render';
import type { Run } from '../../plan/run';
import type { Operation } from '../../plan/runner';
import { memberKey } from '../../schema/model';
import { parseRename, possibleRenames, type Rename } from '../../schema/rename';
import type { Column } from '../../schema/tables';
import { barrier } from '../../subscription/barrier';
import { serversByPlace } from '../members';
import { NOT_FILLED, readConversions } from './conversions';
import { type Participant, readServers, type Server } from './servers';
import { Rollout, ROLLOUT_SETTINGS, type Stage } from './stages';

export interface RolloutRequest {
  /** A database that has the wanted schema, and is only read, or the files that make it. */
  wanted: Endpoint | MigrationFile[];
  /** The publishers and all their subscribers, in any order. */
  members: readonly Participant[];
  /** Confirmed renames, each as `table.old=new`. */
  renames?: readonly string[];
  /** Let a stage destroy what the wanted schema no longer has. */
  drop?: boolean;
}

/**
 * Its steps are those of the first stage that is left. It is made from the servers' schemas alone, so any later plan goes
 * on from where they stand.
 */
export interface RolloutPlan extends Plan {
  stages: Stage[];
  possibleRenames: Rename[];
  servers: Server[];
}

async function planOn(servers: Server[], request: RolloutRequest, unknown: string[]): Promise<RolloutPlan> {
  const roots = servers.filter(({ depth }) => !depth);
  const found: Rename[] = [];
  for (const root of roots) {
    const running = await readConversions(root.session);
    const asked = (request.renames ?? []).map((text) => requireRename(text, root.diff.wanted, servers));
    for (const rename of asked) requireConvertible(rename, root, running);
    found.push(...running, ...asked);
  }
  const renames = [
    ...new Map(found.map((rename) => [JSON.stringify([rename.table, rename.from, rename.to]), rename])).values(),
  ];
  const unconfirmed = roots
    .slice(0, 1)
    .flatMap(({ diff }) => possibleRenames(diff.differences, diff.wanted))
    .filter(({ table, to }) => !renames.some((rename) => rename.table === table && rename.to === to));
  const { stages, notes } = new Rollout(servers, renames);
  for (const step of stages.flatMap(({ parts }) => parts[0]?.plan.steps[0] ?? []))
    step.hazards.push(...unknown.map((message) => ({ kind: 'order' as const, message })));
  const questions = unconfirmed.map(
    ({ table, from, to }) =>
      `Column ${to} of ${table} is taken to be new. If it is ${from} renamed, say so, and it keeps its values.`,
  );
  const [next] = stages;
  const more = { notes: unique([...unknown, ...questions, ...notes]), settings: ROLLOUT_SETTINGS };
  const plan = makePlan(
    next?.title ?? 'Roll out the schema',
    next?.parts.flatMap((part) => part.plan.steps) ?? [],
    more,
  );
  return { ...plan, stages, possibleRenames: unconfirmed, servers };
}

/** A misspelt rename would quietly become a drop beside an add. */
function requireRename(text: string, wanted: Server['schema'], servers: readonly Server[]): Rename {
  const rename = parseRename(text, wanted);
  const has = (schema: Server['schema'], name: string): boolean =>
    schema.on<Column>(rename.table, 'column').some(({ facts }) => facts.column === name);
  const isKnown = servers.some(({ schema }) => has(schema, rename.from) || has(schema, rename.to));
  if (has(wanted, rename.to) && !has(wanted, rename.from) && isKnown) return rename;
  throw new LensError(
    'input',
    `For the rename ${text}, the publisher must have the old column, and the wanted schema only the new one.`,
  );
}

/** A column that was added as a new one has none of the old one's values, and may have its own by now. */
function requireConvertible({ table, from, to }: Rename, { schema }: Server, running: readonly Rename[]): void {
  const [old, next] = [from, to].map((name) => schema.get(memberKey('column', table, name)));
  if (old && next && next.comment !== NOT_FILLED && !running.some((each) => each.table === table && each.to === to))
    throw new LensError(
      'refused',
      `The publisher has column ${next.name} already, and it is not kept in step with ${from}; drop it there, then plan the rename again.`,
    );
}

async function runStage(plan: RolloutPlan, run: Run): Promise<void> {
  const waiting = plan.stages[0]?.waitsFor === 'barrier' ? plan.servers.toSorted((a, b) => a.depth - b.depth) : [];
  for (const server of waiting) {
    for (const { from, view } of server.feeds) {
      run.task.progress?.(`Waiting for ${view.subscription.name} to pass the publisher's LSN`);
      await barrier({ publisher: from.session, subscriber: server.session }, view);
    }
  }
  await run.steps(plan);
}

export function rollingOut(request: RolloutRequest): Operation<RolloutPlan> {
  return {
    kind: 'rollout',
    servers: {
      wanted: Array.isArray(request.wanted) ? undefined : request.wanted,
      ...serversByPlace(request.members.map(({ endpoint }) => endpoint)),
    },
    async plan(run) {
      if (Array.isArray(request.wanted)) run.sessions.wanted = await openSchemaOf(request.wanted, run.task.signal);
      const { servers, unknown } = await readServers(run, request.members);
      const plan = await planOn(servers, request, unknown);
      const loss = hazardsOf(plan).find(({ kind }) => kind === 'data-loss');
      if (loss && !request.drop && !run.task.isPreview)
        throw new LensError('refused', `The next stage destroys data, which must be asked for. ${loss.message}`, {
          lacks: 'drop',
        });
      return plan;
    },
    run: runStage,
  };
}

export function describeStageRun({ stages: [done, next, ...later] }: RolloutPlan): string {
  if (!done) return 'Every database has the wanted schema.';
  const rest = next && `${count(later.length + 1, 'stage is', 'stages are')} left. Next: ${next.title}. ${next.when}`;
  return `Done: ${done.title}. ${rest ?? 'The rollout is finished.'}`;
}

export function renderRollout({ stages, notes }: RolloutPlan, comment = sqlComment): string {
  const blocks = stages.flatMap(({ title, when, waitsFor, parts }, i) => [
    comment(`==== Stage ${i + 1} of ${stages.length}: ${title} ====\nWhen: ${i || waitsFor ? when : 'Now.'}`),
    ...parts.map(({ plan }) => renderBody(plan, comment).trimEnd()),
  ]);
  const heading = stages.length
    ? 'For review only: each part is for another database or time.\nSchema rollout. Each stage leaves apply running, however long it stands.'
    : 'Every database has the wanted schema.';
  return `${[[heading, ...notes].map(comment).join('\n'), ...blocks].join('\n\n')}\n`;
}
