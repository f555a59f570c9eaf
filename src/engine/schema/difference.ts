import { Side } from '../../core/error';
import type { KindName } from './model';

/** Worst first. */
export const VERDICTS = {
  'stops-apply': 'stops apply now',
  'stops-on-some-rows': 'stops apply on some rows',
  'silently-changes-data': 'silently changes data',
  'rejects-writes': "rejects the publisher's own writes",
  harmless: 'harmless',
} as const;

export type Verdict = keyof typeof VERDICTS;

export interface Judgement {
  verdict: Verdict;
  /** One sentence. */
  reason: string;
  /** Only UPDATE and DELETE meet it. */
  sparesInserts?: boolean;
}

export function severity(verdict: Verdict): number {
  return -Object.keys(VERDICTS).indexOf(verdict);
}

export interface Difference extends Judgement {
  /** The object's key. It is stable, so it can be stored to ignore the difference. */
  id: string;
  kind: KindName;
  name: string;
  relation?: string;
  /** As the subscriber stands. */
  change: 'missing' | 'extra' | 'changed';
  /** What mending it would destroy. */
  loses?: string;
  /** Why the subscriber cannot have the publisher's form. */
  unsupported?: string;
  /** For a missing column: columns of its type that only the subscriber has. */
  possiblyRenamedFrom?: string[];
}

/** A replica identity that the model finds to work, on both sides. */
export interface IdentityAdvice {
  /** As it follows REPLICA IDENTITY. */
  identity: string;
  /** The subscriber's come first, since it must be ready for what the publisher then sends. */
  statements: Record<Side, string[]>;
}

/** A fault that is no difference: the two sides agree, and replication breaks all the same. */
export interface Risk extends Judgement {
  relation: string;
  /** The table, or its partition, that has no replica identity. */
  unidentified?: string;
  advice?: IdentityAdvice;
}

/** The objects that mending would drop, or whose values it would cut. */
export function destructible(differences: readonly Difference[]): string[] {
  return differences
    .filter(({ change, loses }) => change === 'extra' || loses)
    .map(({ kind, name }) => `${kind} ${name}`);
}
