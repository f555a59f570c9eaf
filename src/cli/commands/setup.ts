import { Option } from 'commander';
import { LensError } from '../../core/error';
import { runPlan } from '../../engine/plan/run';
import { slotsLeft } from '../../engine/subscription/drop';
import { readLinkView } from '../../engine/topology/readOnce';
import { planAbandon } from '../../engine/workflows/setup/plan';
import { describeSetup, previewSetup, runSetup, setupProblems } from '../../engine/workflows/setup/run';
import { type CliCommand, collect, conninfoOf, dryRun, linkOf, ran } from '../command';
import { ignoredOf, type IgnoreOptions, ignoreOptions } from '../options';
interface Options extends IgnoreOptions {
  publication?: string;
  source?: string;
  table?: string[];
  allTables?: boolean;
  all?: boolean;
  privileges?: boolean;
  drop?: boolean;
  abandon?: boolean;
}

export const setup: CliCommand<Options> = {
  name: 'setup',
  summary: 'take an empty subscriber to a verified replica, or add newly published tables; run again, it goes on',
  changes: true,
  configure: (command) =>
    ignoreOptions(command)
      .option('--publication <name>', 'the publication to subscribe to')
      .option('--source <conn>', "the publisher's address as the subscriber reaches it; by default --publisher")
      .option('--table <name>', 'create the publication, with this table; may be repeated', collect)
      .addOption(new Option('--all-tables', 'create the publication, for all tables').conflicts('table'))
      .option('--all', 'bring the whole schema, not only what the published tables need')
      .option('--privileges', 'bring owners and grants too')
      .option('--drop', 'drop what the publisher drops meanwhile; with --abandon, empty the tables')
      .option('--abandon', 'give an unfinished set-up up, and drop its subscription and slot'),
  async run(options, task) {
    const link = linkOf(options);
    if (options.abandon) {
      const plan = planAbandon(await readLinkView(link, task), options.drop ?? false);
      if (!options.yes) return dryRun(plan, task);
      await runPlan(plan, link, task);
      return ran(plan, ['The set-up is abandoned.', ...plan.notes, ...slotsLeft(plan)]);
    }
    const { subscription, publication, all, privileges, drop } = options;
    if (subscription === undefined) throw new LensError('input', 'The subscription needs a name; give --subscription.');
    const request = {
      ...{ subscription, publication, all, privileges, drop },
      tables: options.allTables ? ('all' as const) : options.table,
      source: conninfoOf('source', options.source),
      ignored: ignoredOf(options),
    };
    if (!options.yes) return dryRun(await previewSetup(link, request, task), task);
    // --yes asks for the publisher's schema, as it is when the set-up ends.
    const consent = (_plan: unknown, statements: string[]): Promise<void> =>
      Promise.resolve(task.progress?.(`The publisher's schema changed, so this is run too: ${statements.join('; ')}`));
    const result = await runSetup(link, request, { consent }, task);
    const problems = setupProblems(result);
    return ran(result.plan, [describeSetup(result)], {
      problems: problems.length > 0,
      json: { tables: result.verification, problems },
    });
  },
};
