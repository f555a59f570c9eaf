import { Option } from 'commander';
import { LensError } from '../../core/error';
import { parseLsn } from '../../core/lsn';
import { describeStop, stepping } from '../../engine/stepping/step';
import { change } from '../change';
import { type CliCommand, linkOf, positiveInteger } from '../command';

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
    return change(stepping(link, goal), options, task, {
      done({ result: stop }) {
        if (stop.reason === 'interrupted') throw new LensError('cancelled', describeStop(stop));
        const advice = stop.reason === 'failed' ? ['Run "replica-lens why" for the cause.'] : [];
        return { text: [describeStop(stop), ...advice], problems: stop.reason !== 'reached', json: { ...stop } };
      },
    });
  },
};
