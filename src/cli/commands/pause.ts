import type { Subscription } from '../../engine/catalog/snapshot';
import type { Plan } from '../../engine/plan/plan';
import { runPlan } from '../../engine/plan/run';
import { planPause, planResume } from '../../engine/subscription/control';
import { readSubscription } from '../../engine/topology/readOnce';
import { type CliCommand, dryRun, ran, requireSide } from '../command';
function control(
  name: string,
  summary: string,
  makePlan: (subscription: Subscription) => Plan,
  done: string,
): CliCommand {
  return {
    name,
    summary,
    changes: true,
    async run(options, task) {
      const subscriber = requireSide(options, 'subscriber');
      const { subscription } = await readSubscription(subscriber, options.subscription, task);
      const plan = makePlan(subscription);
      if (!options.yes) return dryRun(plan, task);
      await runPlan(plan, { subscriber }, task);
      return ran(plan, [`${done} subscription ${subscription.name}.`]);
    },
  };
}

export const pause = control('pause', 'stop applying at the next commit', planPause, 'Paused');
export const resume = control('resume', 'apply again, and restore what stepping changed', planResume, 'Resumed');
