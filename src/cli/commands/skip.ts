import { runPlan } from '../../engine/plan/run';
import { hazardsOf } from '../../engine/plan/plan';
import { previewSkip } from '../../engine/stepping/waysOut';
import { type CliCommand, dryRun, linkOf, ran } from '../command';

export const skip: CliCommand = {
  name: 'skip',
  summary: 'discard the transaction that blocks apply, all of it',
  changes: true,
  async run(options, task) {
    const link = linkOf(options);
    const plan = await previewSkip(link, task);
    if (!options.yes) return dryRun(plan, task);
    await runPlan(plan, link, task);
    const advice = hazardsOf(plan).filter(({ kind }) => kind === 'needs-resync');
    return ran(plan, ['Skipped.', ...plan.notes, ...advice.map(({ message }) => message)]);
  },
};
