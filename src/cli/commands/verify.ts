import { LensError } from '../../core/error';
import { describeVerification } from '../../engine/verify/report';
import { type TableVerification, verify as verifyTables } from '../../engine/verify/verify';
import { type CliCommand, linkOf } from '../command';
import { predicatesOf, whereOption } from '../options';

/** With no table compared at all, the command could not do its job. */
export function requireSomeVerified(tables: TableVerification[]): void {
  if (tables.length && tables.every(({ state }) => state === 'not verified'))
    throw new LensError('refused', tables[0]?.note ?? '');
}

export const verify: CliCommand<{ where?: string[] }> = {
  name: 'verify',
  summary: 'compare rows while writes go on',
  configure: (command) =>
    whereOption(command.argument('[tables...]', 'all that the subscription receives, if none is named')),
  async run(options, task, names) {
    const tables = await verifyTables(
      linkOf(options),
      { tables: names, predicates: predicatesOf(options.where, names) },
      task,
    );
    requireSomeVerified(tables);
    return {
      problems: tables.some(({ state }) => state !== 'equal'),
      text: tables.flatMap(describeVerification),
      json: { tables },
    };
  },
};
