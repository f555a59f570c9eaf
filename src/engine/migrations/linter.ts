import { isDeepStrictEqual } from 'node:util';
import { findingsOf } from './fileRules';
import type { MigrationFile } from './files';
import type { LintFinding } from './finding';
import { beginRehearsal, type Start } from './lint';
import { Rehearsal } from './rehearsal';
import { Scratch } from './scratch';
/** One file, with all that comes before it. */
export interface LintJob {
  start: Start;
  earlier: readonly MigrationFile[];
  file: MigrationFile;
}

const IDLE_MINUTES = 5;

/**
 * Lints one file over and over, as it is edited. The embedded server starts on demand and ends when idle. After each go
 * it is put back to where the file begins, so that the next one need not wait for the history.
 */
export class Linter {
  private scratch?: Scratch;
  private ready?: Pick<LintJob, 'start' | 'earlier'> & { rehearsal: Rehearsal };
  private queue: Promise<unknown> = Promise.resolve();
  private idle?: NodeJS.Timeout;
  private readonly ending = new AbortController();

  /** `next` is asked when its turn has come, so that it can give the newest text, or nothing. */
  lint(next: () => Promise<LintJob | undefined>): Promise<LintFinding[] | undefined> {
    let job: LintJob | undefined;
    const result = this.queue.then(async () => {
      job = await next();
      if (!job) return undefined;
      clearTimeout(this.idle);
      const rehearsal = await this.prepare(job);
      this.ready = undefined;
      const findings = findingsOf(await rehearsal.rehearse(job.file), job.start);
      if (rehearsal.isOver) this.stop();
      return findings;
    });
    this.queue = result
      .then(() => job && this.prepare(job))
      .catch(() => this.stop())
      .then(() => {
        if (job) this.idle = setTimeout(() => this.stop(), 60_000 * IDLE_MINUTES).unref();
      });
    return result;
  }

  private async prepare({ start, earlier }: LintJob): Promise<Rehearsal> {
    const { ready } = this;
    if (
      ready &&
      ready.start.baseline === start.baseline &&
      isDeepStrictEqual([ready.start.dump, ready.earlier], [start.dump, earlier])
    )
      return ready.rehearsal;
    this.scratch ??= await Scratch.open(this.ending.signal);
    const { rehearsal } = await beginRehearsal(this.scratch, start);
    for (const file of earlier) await rehearsal.skim(file);
    this.ready = { start, earlier, rehearsal };
    return rehearsal;
  }

  private stop(): void {
    this.scratch?.close();
    this.scratch = this.ready = undefined;
  }

  dispose(): void {
    clearTimeout(this.idle);
    this.ending.abort();
    this.stop();
  }
}
