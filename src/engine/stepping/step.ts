import { LensError } from '../../core/error';
import { formatLsn, type Lsn } from '../../core/lsn';
import type { Task } from '../../core/task';
import { count } from '../../core/units';
import type { LinkRequest } from '../connection/endpoint';
import { makePlan, type Plan, subscriberStep } from '../plan/plan';
import { runSteps } from '../plan/run';
import { planPause } from '../subscription/control';
import type { LinkView } from '../topology/link';
import { type Stop, withStepper } from './stepper';
/** The next `count` transactions, or all that end at or before `lsn`. */
export type Goal = { count: number } | { lsn: Lsn };

function describeGoal(goal: Goal): string {
  return 'lsn' in goal
    ? `every pending transaction that ends at or before ${formatLsn(goal.lsn)}`
    : `the next ${goal.count === 1 ? 'pending transaction' : count(goal.count, 'pending transaction')}`;
}

export function planStep({ subscription }: LinkView, goal: Goal): Plan<Goal> {
  const { name, originLsn = 0n } = subscription;
  if ('lsn' in goal && goal.lsn < originLsn) {
    throw new LensError(
      'refused',
      `The subscriber is at ${formatLsn(originLsn)}, already past ${formatLsn(goal.lsn)}, and cannot go back; choose a later LSN.`,
    );
  }
  const run = subscriberStep<Goal>(`Let the apply worker apply ${describeGoal(goal)}, and stay paused`, [], {
    operation: goal,
    hazards: [
      {
        kind: 'long-lock',
        message: 'While it runs, local writers may have to wait on a table that the backlog writes to.',
      },
    ],
  });
  return makePlan<Goal>(`Step subscription ${name}`, [...planPause(subscription).steps, run], { subscription: name });
}

export function runStep(link: LinkRequest, goal: Goal, task: Task = {}): Promise<Stop & { plan: Plan<Goal> }> {
  return withStepper(link, task, async (stepper) => {
    const plan = planStep(stepper.view, goal);
    let stop: Stop = { reason: 'interrupted', position: 0n, applied: 0 };
    // The stepper takes the plan's first steps itself, and only if it is not paused yet.
    await stepper.pause(task);
    await runSteps(
      { ...plan, steps: plan.steps.filter(({ operation }) => operation) },
      stepper.sessions,
      task,
      async (next) => {
        stop = await ('lsn' in next ? stepper.runTo(next.lsn, task) : stepper.step(next.count, task));
      },
    );
    return { ...stop, plan };
  });
}

export function describeStop({ reason, position, applied }: Stop): string {
  const at = formatLsn(position);
  const done = `Applied ${count(applied, 'transaction')}`;
  switch (reason) {
    case 'reached':
      return `${applied ? done : 'Nothing was pending'}; paused at ${at}.`;
    case 'interrupted':
      return `${done} before it was stopped; paused at ${at}.`;
    case 'failed':
      return `${done}, then apply failed; paused at ${at}.`;
    case 'overshot':
      return `The worker ran past the target, to ${at}, and is paused there; no row was lost.`;
  }
}
