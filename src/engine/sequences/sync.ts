import { setTimeout as sleep } from 'node:timers/promises';
import { hasCode, LensError } from '../../core/error';
import { formatLsn } from '../../core/lsn';
import type { Task } from '../../core/task';
import { count } from '../../core/units';
import type { LinkRequest } from '../connection/endpoint';
import { type Sessions, withSessions } from '../connection/sessions';
import { runSteps } from '../plan/run';
import { type LinkView, missingPublications } from '../topology/link';
import { examineLink } from '../topology/observe';
import { describeDrift, type Drifts, readDrifts, summariseDrifts } from './drift';
import { describeLeft, planSync, type SyncPlan, type SyncRequest } from './plan';
export interface Sync {
  drifts: Drifts;
  plan: SyncPlan;
}

async function prepare(sessions: Sessions, view: LinkView, request: SyncRequest): Promise<Sync> {
  const [missing] = missingPublications(view);
  if (missing !== undefined)
    throw new LensError('refused', `The publisher has no publication "${missing}"; check that it is the right server.`);
  const drifts = await readDrifts(sessions, view, request);
  return { drifts, plan: planSync(drifts, view.subscription, request) };
}

export function previewSync(link: LinkRequest, request: SyncRequest, { signal }: Task = {}): Promise<Sync> {
  return withSessions(link, { signal }, async (sessions) =>
    prepare(sessions, await examineLink(sessions, link.subscription), request),
  );
}

/** The values are read afresh: a preview's are out of date at once, and moving forward is safe from any state. */
export async function syncOnSessions(
  sessions: Sessions,
  view: LinkView,
  request: SyncRequest,
  task: Task,
): Promise<Sync> {
  const sync = await prepare(sessions, view, request);
  await runSteps(sync.plan, sessions, task);
  return sync;
}

export function runSync(link: LinkRequest, request: SyncRequest, task: Task = {}): Promise<Sync> {
  return withSessions(link, { signal: task.signal, direct: true }, async (sessions) =>
    syncOnSessions(sessions, await examineLink(sessions, link.subscription), request, task),
  );
}

export const FOLLOW_SECONDS = 5;

/** Syncs every so many seconds until it is cancelled, and gives the last round. It outlasts a lock or a restart. */
export async function followSequences(
  link: LinkRequest,
  request: SyncRequest,
  seconds: number,
  task: Task,
): Promise<Sync> {
  const { signal } = task;
  let latest = await runSync(link, request, { signal });
  for (task.progress?.(describeSync(latest)); ;) {
    await sleep(1000 * seconds, undefined, { signal }).catch(() => undefined);
    try {
      latest = await runSync(link, { ...request, valuesOnly: true }, { signal });
      task.progress?.(describeSync(latest));
    } catch (error) {
      if (hasCode(error, 'cancelled')) return latest;
      if (!hasCode(error, 'connect', 'locked', 'timeout')) throw error;
      task.progress?.(`Not following just now. ${error.message}`);
    }
  }
}

export function describeSync({ drifts, plan: { moves, left } }: Sync): string {
  const stays = left.length ? `; ${count(left.length, 'sequence')} could not be moved` : '';
  return `Moved ${count(moves.length, 'sequence')} to the values at LSN ${formatLsn(drifts.lsn)}${stays}.`;
}

/** A line for each sequence that could not be moved, or that a column has passed. */
export function syncProblems({ drifts, plan }: Sync): string[] {
  const colliding = drifts.sequences.filter(({ passedBy }) => passedBy);
  return [...describeLeft(plan), ...colliding.map((drift) => `${drift.name} was ${describeDrift(drift)}.`)];
}

export function reportDrifts(drifts: Drifts): string[] {
  return [
    `Sequences at publisher LSN ${formatLsn(drifts.lsn)}: ${summariseDrifts(drifts)}.`,
    ...drifts.sequences.map((drift) => `  ${drift.name}: ${describeDrift(drift)}`),
  ];
}
