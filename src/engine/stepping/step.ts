import { unique } from '../../core/collections';
import { LensError, required } from '../../core/error';
import { formatLsn, type Lsn } from '../../core/lsn';
import { listSome } from '../../core/names';
import type { Task } from '../../core/task';
import { count } from '../../core/units';
import type { LinkRequest } from '../connection/endpoint';
import { withSessions } from '../connection/sessions';
import { makePlan, type Plan, subscriberStep } from '../plan/plan';
import { type Operation, serversOf } from '../plan/runner';
import { discardedBacklog, planPause } from '../subscription/control';
import { refuseSynchronousPause } from '../subscription/standstill';
import type { LinkView } from '../topology/link';
import { readPending } from './pending';
import { Stepper, type Stop, MOST_COUNTED } from './stepper';

/** The next `count` transactions, or all that end at or before `lsn`. */
export type Goal = { count: number } | { lsn: Lsn };

function describeGoal(goal: Goal): string {
  return 'lsn' in goal
    ? `every pending transaction that ends at or before ${formatLsn(goal.lsn)}`
    : `the next ${goal.count === 1 ? 'pending transaction' : count(goal.count, 'pending transaction')}`;
}

export type StepPlan = Plan<Goal> & { view: LinkView };

function planStep(view: LinkView, goal: Goal): StepPlan {
  refuseSynchronousPause(view);
  const { name, originLsn = 0n } = view.subscription;
  if ('lsn' in goal && goal.lsn < originLsn) {
    throw new LensError(
      'refused',
      `The subscriber is at ${formatLsn(originLsn)}, already past ${formatLsn(goal.lsn)}, and cannot go back; choose a later LSN.`,
    );
  }
  const run = subscriberStep<Goal>(`Let the apply worker apply ${describeGoal(goal)}, and stay paused`, [], {
    work: goal,
    hazards: [
      ...(view.subscription.relations.length ? [] : discardedBacklog(view)),
      {
        kind: 'long-lock',
        message: 'While it runs, local writers may have to wait on a table that the backlog writes to.',
      },
    ],
  });
  return { ...makePlan<Goal>(`Step subscription ${name}`, [...planPause(view).steps, run]), view };
}

export function stepping(link: LinkRequest, goal: Goal): Operation<StepPlan, Stop> {
  return {
    kind: 'step',
    servers: serversOf(link),
    plan: async (run) => planStep(await run.link(link.subscription), goal),
    async run(plan, run) {
      const stepper = await Stepper.on(run, plan.view);
      let stop: Stop | undefined;
      await run.steps(plan, async () => {
        await stepper.findPosition();
        stop = await ('lsn' in goal ? stepper.runUpTo(goal.lsn, run.task) : stepper.step(goal.count, run.task));
      });
      return required(stop, 'a stop');
    },
  };
}

export function describeStop({ reason, position, applied, waiting }: Stop): string {
  const at = formatLsn(position);
  const done = `Applied ${count(applied, 'transaction')}`;
  switch (reason) {
    case 'reached':
      if (waiting)
        return `Nothing was applied, since the first pending transaction ends later, at ${formatLsn(waiting.firstEnd)}. ${waiting.count < MOST_COUNTED ? '' : 'At least '}${count(waiting.count, 'transaction still waits', 'transactions still wait')}; paused at ${at}.`;
      return `${applied ? done : 'Nothing was pending'}; paused at ${at}.`;
    case 'interrupted':
      return `${done} before it was stopped; paused at ${at}.`;
    case 'failed':
      return `${done}, then apply failed; paused at ${at}.`;
    case 'overshot':
      return `The worker ran past the target, to ${at}, and is paused there; no row was lost.`;
  }
}

/** Says what a step would apply, as things stand. */
export function foreseeStep(link: LinkRequest, goal: Goal, task: Task = {}): Promise<string> {
  return withSessions(link, { ...task, direct: true }, async (sessions) => {
    const { transactions, position, more } = await readPending(
      sessions,
      link.subscription,
      'count' in goal ? goal.count : MOST_COUNTED,
    );
    const applied = transactions.filter(({ endLsn }) => 'count' in goal || endLsn <= goal.lsn);
    const last = applied.at(-1);
    if (!last)
      return `The subscriber is at LSN ${formatLsn(position)}, and no pending transaction ends ${'lsn' in goal ? `by ${formatLsn(goal.lsn)}` : 'after that'}.`;
    const tables = listSome(unique(applied.flatMap((each) => each.tables.map(({ table }) => table))), 10);
    const isCut = 'lsn' in goal && more && last === transactions.at(-1);
    return `It applies ${isCut ? 'more than ' : ''}${count(applied.length, 'transaction')}, from LSN ${formatLsn(position)} to ${formatLsn(isCut ? goal.lsn : last.endLsn)}, to ${tables}${isCut ? ' and maybe other tables' : ''}.`;
  });
}
