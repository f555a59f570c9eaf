import { formatLsn, type Lsn } from '../core/lsn';
import type { LinkAddress } from '../engine/connection/endpoint';
import type { PendingTransaction } from '../engine/stepping/backlog';
import { describeStop } from '../engine/stepping/step';
import { Stepper, type Stop } from '../engine/stepping/stepper';
import { annotations, summariseTables } from '../engine/stepping/summary';
import { findCause } from '../engine/stuck/blocker';
import { Breakpoints } from './breakpoints';

export interface Halt {
  reason: string;
  /** For the Debug Console. */
  message: string;
  /** Shown at the line. */
  text?: string;
}

/** Lines before the first transaction's. */
const HEADING_LINES = 2;
const LOOK_AHEAD = 5000;

/** A paused subscription as a program: its source is the backlog, one transaction on each line. */
export class CatchUpSession {
  readonly breakpoints = new Breakpoints();
  private running?: AbortController;

  private constructor(readonly stepper: Stepper) {}

  static async attach(link: LinkAddress): Promise<CatchUpSession> {
    return new CatchUpSession(await Stepper.attach(link, (stepper) => stepper.upcoming(1)));
  }

  get index(): number {
    return this.stepper.backlog.indexAfter(this.stepper.position);
  }

  get next(): PendingTransaction | undefined {
    return this.stepper.backlog.transactions[this.index];
  }

  get line(): number {
    return this.index + HEADING_LINES + 1;
  }

  atLine(line: number): PendingTransaction | undefined {
    return this.stepper.backlog.transactions[line - HEADING_LINES - 1];
  }

  /** It only ever grows at the end, so lines stay where they are. */
  source(): string {
    const { backlog } = this.stepper;
    const notes = annotations(backlog);
    // What it changes comes first, since the debugger's views leave the text little room.
    const lines = backlog.transactions.map((transaction) => {
      const { tables, endLsn, xid, commitTime } = transaction;
      const facts = `ends at ${formatLsn(endLsn)}, xid ${xid}, committed ${new Date(commitTime).toISOString()}`;
      return [summariseTables(tables), ...(notes.get(transaction) ?? []), facts].join('  -- ');
    });
    return [
      '-- The marked one is the next to be applied.',
      '-- Applied ones cannot be undone.',
      ...lines,
      '-- End of what has been read',
    ].join('\n');
  }

  async lookAhead(): Promise<void> {
    if (this.stepper.backlog.transactions.length - this.index < LOOK_AHEAD / 10)
      await this.stepper.upcoming(LOOK_AHEAD);
  }

  interrupt(): void {
    this.running?.abort();
  }

  step(progress: (message: string) => void): Promise<Halt> {
    return this.run({ reason: 'step' }, (signal) => this.stepper.step(1, { signal, progress }));
  }

  runTo(lsn: Lsn, progress: (message: string) => void): Promise<Halt> {
    return this.run({ reason: 'goto' }, (signal) => this.stepper.runUpTo(lsn, { signal, progress }));
  }

  /** Applies nothing, and finds out where the subscription stands. */
  async stay(why: string): Promise<Halt> {
    const { position } = await this.stepper.runTo(this.stepper.position);
    await this.stepper.upcoming(1);
    return { reason: 'entry', message: `${why}; it is paused at ${formatLsn(position)}.` };
  }

  /** Runs to the next breakpoint, or to the end of the backlog as it is now. */
  continue(progress: (message: string) => void): Promise<Halt> {
    const { stepper, breakpoints } = this;
    const planned: Omit<Halt, 'message'> = { reason: 'end of the backlog' };
    return this.run(planned, async (signal) => {
      const { backlog } = stepper;
      // The breakpoint that we stand on has had its turn.
      const start = this.next ? this.index + 1 : this.index;
      const firstHit = (): { index: number; reason: string; text?: string } | undefined => {
        for (const hit of breakpoints.hits(backlog, start)) return hit;
        return undefined;
      };
      if (!firstHit())
        await backlog.extend(
          stepper.sessions,
          await stepper.publisherLsn(),
          () => signal.aborted || firstHit() !== undefined,
        );
      const hit = firstHit();
      Object.assign(planned, hit && { reason: hit.reason, text: hit.text });
      return stepper.runTo(backlog.transactions[hit?.index ?? -1]?.commitLsn ?? backlog.scannedTo, {
        signal,
        progress,
      });
    });
  }

  private async run(planned: Omit<Halt, 'message'>, move: (signal: AbortSignal) => Promise<Stop>): Promise<Halt> {
    this.running = new AbortController();
    const stop = await move(this.running.signal);
    await this.stepper.upcoming(1);
    const message = describeStop(stop);
    if (stop.reason === 'reached') return { ...planned, message };
    if (stop.reason === 'overshot') return { reason: 'exception', message, text: message };
    if (stop.reason === 'interrupted' || !this.breakpoints.filters.has('error')) return { reason: 'pause', message };
    const { sessions, view } = this.stepper;
    const cause = this.next && (await findCause(sessions, view, this.next).catch(() => undefined));
    const text = cause
      ? `Apply failed on ${cause.table}. ${cause.message}`
      : "Apply failed; the subscriber's log has the error.";
    return { reason: 'exception', message: `${message} ${text}`, text };
  }
}
