import { Option } from 'commander';
import { LensError } from '../../core/error';
import type { ResyncRequest } from '../../engine/resync/plan';
import { describeResync, resyncing } from '../../engine/resync/run';
import { change } from '../change';
import { type CliCommand, linkOf } from '../command';
import { predicatesOf, whereOption } from '../options';

export const resync: CliCommand<Pick<ResyncRequest, 'all' | 'method'> & { where?: string[] }> = {
  name: 'resync',
  summary: 'copy tables again and wait until they are ready; run again, it finishes an interrupted resync',
  changes: true,
  configure: (command) =>
    whereOption(command.argument('[tables...]'))
      .option('--all', 'every table that the subscription receives')
      .addOption(new Option('--method <method>', 'chosen to fit, if not given').choices(['swap', 'fenced'])),
  async run(options, task, tables) {
    if (options.all && tables.length) throw new LensError('input', 'Name tables or give --all, not both.');
    const link = linkOf(options);
    const request = {
      tables,
      all: options.all,
      method: options.method,
      predicates: predicatesOf(options.where, tables),
    };
    return change(resyncing(link, request), options, task, {
      done: ({ plan, result }) => ({
        text: [describeResync({ plan, result })],
        problems: result.warnings.length > 0,
        json: { method: plan.method, tables: plan.tables, warnings: result.warnings },
      }),
    });
  },
};
