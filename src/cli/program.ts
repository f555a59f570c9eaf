import { Command, CommanderError } from 'commander';
import { version } from '../../package.json';
import { LensError, messageOf, type Side } from '../core/error';
import { formatLsn } from '../core/lsn';
import { oneLine } from '../core/text';
import type { RunTask } from '../engine/plan/run';
import { announcement, flagFor } from './change';
import { type CliCommand, collect, type CommonOptions, type Outcome } from './command';
import { acknowledge } from './commands/acknowledge';
import { catchUp } from './commands/catchUp';
import { check } from './commands/check';
import { cutover } from './commands/cutover';
import { ddl } from './commands/ddl';
import { diff } from './commands/diff';
import { drop } from './commands/drop';
import { failover, repoint } from './commands/failover';
import { guard } from './commands/guard';
import { lint } from './commands/lint';
import { metrics } from './commands/metrics';
import { migrate } from './commands/migrate';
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
import { undo } from './commands/undo';
import { verify } from './commands/verify';
import { why } from './commands/why';
import { forEachSubscriber } from './subscribers';

const COMMANDS: CliCommand[] = [
  status,
  check,
  acknowledge,
  metrics,
  diff,
  ddl,
  pending,
  undo,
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
  lint,
  migrate,
  cutover,
  failover,
  repoint,
  drop,
  guard,
];
const JSON_VERSION = 1;

export interface Terminal extends Pick<RunTask, 'onStep'> {
  out: (text: string) => void;
  err: (text: string) => void;
  isTty: boolean;
  /** Aborts when the user interrupts. */
  signal?: AbortSignal;
}

function json(body: Record<string, unknown>): string {
  const lsnAsText = (_key: string, value: unknown): unknown => (typeof value === 'bigint' ? formatLsn(value) : value);
  return `${JSON.stringify({ version: JSON_VERSION, ...body }, lsnAsText, 2)}\n`;
}

function plain({ text }: Outcome, isTty: boolean): string {
  // A script for psql must arrive as it is; only a terminal needs protecting from the names in it.
  if (!Array.isArray(text) && !isTty) return text.script;
  const lines = Array.isArray(text) ? text : text.script.trimEnd().split('\n');
  return lines.map((line) => `${oneLine(line)}\n`).join('');
}

async function runCommand(command: CliCommand, parser: Command, terminal: Terminal): Promise<number> {
  const options = parser.opts<CommonOptions>();
  let latest = '';
  const progress = (message: string): void => {
    if (message !== latest) terminal.err(`${oneLine((latest = message))}\n`);
  };
  const run = (given: CommonOptions): Promise<Outcome> =>
    command.run(
      given,
      {
        signal: terminal.signal,
        onStep: terminal.onStep,
        progress,
        announce: (plan) => announcement(plan).forEach(progress),
      },
      parser.args,
    );
  const repeats = (side: Side): boolean => (options[side]?.length ?? 0) > 1 && command.several !== 'databases';
  if (repeats('subscriber') && !command.several)
    throw new LensError('input', `${command.name} works on one subscriber at a time; give --subscriber once.`);
  if (repeats('publisher')) progress('Of several --publisher, only the last is used.');
  const outcome = await (repeats('subscriber') && command.several === 'subscribers'
    ? forEachSubscriber(options, run)
    : run(options));
  terminal.out(
    options.json || options.format === 'json'
      ? json({ command: command.name, ...outcome.json })
      : plain(outcome, terminal.isTty),
  );
  return outcome.problems ? 1 : 0;
}

function fail(error: unknown, args: string[], terminal: Terminal): number {
  if (error instanceof CommanderError && !error.exitCode) return 0;
  if (error instanceof CommanderError && error.code === 'commander.help') return 2;
  // An unknown option or a stray argument may be part of a connection string.
  const message = [messageOf(error), ...flagFor(error instanceof LensError ? error.lacks : undefined)]
    .join(' ')
    .replace(/^error: /, '')
    .replace(/\n/g, error instanceof CommanderError ? ' ' : '\n')
    .replace(/(password\s*=\s*)[^\s']+|(:\/\/[^:/@\s]*:)(?:\S+(?=@)|[^\s']+)/gi, '$1$2***');
  terminal.err(`replica-lens: ${oneLine(message)}\n`);
  const code = error instanceof LensError ? error.code : error instanceof CommanderError ? 'input' : 'internal';
  if (/(^| )--(json|format[ =]json)( |$)/i.test(args.join(' '))) terminal.out(json({ error: { code, message } }));
  return 2;
}

/** Runs one command line, and gives its exit code. */
export async function runProgram(args: string[], terminal: Terminal): Promise<number> {
  let exitCode = 0;
  const program = new Command('replica-lens')
    .description(
      'Inspect and repair PostgreSQL logical replication.\nExit 0: done, nothing wrong. 1: differences or problems found. 2: could not do it.',
    )
    .version(version)
    .exitOverride()
    .configureOutput({ writeOut: terminal.out, writeErr: terminal.err, outputError: () => undefined });
  for (const command of COMMANDS) {
    const parser = program
      .command(command.name)
      .description(command.summary)
      .option('--publisher <conn>', 'a URI or keyword=value string, as for psql', collect)
      .option('--subscriber <conn>', command.several ? 'likewise; may be repeated' : 'likewise', collect)
      .option('--subscription <name>', 'needed only where there are several')
      .option('--json', 'print the result as JSON');
    if (command.several === 'databases')
      parser.option('--db <conn>', 'a database whose role is to be found; may be repeated', collect);
    if (command.changes) parser.option('--yes', 'run the plan; without this it is only printed');
    command.configure?.(parser);
    parser.action(async () => {
      exitCode = await runCommand(command, parser, terminal);
    });
  }
  return program.parseAsync(args, { from: 'user' }).then(
    () => exitCode,
    (error) => fail(error, args, terminal),
  );
}
