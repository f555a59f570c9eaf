import * as v from 'valibot';
import { claimKey, CLAIMS } from './claims';

// A write block keeps writers off a database that is being moved. Its state is a sequence, and its record that sequence's
// comment, so any role finds both from any machine. workflows/cutover/block.ts makes them.

export const BLOCK_PREFIX = 'block_';

/** Of a row of pg_trigger. A block lets apply and our own operations through, so to them it is not there. */
export const IS_NO_BLOCK = `NOT starts_with(tgname, 'zz_replica_lens_${BLOCK_PREFIX}')`;

const Record = v.object({
  version: v.literal(1),
  subscription: v.string(),
  /** The new primary, as the machine that ran the cutover reaches it. */
  to: v.string(),
  /** Its system identifier and database. */
  successor: v.string(),
  /** The switch has been made. */
  moved: v.boolean(),
});
export type BlockRecord = v.InferOutput<typeof Record>;

export interface WriteBlock extends Omit<BlockRecord, 'version'> {
  name: string;
  /** Milliseconds; absent while writes still pass. */
  blockedFor?: number;
  /** A cutover is working on it. */
  claimed: boolean;
}

/** The sequence holds 0, or the time at which the writes were blocked. */
export const NOW_MS = '(1000 * extract(epoch FROM pg_catalog.clock_timestamp()))::int8';

export const WRITE_BLOCKS = `SELECT relname AS name, obj_description(c.oid, 'pg_class') AS record, (${CLAIMS}) AS claims,
    CASE WHEN has_sequence_privilege(c.oid, 'SELECT') AND c.oid NOT IN (SELECT relation FROM pg_locks WHERE locktype = 'relation' AND mode = 'AccessExclusiveLock')
      THEN (${NOW_MS} - nullif(pg_sequence_last_value(c.oid), 0))::float8 END AS "blockedFor"
  FROM pg_class c WHERE relname BETWEEN '${BLOCK_PREFIX}0' AND '${BLOCK_PREFIX}g' AND relkind = 'S'
    AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = 'replica_lens') ORDER BY 1`;

export function toWriteBlocks(rows: unknown[]): WriteBlock[] {
  type Row = { name: string; record: string | null; claims: number[]; blockedFor: number | null };
  return (rows as Row[]).map(({ name, record, claims, blockedFor }) => {
    const parsed = v.safeParse(v.pipe(v.string(), v.parseJson(), Record), record);
    // One whose comment was lost still blocks, so it must still be shown and lifted.
    const { subscription, to, successor, moved } = parsed.success
      ? parsed.output
      : { subscription: name, to: 'another database', successor: '', moved: false };
    return {
      name,
      subscription,
      to,
      successor,
      moved,
      blockedFor: blockedFor ?? undefined,
      claimed: claims.includes(claimKey(subscription)),
    };
  });
}
