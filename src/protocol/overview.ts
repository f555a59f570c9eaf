import * as v from 'valibot';

// The page sends only ids, and the host decides what they stand for.

export type Tone = 'good' | 'warning' | 'error' | 'unknown';

/** A database, or a consumer or publisher that is not among the connections. */
export interface Place {
  id: string;
  name: string;
  state: string;
  tone: Tone;
  isInView: boolean;
}

/** A subscription, or another consumer's slot. */
export interface Arrow {
  id: string;
  from: string;
  to: string;
  name: string;
  state: string;
  /** In bytes and seconds. */
  lag?: string;
  tone: Tone;
  /** Nothing shows that these are its two ends. */
  isUnproven: boolean;
}

export interface Action {
  id: string;
  label: string;
}

export interface Detail {
  id: string;
  title: string;
  facts: [name: string, value: string][];
  findings: { severity: string; title: string; message: string; actions: Action[] }[];
  actions: Action[];
  copy?: { share: number; text: string };
  /** Seconds since 1970, lag in bytes, and retained WAL. */
  chart?: [number[], number[], (number | null)[]];
}

export interface Picture {
  summary: string;
  places: Place[];
  arrows: Arrow[];
  detail?: Detail;
}

export const FromMap = v.variant('type', [
  v.object({ type: v.literal('select'), id: v.optional(v.string()) }),
  v.object({ type: v.literal('act'), id: v.string() }),
]);
export type FromMap = v.InferOutput<typeof FromMap>;
