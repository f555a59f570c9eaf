import { setFlagsFromString } from 'node:v8';
import { Command, CommanderError } from 'commander';
import { version } from '../../package.json';
import { LensError, messageOf } from '../core/error';
import { formatLsn } from '../core/lsn';
import { oneLine } from '../core/units';
import type { CliCommand, CommonOptions, Outcome } from './command';
import { catchUp } from './commands/catchUp';
import { check } from './commands/check';
import { cutover } from './commands/cutover';
import { ddl } from './commands/ddl';
import { diff } from './commands/diff';
import { drop } from './commands/drop';
import { guard } from './commands/guard';
import { markers } from './commands/markers';
import { pause, resume } from './commands/pause';
import { pending } from './commands/pending';
import { repair } from './commands/repair';
import { resync } from './commands/resync';
import { rollout } from './commands/rollout';
import { sequences } from './commands/sequences';
import { setup } from './commands/setup';
import { skip } from './commands/skip';
import { status } from './commands/status';
import { step } from './commands/step';
import { verify } from './commands/verify';
import { why } from './commands/why';

const COMMANDS: CliCommand[] = [
  status,
  check,
  diff,
  ddl,
  pending,
  step,
  pause,
  resume,
  catchUp,
  why,
  skip,
  markers,
  verify,
  repair,
  resync,
  sequences,
  setup,
  rollout,
  cutover,
  drop,
  guard,
];
const JSON_VERSION = 1;

function printJson(body: Record<string, unknown>): void {
  const lsnAsText = (_key: string, value: unknown): unknown => (typeof value === 'bigint' ? formatLsn(value) : value);
  process.stdout.write(`${JSON.stringify({ version: JSON_VERSION, ...body }, lsnAsText, 2)}\n`);
}

function print({ text }: Outcome): void {
  // A script for psql must arrive as it is; only a terminal needs protecting from the names in it.
  const lines = Array.isArray(text) ? text : process.stdout.isTTY ? text.script.trimEnd().split('\n') : undefined;
  process.stdout.write(lines?.map((line) => `${oneLine(line)}\n`).join('') ?? (text as { script: string }).script);
}

async function execute(command: CliCommand, options: CommonOptions, args: string[]): Promise<void> {
  const cancellation = new AbortController();
  // The first signal stops cleanly; a second one kills.
  for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => cancellation.abort());
  let latest = '';
  const progress = (message: string): void => {
    if (message !== latest) process.stderr.write(`${oneLine((latest = message))}\n`);
  };
  const outcome = await command.run(options, { signal: cancellation.signal, progress }, args);
  if (options.json) printJson({ command: command.name, ...outcome.json });
  else print(outcome);
  process.exitCode = outcome.problems ? 1 : 0;
}

function fail(error: unknown): void {
  if (error instanceof CommanderError && !error.exitCode) return;
  process.exitCode = 2;
  if (error instanceof CommanderError && error.code === 'commander.help') return;
  // An unknown option or a stray argument may be part of a connection string.
  const message = messageOf(error)
    .replace(/^error: /, '')
    .replace(/\n/g, error instanceof CommanderError ? ' ' : '\n')
    .replace(/(password\s*=\s*|:\/\/[^:/@\s]*:)[^\s@']+/gi, '$1***');
  process.stderr.write(`replica-lens: ${oneLine(message)}\n`);
  const code = error instanceof LensError ? error.code : error instanceof CommanderError ? 'input' : 'internal';
  if (process.argv.includes('--json')) printJson({ error: { code, message } });
}

const program = new Command('replica-lens')
  .description(
    'Inspect and mend PostgreSQL logical replication.\nExit 0: done, nothing wrong. 1: differences or problems found. 2: could not do it.',
  )
  .version(version)
  .exitOverride()
  .configureOutput({ outputError: () => undefined });

for (const command of COMMANDS) {
  const parser = program
    .command(command.name)
    .description(command.summary)
    .option('--publisher <conn>', 'a URI or keyword=value string, as for psql')
    .option('--subscriber <conn>', 'likewise')
    .option('--subscription <name>', 'needed only where there are several')
    .option('--json', 'print the result as JSON');
  if (command.changes) parser.option('--yes', 'run the plan; without this it is only printed');
  command.configure?.(parser);
  parser.action(() => execute(command, parser.opts(), parser.args));
}

// Most of what a command allocates lives until it ends, so collecting in small steps only wastes time.
setFlagsFromString('--semi-space-growth-factor=16');
// A reader such as head may close the pipe early.
process.stdout.on('error', () => undefined);
program.parseAsync().catch(fail);
