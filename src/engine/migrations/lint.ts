import type { Task } from '../../core/task';
import { count } from '../../core/units';
import { loadParser } from '../schema/parser';
import type { Baseline } from './baseline';
import type { Audience } from './effect';
import { findingsOf, type Surroundings } from './fileRules';
import type { MigrationFile } from './files';
import type { LintFinding } from './finding';
import { Rehearsal } from './rehearsal';
import { Scratch } from './scratch';

/** What the files start from: real databases, a dump, or else nothing. */
export interface Start extends Surroundings {
  baseline?: Baseline;
  dump?: MigrationFile;
  audience?: Audience;
}

/** Without a server to say otherwise, both are of the newest release that has no restriction on generated columns. */
const ASSUMED_VERSION = 17;

/** Sets the embedded server up for a rehearsal. `notes` say what it could not take over. */
export async function beginRehearsal(
  scratch: Scratch,
  { baseline, dump, audience }: Start,
): Promise<{ rehearsal: Rehearsal; notes: string[] }> {
  const parse = await loadParser();
  await scratch.startFrom(baseline);
  const version =
    baseline?.version ??
    (Number(/^-- Dumped from database version (\d+)/m.exec(dump?.text ?? '')?.[1]) || ASSUMED_VERSION);
  scratch.version = version;
  const assumed = { version, binary: false };
  const skipped = dump ? await new Rehearsal(scratch, parse, assumed).skim(dump) : [];
  const failed = skipped.filter(({ failure, obstacle, isCommand }) => !isCommand && (failure ?? obstacle));
  const notes = failed
    .slice(0, 1)
    .map(
      ({ line, failure, obstacle }) =>
        `${count(failed.length, 'statement')} of ${dump?.path} could not be run, the first on line ${line}: ${failure?.message ?? obstacle}.`,
    );
  for (const { sql } of failed) scratch.gaps.add(sql);
  if (!dump && scratch.gaps.size)
    notes.push(
      `The embedded server lacks an extension or collation, and so ${count(scratch.gaps.size, 'object')} of the publisher's.`,
    );
  const { publications } = await scratch.read();
  const subscribed = publications.length ? publications.map(({ name }) => name) : undefined;
  return { rehearsal: new Rehearsal(scratch, parse, audience ?? { ...assumed, subscribed }), notes };
}

export interface LintResult {
  findings: LintFinding[];
  notes: string[];
}

export async function lintFiles(files: readonly MigrationFile[], start: Start, task: Task = {}): Promise<LintResult> {
  const scratch = await Scratch.open(task.signal);
  try {
    const { rehearsal, notes } = await beginRehearsal(scratch, start);
    const findings: LintFinding[] = [];
    for (const file of files) findings.push(...findingsOf(await rehearsal.rehearse(file), start));
    return { findings, notes };
  } finally {
    scratch.close();
  }
}
