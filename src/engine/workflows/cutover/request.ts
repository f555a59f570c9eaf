import { LensError } from '../../../core/error';
import type { Conninfo } from '../../connection/conninfo';
import type { Ignored } from '../../schema/diff';
import type { SyncRequest } from '../../sequences/plan';
import type { Predicates } from '../../verify/tablePair';
import type { Hooks } from './hooks';

export interface CutoverRequest {
  /** Keep writers off the old primary, instead of waiting for them to stop. It brings the rest too. */
  blockWrites?: boolean;
  /** Past this the writes go back to the old primary. */
  maxOutageSeconds?: number;
  /** For a whole database, also bring what replication does not. */
  bringRest?: boolean;
  /** Count it as a whole database, though some tables are neither published nor on the subscriber. */
  all?: boolean;
  /** Give the old primary's other logical slots, and its publications, to the new one too. */
  moveSlots?: boolean;
  hooks?: Hooks;
  /** Drop the subscription, and not only disable it. */
  drop?: boolean;
  /** Subscribe the old publisher to the new one. That drops the subscription, which would send each change round again. */
  reverse?: boolean;
  /** For the way back: the subscriber's address as the publisher reaches it. */
  source?: Conninfo;
  /** Keep checking for so long while only the writes, the lag or an open transaction are in the way. */
  waitSeconds?: number;
  /** How long the publisher must be seen without a write. */
  quietSeconds?: number;
  ignored?: readonly Ignored[];
  predicates?: Predicates;
  margin?: bigint;
}

export const MAX_OUTAGE_SECONDS = 10;
const LONGEST_OUTAGE_SECONDS = 86_400;

export const outageLimit = ({ maxOutageSeconds = MAX_OUTAGE_SECONDS }: CutoverRequest): number =>
  1000 * maxOutageSeconds;

export function parseOutage(text: string): number {
  const seconds = Number(/^\s*(\d*\.?\d+)\s*s?\s*$/i.exec(text)?.[1]);
  if (seconds > 0 && seconds <= LONGEST_OUTAGE_SECONDS) return seconds;
  throw new LensError(
    'input',
    `The longest outage is a number of seconds above 0 and up to ${LONGEST_OUTAGE_SECONDS}, such as 2 or 0.5.`,
  );
}

/** With the application moving over, a sequence matters whether or not a table uses it. */
export const finalSync = ({ margin }: CutoverRequest, unpublished = false): SyncRequest => ({
  margin,
  all: true,
  unpublished,
  cycling: true,
  final: true,
});
