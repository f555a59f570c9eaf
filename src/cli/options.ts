import { readFileSync } from 'node:fs';
import type { Command } from 'commander';
import { LensError, messageOf } from '../core/error';
import { parseMaxLag, parseMaxRetained, type Policy, POLICY_FILE, readPolicy } from '../engine/diagnose/policy';
import type { DiffRequest, Ignored } from '../engine/schema/diff';
import { parseMargin } from '../engine/sequences/plan';
import type { Predicates } from '../engine/verify/tablePair';
import { collect, type CommonOptions } from './command';

/** Options that several commands share. */

export interface IgnoreOptions {
  ignore?: string[];
  ignoreFile?: string;
}

export function ignoreOptions(command: Command): Command {
  return command
    .option('--ignore <id>', 'leave out a difference, by the id that diff prints; may be repeated', collect)
    .option('--ignore-file <path>', 'a file of such ids, one on each line');
}

export function ignoredOf({ ignore = [], ignoreFile }: IgnoreOptions): Ignored[] {
  let text = '';
  try {
    if (ignoreFile !== undefined) text = new TextDecoder().decode(readFileSync(ignoreFile));
  } catch (error) {
    throw new LensError('input', `--ignore-file cannot be read (${messageOf(error)}); check its path.`);
  }
  return [...ignore, ...text.split('\n')]
    .map((line) => line.trim())
    .filter((id) => id && !id.startsWith('#'))
    .map((id) => ({ id }));
}

export interface PolicyOptions {
  config?: string;
  maxLag?: string[];
  maxRetained?: string;
}

export function configOption(command: Command): Command {
  return command.option(
    '--config <path>',
    `the file of thresholds and acknowledged findings; by default ${POLICY_FILE}`,
  );
}

export function policyOptions(command: Command): Command {
  return configOption(command)
    .option(
      '--max-lag <time or size>',
      'warn of a slot that is further behind, such as 5min or 100MB; may be given for both',
      collect,
    )
    .option('--max-retained <size>', 'warn of a slot that keeps more WAL; by default three times max_wal_size');
}

/** A flag goes before the file. */
export function policyOf({ config, maxLag = [], maxRetained }: PolicyOptions): Policy {
  const given = [...maxLag.map(parseMaxLag), maxRetained === undefined ? {} : parseMaxRetained(maxRetained)];
  return Object.assign(readPolicy(config ?? POLICY_FILE, { mayBeAbsent: config === undefined }), ...given) as Policy;
}

export interface ScopeOptions extends IgnoreOptions {
  publication?: string;
  all?: boolean;
  table?: string;
  privileges?: boolean;
}

export function scopeOptions(command: Command): Command {
  return ignoreOptions(command)
    .option('--publication <name>', "compare a publication's tables, not what the subscription receives")
    .option('--all', 'compare the whole database')
    .option('--table <name>', 'compare one published table')
    .option('--privileges', 'compare owners and grants too');
}

export function diffRequestOf(options: ScopeOptions & CommonOptions): DiffRequest {
  const { all, publication, subscription, table, privileges } = options;
  return { all, publication, subscription, table, privileges, ignored: ignoredOf(options) };
}

export function renameOption(command: Command): Command {
  return command.option('--rename <table.old=new>', 'confirm that a column was renamed; may be repeated', collect);
}

export function marginOption(command: Command): Command {
  return command.option('--margin <n>', "move sequences this many values beyond the publisher's", parseMargin);
}

export function whereOption(command: Command): Command {
  return command.option(
    '--where <predicate>',
    "where several subscriptions feed a table, which rows are this one's: CONDITION for the named tables, or TABLE: CONDITION; may be repeated",
    collect,
  );
}

export function predicatesOf(where: string[] = [], tables: string[]): Predicates {
  return Object.fromEntries(
    where.flatMap((text) => {
      const [, table, predicate = ''] = /^\s*((?:"[^"]*"|[\p{L}\p{N}_.$])+)\s*:(?!:)(.*)$/su.exec(text) ?? [];
      if (table === undefined && !tables.length)
        throw new LensError('input', 'Say which table --where is for; name the table, or write TABLE: CONDITION.');
      return table === undefined ? tables.map((name) => [name, text]) : [[table, predicate]];
    }),
  );
}
