import { setTimeout as sleep } from 'node:timers/promises';
import { hasCode, LensError } from '../../core/error';
import { formatLsn } from '../../core/lsn';
import { count } from '../../core/units';
import type { LinkRequest } from '../connection/endpoint';
import type { Sessions } from '../connection/sessions';
import { ClaimError } from '../plan/claim';
import type { Run } from '../plan/run';
import { execute, type ExecuteTask, type Operation, serversOf } from '../plan/runner';
import { type LinkView, missingPublications } from '../topology/link';
import { describeDrift, type Drifts, readDrifts, summariseDrifts } from './drift';
import { describeLeft, planSync, type SyncPlan, type SyncRequest } from './plan';

export interface Sync extends SyncPlan {
  drifts: Drifts;
}

/** A preview's values are out of date at once, and moving forward is safe from any state, so no step is held to them. */
async function planOn(sessions: Sessions, view: LinkView, request: SyncRequest): Promise<Sync> {
  const [missing] = missingPublications(view);
  if (missing !== undefined)
    throw new LensError('refused', `The publisher has no publication "${missing}"; check that it is the right server.`);
  const drifts = await readDrifts(sessions, view, request);
  const plan = planSync(drifts, view.subscription, request);
  return { ...plan, steps: plan.steps.map((step) => ({ ...step, tag: 'varies' })), drifts };
}

/** As the work of another operation's step. */
export async function syncWithin(run: Run, view: LinkView, request: SyncRequest): Promise<Sync> {
  const sync = await planOn(run.sessions, view, request);
  await run.steps(sync, undefined, {});
  return sync;
}

export function syncing(link: LinkRequest, request: SyncRequest): Operation<Sync> {
  return {
    kind: 'sequences',
    servers: serversOf(link),
    plan: async (run) => planOn(run.sessions, await run.link(link.subscription), request),
  };
}

export const FOLLOW_SECONDS = 5;

/** Syncs every so many seconds until it is cancelled, and gives the last round. It outlasts a lock or a restart. */
export async function followSequences(
  link: LinkRequest,
  request: SyncRequest,
  seconds: number,
  task: ExecuteTask,
): Promise<Sync> {
  const { signal } = task;
  // One proof of the pair serves every round.
  const remembering = { ...link, subscriber: { proofs: new Map<string, string>(), ...link.subscriber } };
  let { plan: latest } = await execute(syncing(remembering, request), { ...task, progress: undefined });
  for (task.progress?.(describeSync(latest)); ;) {
    await sleep(1000 * seconds, undefined, { signal }).catch(() => undefined);
    try {
      ({ plan: latest } = await execute(syncing(remembering, { ...request, valuesOnly: true }), { signal }));
      task.progress?.(describeSync(latest));
    } catch (error) {
      if (hasCode(error, 'cancelled')) return latest;
      if (!(error instanceof ClaimError || hasCode(error, 'connect', 'locked', 'timeout'))) throw error;
      task.progress?.(`Not following just now. ${error.message}`);
    }
  }
}

export function describeSync({ drifts, moves, left }: Sync): string {
  const stays = left.length ? `; ${count(left.length, 'sequence')} could not be moved` : '';
  return `Moved ${count(moves.length, 'sequence')} to the values at LSN ${formatLsn(drifts.lsn)}${stays}.`;
}

/** A line for each sequence that could not be moved, or that a column has passed. */
export function syncProblems({ drifts, ...plan }: Sync): string[] {
  const colliding = drifts.sequences.filter(({ passedBy }) => passedBy);
  return [...describeLeft(plan), ...colliding.map((drift) => `${drift.name} was ${describeDrift(drift)}.`)];
}

export function reportDrifts(drifts: Drifts): string[] {
  return [
    `Sequences at publisher LSN ${formatLsn(drifts.lsn)}: ${summariseDrifts(drifts)}.`,
    ...drifts.sequences.map((drift) => `  ${drift.name}: ${describeDrift(drift)}`),
  ];
}
