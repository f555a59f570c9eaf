import { Option } from 'commander';
import { LensError } from '../../core/error';

import type { ResyncRequest } from '../../engine/resync/plan';
import { describeResync, previewResync, runResync } from '../../engine/resync/run';
import { type CliCommand, dryRun, linkOf, ran } from '../command';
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
    if (!options.yes) return dryRun(await previewResync(link, request, task), task);
    const { plan, warnings } = await runResync(link, request, undefined, task);

    return ran(plan, [describeResync({ plan, warnings })], {
      problems: warnings.length > 0,
      json: { method: plan.method, tables: plan.tables, warnings },
    });
  },
};
