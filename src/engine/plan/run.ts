import { LensError, required, type Side, throwIfCancelled } from '../../core/error';
import { poll, type Task } from '../../core/task';
import { describeEndpoint, type Endpoint, type Pair } from '../connection/endpoint';
import { closeAll, Session } from '../connection/session';
import type { Sessions } from '../connection/sessions';
import { claimSubscription } from './claim';
import { type AnyPlan, type Plan, type Precondition, sidesChanged, type Step } from './plan';
export function refuseReadOnly(endpoint: Endpoint): void {
  if (endpoint.isReadOnly?.()) {
    throw new LensError(
      'refused',
      `${describeEndpoint(endpoint)} is marked read-only; edit the connection to allow changes.`,
    );
  }
}

export function stalePlan(): LensError {
  return new LensError(
    'stale',
    'The servers have changed since this plan was made, so nothing ran; make the plan again.',
  );
}

/** Refuses a preview that the servers have since overtaken. */
export function refuseStale(previewed: AnyPlan, fresh: AnyPlan): void {
  const essence = ({ steps }: AnyPlan): string =>
    JSON.stringify(steps.map(({ side, statements, hazards }) => [side, statements, hazards.map(({ kind }) => kind)]));
  if (essence(previewed) !== essence(fresh)) throw stalePlan();
}

async function check(session: Session, { sql, otherwise, waitSeconds = 0 }: Precondition, task: Task): Promise<void> {
  const holds = await poll(() => session.value<boolean>(sql), { signal: task.signal, timeout: waitSeconds * 1000 });
  if (!holds) throw new LensError('refused', otherwise);
}

async function runStatements(session: Session, step: Step<unknown>): Promise<void> {
  const run = async (): Promise<void> => {
    for (const sql of step.statements) await session.query(sql);
  };
  await (step.transactional && step.statements.length > 1 ? session.transaction(run) : run());
}

/** Runs a plan on sessions that the caller has opened, having claimed the subscription. */
export async function runSteps<Operation>(
  plan: Plan<Operation>,
  sessions: Partial<Sessions>,
  task: Task,
  perform?: (operation: Operation) => Promise<void>,
): Promise<void> {
  const on = (side: Side): Session => required(sessions[side], `a session on the ${side}`);
  for (const side of sidesChanged(plan)) refuseReadOnly(on(side).endpoint);
  for (const side of sidesChanged(plan)) await on(side).batch(plan.settings.map((setting) => `SET ${setting}`));
  for (const [i, step] of plan.steps.entries()) {
    throwIfCancelled(task.signal);
    const title = step.title ?? step.statements[0]?.split('\n')[0]?.slice(0, 100) ?? '';
    task.progress?.(plan.steps.length > 1 ? `${i + 1}/${plan.steps.length} ${title}` : title);
    try {
      if (step.precondition) await check(on(step.side), step.precondition, task);
      if (step.operation !== undefined) await required(perform, 'a way to perform the step')(step.operation);
      await runStatements(on(step.side), step);
    } catch (error) {
      if (!(error instanceof LensError) || plan.steps.length === 1) throw error;
      const done = i
        ? 'the steps before it stand, and running the command again goes on from there'
        : 'no step has run';
      error.message += ` (Step ${i + 1} of ${plan.steps.length}, ${title}: ${done}.)`;
      throw error;
    }
  }
}

/** Runs a plan of plain SQL. */
export async function runPlan(plan: Plan, pair: Partial<Pair>, task: Task = {}): Promise<void> {
  const sessions: Partial<Sessions> = {};
  try {
    for (const side of sidesChanged(plan)) {
      sessions[side] = await Session.openDirect({ ...required(pair[side], `the ${side}`), side }, task.signal);
    }
    if (plan.subscription && sessions.subscriber) await claimSubscription(sessions.subscriber, plan.subscription);
    await plan.recheck?.(sessions, task);
    await runSteps(plan, sessions, task);
  } finally {
    await closeAll(Object.values(sessions));
  }
}
