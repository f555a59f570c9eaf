import { catchingUp, describeCatchUp } from '../../engine/workflows/catchUp/run';
import { change } from '../change';
import { type CliCommand, linkOf } from '../command';
import { ignoredOf, type IgnoreOptions, ignoreOptions, renameOption } from '../options';

export const catchUp: CliCommand<IgnoreOptions & { drop?: boolean; rename?: string[] }> = {
  name: 'catch-up',
  summary: 'run through the backlog, making each schema change at its own point, then resume',
  changes: true,
  configure: (command) =>
    renameOption(ignoreOptions(command)).option(
      '--drop',
      'drop what the publisher dropped; otherwise a column is only relaxed',
    ),
  run(options, task) {
    const request = { drop: options.drop, renames: options.rename, ignored: ignoredOf(options) };
    return change(catchingUp(linkOf(options), request), options, task, {
      done: ({ plan, result }) => ({
        text: [describeCatchUp({ plan, result }), ...plan.notes],
        problems: result.needResync.length > 0,
        json: { needResync: result.needResync },
      }),
    });
  },
};
