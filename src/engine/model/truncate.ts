import { closure, groupBy } from '../../core/collections';
import { qualify } from '../../core/names';
import type { ReceivedTable } from '../catalog/publications';
import type { Sessions } from '../connection/sessions';

// Apply minds no foreign key, but for one case: it cannot truncate a table without those that refer to it
// (heap_truncate_check_FKs in heap.c).

export interface Reference {
  constraint: string;
  table: string;
  referenced: string;
  /** Each of the two with its partitions, and the tables that it is a partition of. */
  tableFamily: string[];
  referencedFamily: string[];
}

/** pg_partition_tree would wait for locks. */
const familyOf = (oid: string): string => `ARRAY(WITH RECURSIVE
  up(id) AS (SELECT ${oid} UNION SELECT inhparent FROM up JOIN pg_inherits ON inhrelid = id JOIN pg_class c ON c.oid = id AND relispartition),
  down(id) AS (SELECT ${oid} UNION SELECT inhrelid FROM down JOIN pg_inherits ON inhparent = id JOIN pg_class c ON c.oid = inhrelid AND relispartition)
  SELECT id::regclass::text FROM (TABLE up UNION TABLE down) family)`;

const REFERENCES = `SELECT quote_ident(conname) AS constraint, conrelid::regclass::text AS table, confrelid::regclass::text AS referenced,
    ${familyOf('conrelid')} AS "tableFamily", ${familyOf('confrelid')} AS "referencedFamily"
  FROM pg_constraint WHERE contype = 'f' AND conparentid = 0 AND conrelid <> confrelid ORDER BY 2, 1`;

/** A key does no harm where the publisher must truncate its table too, and sends that. */
export async function truncateObstacles(sessions: Sessions, tables: readonly ReceivedTable[]): Promise<Reference[]> {
  const truncated = new Set(tables.filter(({ operations }) => operations.includes('truncate')).map(qualify));
  const isTruncated = (family: readonly string[]): boolean => family.some((name) => truncated.has(name));
  const own = (await sessions.subscriber.read<Reference>(REFERENCES)).filter(({ referencedFamily }) =>
    isTruncated(referencedFamily),
  );
  const referrers = groupBy(
    own.length ? await sessions.publisher.read<Reference>(REFERENCES) : [],
    ({ referenced }) => referenced,
  );
  const above = (name: string): string[] => referrers.get(name)?.map(({ table }) => table) ?? [];
  return own.filter(({ table, referenced, tableFamily }) => {
    const goesAlong = above(referenced).includes(table) || closure([referenced], above).has(table);
    return !goesAlong || !isTruncated(tableFamily);
  });
}
