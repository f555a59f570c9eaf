import { describeCatchUp, previewCatchUp, runCatchUp } from '../../engine/workflows/catchUp/run';
import { type CliCommand, dryRun, linkOf, ran } from '../command';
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
  async run(options, task) {
    const link = linkOf(options);
    const request = { drop: options.drop, renames: options.rename, ignored: ignoredOf(options) };
    if (!options.yes) return dryRun(await previewCatchUp(link, request, task), task);
    const result = await runCatchUp(link, request, undefined, task);
    const { plan, needResync } = result;
    return ran(plan, [describeCatchUp(result), ...plan.notes], {
      problems: needResync.length > 0,
      json: { needResync },
    });
  },
};
