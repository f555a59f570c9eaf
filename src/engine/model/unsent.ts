import { QualifiedName, qualify } from '../../core/names';
import { publicationsOf, receivedTables } from '../catalog/publications';
import { Publication } from '../catalog/snapshot';
import { Session } from '../connection/session';
import { relationKey } from '../schema/model';
import { LinkView } from '../topology/link';

/** A table whose changes never arrive, though a publication seems to cover it. */
export interface Unsent {
  table: string;
  cause: 'unlogged' | 'foreign' | 'child';
  /** The table that shows its rows too. */
  partOf?: string;
  isPartition: boolean;
  /** As far as the statistics tell, which takes no lock. */
  hasRows: boolean;
}

interface Row extends QualifiedName, Pick<Unsent, 'cause' | 'isPartition' | 'hasRows'> {
  oid: number;
  /** Nearest first. */
  ancestors: (QualifiedName & { oid: number })[];
}

const CANDIDATES = `
  SELECT c.oid, nspname AS schema, relname AS name, relispartition AS "isPartition",
    CASE WHEN relkind = 'f' THEN 'foreign' WHEN relpersistence = 'u' THEN 'unlogged' ELSE 'child' END AS cause,
    relpages > 0 OR pg_stat_get_tuples_inserted(c.oid) > 0 AS "hasRows",
    (WITH RECURSIVE up(id, depth) AS (SELECT c.oid, 0 UNION ALL SELECT inhparent, depth + 1 FROM up JOIN pg_inherits ON inhrelid = id)
      SELECT coalesce(json_agg(json_build_object('oid', id::int8, 'schema', s.nspname, 'name', p.relname) ORDER BY depth), '[]')
      FROM up JOIN pg_class p ON p.oid = id JOIN pg_namespace s ON s.oid = p.relnamespace WHERE depth > 0) AS ancestors
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  WHERE relkind IN ('r', 'f') AND relpersistence <> 't'
    AND (relpersistence = 'u' OR (relkind = 'f' OR NOT relispartition) AND c.oid IN (SELECT inhrelid FROM pg_inherits))
  ORDER BY nspname, relname`;

/** A publication takes an inheritance parent's children only as they are at that moment, and decoding sees only what is logged. */
export async function readUnsent(publisher: Session, publications: readonly Publication[]): Promise<Unsent[]> {
  const received = new Set(receivedTables(publications).map(({ oid }) => oid));
  const isInSchema = ({ schema }: QualifiedName): boolean =>
    publications.some(({ allTables, schemas }) => allTables || schemas.includes(schema));
  return (await publisher.read<Row>(CANDIDATES)).flatMap((row) => {
    const { oid, cause, isPartition, hasRows, ancestors } = row;
    const parent = ancestors.find(
      (each) => received.has(each.oid) || (isPartition && (received.has(oid) || isInSchema(each))),
    );
    const isLeftOut = cause === 'child' ? parent && !received.has(oid) : (parent ?? isInSchema(row));
    return isLeftOut ? { table: qualify(row), cause, partOf: parent && qualify(parent), isPartition, hasRows } : [];
  });
}

export function describeUnsent({ table, cause, partOf }: Unsent): string {
  const [fact, advice] = {
    unlogged: ['is unlogged', `run ALTER TABLE ${table} SET LOGGED on the publisher, then resync it`],
    foreign: ['is a foreign table', 'replicate it from the server that holds its rows'],
    child: [
      'is in none of the publications',
      `add it with ALTER PUBLICATION ... ADD TABLE ${table}, then run a set-up`,
    ],
  }[cause];
  return `${table} ${fact}, so its changes are never sent${partOf ? `, and ${partOf} shows other rows on the subscriber` : ''}; ${advice}.`;
}

/** For one subscription. A table that is ignored in diffs is meant to be left out. */
export async function unsentTo(
  session: Session,
  view: LinkView,
  ignored: readonly { id: string }[] = [],
): Promise<Unsent[]> {
  const all = await readUnsent(session, publicationsOf(view));
  return all.filter(({ table }) => !ignored.some(({ id }) => id === relationKey(table)));
}
