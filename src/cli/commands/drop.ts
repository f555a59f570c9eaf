import { runPlan } from '../../engine/plan/run';
import { planDrop, slotsLeft } from '../../engine/subscription/drop';
import { readSubscription } from '../../engine/topology/readOnce';
import { previewDrop } from '../../engine/workflows/cutover/drop';
import { type CliCommand, dryRun, linkOf, ran, requireSide, sidesOf } from '../command';
export const drop: CliCommand<{ publisherGone?: boolean }> = {
  name: 'drop',
  summary: 'drop a subscription and its slot, or one whose publisher is gone',
  changes: true,
  configure: (command) =>
    command.option('--publisher-gone', 'do not ask the publisher, and name the slot that stays there'),
  async run(options, task) {
    const plan = options.publisherGone
      ? planDrop(await readSubscription(requireSide(options, 'subscriber'), options.subscription, task))
      : await previewDrop(linkOf(options), task);
    if (!options.yes) return dryRun(plan, task);
    await runPlan(plan, sidesOf(options), task);

    return ran(plan, [`Dropped subscription ${plan.subscription}.`, ...slotsLeft(plan)]);
  },
};
