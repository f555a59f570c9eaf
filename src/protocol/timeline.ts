import * as v from 'valibot';

// LSNs travel as text. The page sends only ids and the names of commands, never SQL.

export interface Positions {
  type: 'positions';
  title: string;
  state: string;
  /** Set when the figures are not current, and says why. */
  stale?: string;
  restartLsn?: string;
  confirmedFlushLsn?: string;
  appliedLsn?: string;
  publisherLsn?: string;
  lagBytes?: number;
  /** Bytes per second. */
  rate?: number;
  timeLeft?: number;
  retainedBytes?: number;
  safeWalSize?: number;
  problems: { severity: string; text: string }[];
  /** [time, lag in bytes] */
  history: [number, number][];
  breakpoints: string[];
  /** The ends of the transactions that are known to have been skipped. */
  skipped: string[];
}

export interface Mark {
  index: number;
  kind: 'schema' | 'blocker';
  text: string;
}

/** One array for each field, since there may be hundreds of thousands. */
export interface Transactions {
  type: 'transactions';
  base: string;
  /** Bytes from `base` to each transaction's end. */
  ends: number[];
  xids: number[];
  sizes: number[];
  /** Indexes into `summaries`. */
  kinds: number[];
  summaries: { text: string; tables: string[] }[];
  marks: Mark[];
  /** `reading`: more are on their way. `cut`: there are more than are shown. */
  extent: 'reading' | 'complete' | 'cut';
}

export type ToPage =
  Positions | Transactions | { type: 'detail'; endLsn: string; lines: string[] } | { type: 'failure'; message: string };

const Lsn = v.pipe(v.string(), v.regex(/^[0-9A-F]{1,8}\/[0-9A-F]{1,8}$/));

export const FromPage = v.variant('type', [
  v.object({ type: v.literal('ready') }),
  v.object({ type: v.literal('reload') }),
  v.object({ type: v.literal('detail'), endLsn: Lsn }),
  v.object({ type: v.literal('runTo'), endLsn: Lsn }),
  v.object({
    type: v.literal('command'),
    command: v.picklist(['step', 'pause', 'resume', 'debugCatchUp', 'whyStuck']),
  }),
]);

export type FromPage = v.InferOutput<typeof FromPage>;
