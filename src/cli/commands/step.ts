import { Option } from 'commander';
import { LensError } from '../../core/error';
import { parseLsn } from '../../core/lsn';
import { describeStop, planStep, runStep } from '../../engine/stepping/step';
import { readLinkView } from '../../engine/topology/readOnce';
import { type CliCommand, dryRun, linkOf, positiveInteger, ran } from '../command';

export const step: CliCommand<{ count?: number; to?: string }> = {
  name: 'step',
  summary: 'pause, apply the next transactions, and stay paused',
  changes: true,
  configure: (command) =>
    command
      .addOption(new Option('--count <n>', 'how many (default 1)').argParser(positiveInteger).conflicts('to'))
      .option('--to <lsn>', 'all that end at or before this LSN'),
  async run(options, task) {
    const link = linkOf(options);
    const goal = options.to === undefined ? { count: options.count ?? 1 } : { lsn: parseLsn(options.to) };
    if (!options.yes) return dryRun(planStep(await readLinkView(link, task), goal), task);
    const { plan, ...stop } = await runStep(link, goal, task);
    if (stop.reason === 'interrupted') throw new LensError('cancelled', describeStop(stop));
    const advice = stop.reason === 'failed' ? ['Run "replica-lens why" for the cause.'] : [];
    return ran(plan, [describeStop(stop), ...advice], { problems: stop.reason !== 'reached', json: { ...stop } });
  },
};
