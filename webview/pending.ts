import { groupBy } from '../src/core/collections';
import { formatLsn, parseLsn } from '../src/core/lsn';
import { count, formatNumber } from '../src/core/units';
import type { Mark, Transactions } from '../src/protocol/timeline';

/** The pending transactions as the page sees them: filtered, with where the subscriber stands. */
export class Pending {
  private readonly base: bigint;
  readonly marks: Map<number, Mark[]>;
  /** The indexes that pass the filter. */
  shown: number[] = [];
  /** Bytes from the base to the subscriber. */
  applied = 0;
  breakpoints = new Set<number>();
  skipped = new Set<number>();
  private readonly readAt = new Date().toLocaleTimeString();

  constructor(readonly data: Transactions) {
    this.base = parseLsn(data.base);
    this.marks = groupBy(data.marks, ({ index }) => index);
  }

  offsetOf(lsn: string): number {
    return Number(parseLsn(lsn) - this.base);
  }

  endLsn(index: number): string {
    return formatLsn(this.base + BigInt(this.data.ends[index] ?? 0));
  }

  isApplied(index: number): boolean {
    return (this.data.ends[index] ?? 0) <= this.applied;
  }

  /** Of one that the subscriber has passed. No server says whether someone has skipped a transaction that blocked apply. */
  fateOf(index: number): string {
    if (this.skipped.has(this.data.ends[index] ?? 0)) return 'skipped';
    return this.marks.get(index)?.some(({ kind }) => kind === 'blocker') ? 'applied or skipped' : 'applied';
  }

  summarise(): string {
    const { ends, extent } = this.data;
    if (!ends.length) return `none at ${this.readAt}`;
    const read = `${extent === 'complete' ? '' : 'the first '}${count(ends.length, 'transaction')}`;
    if (extent === 'reading') return `${read}, reading more…`;
    if (this.shown.length < ends.length) return `${count(this.shown.length, 'match', 'matches')} in ${read}`;
    const done = ends.findLastIndex((end) => end <= this.applied) + 1;
    return `${done ? `${formatNumber(ends.length - done)} left of ` : ''}${read} at ${this.readAt}`;
  }

  /** By table or operation, by an xid, or by the start of an end LSN. */
  filter(input: string): void {
    const text = input.trim().toLowerCase();
    const { summaries, kinds, xids } = this.data;
    const matching = summaries.map((summary) => summary.text.toLowerCase().includes(text));
    const xid = /^\d+$/.test(text) ? Number(text) : undefined;
    const passes = (index: number): boolean =>
      xid !== undefined
        ? xids[index] === xid
        : text.includes('/')
          ? this.endLsn(index).toLowerCase().startsWith(text)
          : (matching[kinds[index] ?? 0] ?? false);
    this.shown = [...xids.keys()].filter(passes);
  }
}
