import { previewRepair, runRepair, summariseMended } from '../../engine/verify/repair';
import { describeVerification } from '../../engine/verify/report';
import { isEqual, requireSomeVerified } from '../../engine/verify/verify';
import { type CliCommand, dryRun, linkOf, ran } from '../command';
import { predicatesOf, whereOption } from '../options';

export const repair: CliCommand<{ where?: string[] }> = {
  name: 'repair',
  summary: 'mend the rows that differ',
  changes: true,
  configure: (command) =>
    whereOption(command.argument('[tables...]', 'all that the subscription receives, if none is named')),
  async run(options, task, names) {
    const link = linkOf(options);
    const preview = await previewRepair(link, { tables: names, predicates: predicatesOf(options.where, names) }, task);
    const { plan } = preview;
    requireSomeVerified(preview.verification);
    if (!options.yes)
      return dryRun(plan, task, {
        problems: !preview.verification.every(isEqual),
        json: { tables: preview.verification },
      });
    const { mended, verification: tables } = await runRepair(link, preview, task);
    return ran(plan, [...mended.map(summariseMended), ...tables.flatMap(describeVerification)], {
      problems: !tables.every(isEqual),
      json: { mended, tables },
    });
  },
};
