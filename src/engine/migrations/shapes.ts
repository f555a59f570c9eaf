// What code has done to tables, as far as apply depends on it.

/** By table: its columns, the transactions that last changed them, and its file. */
export type Shapes = Partial<Record<string, [columns: string, stamps: string, file: string]>>;

/** Gives `Shapes` as JSON. */
export const SHAPES = `SELECT coalesce(pg_catalog.json_object_agg(name, shape), '{}') FROM (
  SELECT pg_catalog.format('%I.%I', nspname, relname) AS name, pg_catalog.json_build_array(
      pg_catalog.string_agg(pg_catalog.format('%I %s %s', attname, typname,
        ARRAY(SELECT enumlabel FROM pg_catalog.pg_enum WHERE enumtypid IN (t.oid, t.typelem, t.typbasetype) ORDER BY enumsortorder)), ', ' ORDER BY attnum),
      pg_catalog.string_agg(a.xmin::pg_catalog.text, ' ' ORDER BY attnum), relfilenode) AS shape
  FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
    JOIN pg_catalog.pg_attribute a ON attrelid = c.oid AND attnum > 0 JOIN pg_catalog.pg_type t ON t.oid = atttypid
  WHERE relkind IN ('r', 'p') AND relpersistence = 'p' AND c.oid >= 16384 GROUP BY 1, relfilenode) shapes`;

export function fateOf(
  table: string,
  { before, after }: Record<'before' | 'after', Shapes>,
): 'kept' | 'changed' | 'dropped' {
  const [was, is] = [before[table], after[table]];
  if (!was || !is) return was ? 'dropped' : 'kept';
  // A TRUNCATE changes only the file, and NOT NULL only a column; a conversion to the same type changes both.
  return was[0] !== is[0] || (was[1] !== is[1] && was[2] !== is[2]) ? 'changed' : 'kept';
}
