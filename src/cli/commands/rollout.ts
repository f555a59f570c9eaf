import { existsSync } from 'node:fs';
import { required } from '../../core/error';
import { describeEndpoint } from '../../engine/connection/endpoint';
import { readMigrationFiles } from '../../engine/migrations/files';
import { describeStageRun, renderRollout, rollingOut, type RolloutPlan } from '../../engine/workflows/rollout/run';
import { change } from '../change';
import { type CliCommand, collect, conninfoOf, linkOf, planJson } from '../command';
import { ignoredOf, type IgnoreOptions, ignoreOptions, renameOption } from '../options';

const toJson = ({ stages, notes }: RolloutPlan): Record<string, unknown> => ({
  notes,
  stages: stages.map(({ title, when, parts }) => ({
    title,
    when,
    parts: parts.map(({ endpoint, plan }) => ({ database: describeEndpoint(endpoint), plan: planJson(plan) })),
  })),
});

export const rollout: CliCommand<
  IgnoreOptions & { wanted: string; also?: string[]; rename?: string[]; drop?: boolean }
> = {
  name: 'rollout',
  summary:
    'write the stages that bring a wanted schema to a publisher and its subscribers; with --yes, run the next one',
  changes: true,
  configure: (command) =>
    renameOption(ignoreOptions(command))
      .requiredOption(
        '--wanted <conn|path>',
        'a database that has the wanted schema, or a SQL file or folder that makes it',
      )
      .option('--also <conn>', 'a further publisher or subscriber; may be repeated', collect)
      .option('--drop', 'let the stage destroy what the wanted schema no longer has'),
  async run(options, task) {
    const { publisher, subscriber } = linkOf(options);
    const endpoint = (option: string, text: string): typeof publisher => ({
      conninfo: required(conninfoOf(option, text), option),
    });
    const ignored = ignoredOf(options);
    const isPath = existsSync(options.wanted) || /^[^=:]*\.sql$/i.test(options.wanted);
    const request = {
      wanted: isPath ? await readMigrationFiles([options.wanted]) : endpoint('wanted', options.wanted),
      members: [publisher, subscriber, ...(options.also ?? []).map((text) => endpoint('also', text))].map((each) => ({
        endpoint: each,
        ignored,
      })),
      renames: options.rename,
      drop: options.drop,
    };
    return change(rollingOut(request), options, task, {
      shown: (plan) => ({ text: { script: renderRollout(plan) }, json: toJson(plan) }),
      done: ({ plan }) => ({ text: [describeStageRun(plan)], json: toJson({ ...plan, stages: plan.stages.slice(1) }) }),
    });
  },
};
