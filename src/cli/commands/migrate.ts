import { Option } from 'commander';
import { LensError } from '../../core/error';
import { lintFindingJson } from '../../engine/migrations/formats';
import type { MigrateRequest } from '../../engine/workflows/migrate/request';
import { migrating } from '../../engine/workflows/migrate/run';
import { change } from '../change';
import { endpointsOf, type CliCommand, type Outcome, requireSide } from '../command';
import { migrationFilesOf } from '../migrationFiles';

export const migrate: CliCommand<{
  drop?: boolean;
  overwrite?: boolean;
  around?: string;
  before?: boolean;
  after?: boolean;
}> = {
  name: 'migrate',
  summary: 'run migration files on a publisher and all its subscribers, so that apply never fails',
  changes: true,
  several: 'at once',
  configure: (command) =>
    command
      .argument('[path...]', 'files or folders; without any, or with -, SQL on standard input')
      .option('--drop', 'let it drop the tables and columns that the files drop')
      .option('--overwrite', 'with --drop, let it copy a table again over rows that only a subscriber has')
      .addOption(
        new Option('--around <command>', 'have this shell command run the files on the publisher').conflicts([
          'before',
          'after',
        ]),
      )
      .addOption(
        new Option('--before', 'only prepare the subscribers, for a tool that runs the files next').conflicts('after'),
      )
      .option('--after', 'finish the subscribers once that tool has run'),
  async run(options, task, paths) {
    const { around, before, after, drop, overwrite } = options;
    if (around?.trim() === '') throw new LensError('input', '--around needs the command that runs the files.');
    requireSide(options, 'subscriber');
    const request: MigrateRequest = {
      publisher: requireSide(options, 'publisher'),
      subscribers: endpointsOf('subscriber', options.subscriber),
      // The second half goes by what the first has put on record.
      files: after ? [] : await migrationFilesOf(paths),
      drop,
      overwrite,
      tool:
        around === undefined
          ? before || after
            ? { half: before ? 'before' : 'after' }
            : undefined
          : { command: around },
    };
    const problems: string[] = [];
    let isRecovery = false;
    const go = (): Promise<Outcome> =>
      change(migrating(request), options, task, {
        shown: (plan) => ({ json: { findings: plan.findings.map(lintFindingJson) } }),
        done: ({ plan, result }) => {
          isRecovery = plan.isRecovery;
          problems.push(...result.problems);
          return {
            problems: problems.length > 0,
            text: [...plan.notes, plan.done ?? '', ...problems],
            json: { problems },
          };
        },
      });
    const outcome = await go();
    return isRecovery && !after ? go() : outcome;
  },
};
