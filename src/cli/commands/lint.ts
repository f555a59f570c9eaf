import { InvalidArgumentError, Option } from 'commander';
import { version } from '../../../package.json';
import { LensError } from '../../core/error';
import { count } from '../../core/units';
import { isProblem } from '../../engine/diagnose/finding';
import { readSql } from '../../engine/migrations/files';
import { lintAsGitHub, lintAsSarif, lintAsText, lintFindingJson } from '../../engine/migrations/formats';
import { lintFiles } from '../../engine/migrations/lint';
import { readLintStart } from '../../engine/workflows/lintStart';
import { type CliCommand, endpointsOf, requireSide, sidesOf } from '../command';
import { migrationFilesOf } from '../migrationFiles';

const FORMATS = ['text', 'json', 'github', 'sarif'];

function formatOf(text: string): string {
  const format = text.trim().toLowerCase();
  if (!FORMATS.includes(format)) throw new InvalidArgumentError(`Choose from ${FORMATS.join(', ')}.`);
  return format;
}

export const lint: CliCommand<{ schema?: string; format?: string }> = {
  name: 'lint',
  summary: 'say what migration files would do to replication; it runs them on an embedded server only',
  several: 'at once',
  configure: (command) =>
    command
      .argument('[path...]', 'files or folders; without any, or with -, SQL on standard input')
      .option('--schema <file>', 'start from this dump of the schema')
      .addOption(new Option('--format <format>', 'how to print the findings').choices(FORMATS).argParser(formatOf)),
  async run(options, task, paths) {
    const { publisher } = sidesOf(options);
    const subscribers = endpointsOf('subscriber', options.subscriber);
    if (publisher && options.schema !== undefined)
      throw new LensError('input', 'Start from either --schema or --publisher, not both.');
    if (subscribers.length) requireSide(options, 'publisher');
    const given = await migrationFilesOf(paths);
    const { applied = [], ...start } = publisher
      ? await readLintStart({ publisher, subscribers, subscription: options.subscription }, given, task)
      : {
          dump:
            options.schema === undefined ? undefined : { path: options.schema, text: await readSql(options.schema) },
        };
    const files = given.filter((file) => !applied.includes(file));
    if (applied.length)
      task.progress?.(`Left out ${count(applied.length, 'file')} that the publisher's history lists as run.`);
    const { findings, notes } = await lintFiles(files, start, task);
    for (const note of notes) task.progress?.(note);
    const script =
      options.format === 'github'
        ? lintAsGitHub(findings)
        : options.format === 'sarif'
          ? lintAsSarif(findings, version)
          : undefined;
    return {
      problems: findings.some(isProblem),
      text: script === undefined ? lintAsText(findings, files.length) : { script },
      json: { files: files.map(({ path }) => path), notes, findings: findings.map(lintFindingJson) },
    };
  },
};
