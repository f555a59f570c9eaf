import { qualify, type QualifiedName, quoteLiteral } from '../../core/names';
import type { Session } from '../connection/session';

export interface LocalColumn {
  name: string;
  type: string;
  notNull: boolean;
  generated: boolean;
  virtual: boolean;
  /** It has a default or is an identity. */
  filled: boolean;
  /** Filling it calls a function or a sequence. */
  filledByCall: boolean;
}

/** One side's table, as replication finds it. */
export interface LocalTable {
  oid: number;
  name: string;
  /** For FROM and UPDATE: apply does not descend to children by INHERITS. */
  only: string;
  owner: string;
  partitioned: boolean;
  /** The tables that it is a partition of. */
  ancestors: number[];
  estimatedRows: number;
  columns: LocalColumn[];
  /** The replica identity's columns, or else the primary key's. */
  key: string[] | null;
  /** A trigger or rule fires during apply. */
  reactsToApply: boolean;
  /** A trigger, foreign key or rule fires in an ordinary session. */
  reactsToWrites: boolean;
}

const reacts = (
  modes: string,
): string => `(EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgenabled IN (${modes}))
  OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND ev_enabled IN (${modes})))`;

/** Takes no lock on the table. */
export async function readLocalTable(session: Session, table: QualifiedName): Promise<LocalTable | undefined> {
  const [row] = await session.query<Omit<LocalTable, 'name' | 'only'>>(`
    SELECT c.oid, pg_get_userbyid(relowner) AS owner, relkind = 'p' AS partitioned,
      to_json(ARRAY(SELECT relid::oid::int8 FROM pg_partition_ancestors(c.oid) WHERE relid <> c.oid)) AS ancestors,
      CASE WHEN relkind = 'p' THEN (SELECT coalesce(sum(greatest(reltuples, 0)), 0) FROM pg_class leaf
        WHERE relispartition AND relkind = 'r' AND c.oid IN (SELECT pg_partition_ancestors(leaf.oid)))
      ELSE greatest(reltuples, 0) END::float8 AS "estimatedRows",
      ${reacts("'A', 'R'")} AS "reactsToApply", ${reacts("'A', 'O'")} AS "reactsToWrites",
      (SELECT coalesce(json_agg(json_build_object(
         'name', attname, 'type', format_type(atttypid, atttypmod), 'notNull', attnotnull, 'generated', attgenerated <> '', 'virtual', attgenerated = 'v',
         'filled', atthasdef OR attidentity <> '', 'filledByCall', attidentity <> '' OR coalesce(adbin::text ~ 'FUNCEXPR', false)
       ) ORDER BY attnum), '[]')
       FROM pg_attribute LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
       WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS columns,
      (SELECT ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1]) ORDER BY attnum)
       FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indimmediate AND (indisreplident OR indisprimary)
       ORDER BY indisreplident DESC LIMIT 1) AS key
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE nspname = ${quoteLiteral(table.schema)} AND relname = ${quoteLiteral(table.name)} AND relkind IN ('r', 'p')`);
  const name = qualify(table);
  return row && { ...row, name, only: row.partitioned ? name : `ONLY ${name}` };
}

/** The columns of a shape that the table cannot take. The worker fails on these even where it would ignore the row. */
export function unwritableColumns(local: LocalTable, columns: readonly { name: string }[]): string[] {
  return columns
    .map(({ name }) => name)
    .filter((name) => !local.columns.some((own) => own.name === name && !own.generated));
}
