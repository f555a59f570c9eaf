import type { Session } from '../connection/session';

export interface ReferencingKey {
  table: string;
  constraint: string;
  /** Without NOT VALID. */
  definition: string;
  valid: boolean;
  comment: string | null;
  onPartitioned: boolean;
  owned: boolean;
}

const withRelatives = (oids: readonly number[]): string => `SELECT r FROM unnest('{${oids.join(',')}}'::oid[]) t,
  LATERAL (SELECT t UNION SELECT relid FROM pg_partition_tree(t) UNION SELECT relid FROM pg_partition_ancestors(t)) relatives(r)`;

/** The foreign keys that would refuse a TRUNCATE of `truncated`, or cascade from a DELETE on `deleted`. */
export function readReferencingKeys(
  subscriber: Session,
  truncated: readonly number[],
  deleted: readonly number[],
): Promise<ReferencingKey[]> {
  return subscriber.read<ReferencingKey>(`
    SELECT conrelid::regclass::text AS table, conname AS constraint, convalidated AS valid, obj_description(k.oid, 'pg_constraint') AS comment,
           regexp_replace(pg_get_constraintdef(k.oid), ' NOT VALID$', '') AS definition,
           relkind = 'p' AS "onPartitioned", pg_has_role(relowner, 'USAGE') AS owned
    FROM pg_constraint k JOIN pg_class c ON c.oid = conrelid
    WHERE contype = 'f' AND conparentid = 0 AND (confrelid IN (${withRelatives(deleted)})
      OR confrelid IN (${withRelatives(truncated)}) AND conrelid <> ALL ('{${truncated.join(',')}}'::oid[]))
    ORDER BY 1, 2`);
}
