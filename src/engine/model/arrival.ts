import type { Judgement } from '../schema/difference';
import type { Schema } from '../schema/model';
import { isUnlogged } from '../schema/tables';
import { leavesOf } from './route';

/**
 * A stop is certain only where a change reaches the fault. The worker opens the table and matches its columns before it
 * asks whether the table is subscribed (apply_handle_insert in worker.c), and all else comes after that.
 */
export function hedged(
  judgement: Judgement,
  { publisher, unsubscribed, name }: { publisher: Schema; unsubscribed?: ReadonlySet<string>; name: string },
  failsOnOpening: boolean,
): Judgement {
  if (judgement.verdict !== 'stops-apply') return judgement;
  const leaves = leavesOf(publisher, name);
  const remark =
    leaves.length && leaves.every((leaf) => isUnlogged(publisher, leaf))
      ? 'Its rows are unlogged on the publisher, so for now only a copy meets that.'
      : !failsOnOpening && unsubscribed?.has(name) && 'That begins once the table is subscribed.';
  return remark ? { ...judgement, verdict: 'stops-on-some-rows', reason: `${judgement.reason} ${remark}` } : judgement;
}
