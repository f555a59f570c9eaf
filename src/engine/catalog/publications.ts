import { append, compareText, groupBy, unique } from '../../core/collections';
import { required } from '../../core/error';
import { qualify } from '../../core/names';
import { THIS_DATABASE } from './fragments';
import {
  type Publication,
  type PublishedOperation,
  type PublishedTable,
  slotOf,
  type Snapshot,
  type Subscription,
} from './snapshot';

// pg_publication_tables waits behind table locks from version 15 on, so membership is worked out from the catalogs.

const FIRST_USER_OID = 16384;

export interface PublicationRow
  extends Omit<Publication, 'tables' | 'operations'>, Record<PublishedOperation, boolean> {
  oid: number;
}

export interface MemberRow {
  publication: number;
  relation: number;
  excluded: boolean;
  columns: string[] | null;
  filtered: boolean;
  rowFilter: string | null;
}

export interface TableRow {
  oid: number;
  schema: string;
  name: string;
  partitioned: boolean;
  permanent: boolean;
  parent: number | null;
  isLateAttached?: boolean;
  estimatedRows?: number;
}

/** Gives `TableRow`s. */
export const TABLES = `SELECT c.oid, nspname AS schema, relname AS name, relkind = 'p' AS partitioned, relpersistence = 'p' AS permanent,
    CASE WHEN relispartition THEN (SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid) END AS parent, reltuples AS "estimatedRows"
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p') AND c.oid >= ${FIRST_USER_OID}`;

/** A frozen row keeps its xmin, whose age turns negative after 2^31 transactions. */
const AGE = '(age(xmin)::int8 & 4294967295)';

/** ATTACH rewrites the row of each column. PARTITION OF writes them in an earlier command than the row of pg_inherits. */
const IS_LATE_ATTACHED = `parent IS NOT NULL AND CASE
    WHEN (SELECT ${AGE} FROM pg_inherits WHERE inhrelid = t.oid)
      < least((SELECT min(${AGE}) FROM pg_publication), (SELECT min(${AGE}) FROM pg_publication_rel))
    THEN NOT EXISTS (SELECT FROM pg_attribute a JOIN pg_inherits i ON inhrelid = attrelid WHERE attrelid = t.oid
      AND attnum > 0 AND NOT attisdropped AND a.xmin = i.xmin AND a.cmin::text::int8 < i.cmin::text::int8) END`;

/** On these, a walsender does not notice ATTACH or DETACH PARTITION. */
export const overlooksAttach = (version: number): boolean => version === 13 || version === 14;

export function publicationQueries(version: number): string[] {
  const filters =
    version >= 15
      ? `(SELECT array_agg(attname::text ORDER BY attnum) FROM pg_attribute
          WHERE prattrs IS NOT NULL AND attrelid = prrelid AND attnum = ANY (prattrs)) AS columns,
         prqual IS NOT NULL AS filtered,
         CASE WHEN prqual IS NOT NULL AND prrelid NOT IN (
           SELECT relation FROM pg_locks WHERE locktype = 'relation' AND mode = 'AccessExclusiveLock' AND pid IS DISTINCT FROM pg_backend_pid()
           AND database = ${THIS_DATABASE})
         THEN pg_get_expr(prqual, prrelid) END AS "rowFilter"`
      : 'NULL AS columns, false AS filtered, NULL AS "rowFilter"';
  const schemas =
    version >= 15
      ? `ARRAY(SELECT nspname::text FROM pg_publication_namespace JOIN pg_namespace n ON n.oid = pnnspid
               WHERE pnpubid = p.oid ORDER BY 1)`
      : "'{}'::text[]";
  return [
    `SELECT oid, pubname AS name, puballtables AS "allTables", pubinsert AS insert, pubupdate AS update,
            pubdelete AS delete, pubtruncate AS truncate, ${schemas} AS schemas,
            ${version >= 13 ? 'pubviaroot' : 'false'} AS "viaPartitionRoot",
            ${version >= 18 ? "pubgencols = 's'" : 'false'} AS "publishesGenerated",
       ${version >= 19 ? 'puballsequences' : 'false'} AS "allSequences", age(p.xmin) AS age,
       pg_has_role(pubowner, 'USAGE') AS "isOwned"
     FROM pg_publication p ORDER BY pubname`,
    `SELECT prpubid AS publication, prrelid AS relation, ${version >= 19 ? 'prexcept' : 'false'} AS excluded, ${filters}
     FROM pg_publication_rel`,
    `SELECT *${overlooksAttach(version) ? `, ${IS_LATE_ATTACHED} AS "isLateAttached"` : ''}
     FROM (${TABLES} AND EXISTS (SELECT FROM pg_publication)) t`,
  ];
}

function ancestorsOf(table: TableRow, tables: Map<number, TableRow>): TableRow[] {
  const ancestors: TableRow[] = [];
  for (let up = tables.get(table.parent ?? 0); up; up = tables.get(up.parent ?? 0)) ancestors.push(up);
  return ancestors;
}

/** Where the parent decides whether a partition is sent, or under which name. */
function lateAttachedIn(
  { allTables, viaPartitionRoot }: PublicationRow,
  members: MemberRow[],
  tables: Map<number, TableRow>,
): string[] | undefined {
  const goesByParent = (table: TableRow): boolean =>
    allTables
      ? viaPartitionRoot
      : ancestorsOf(table, tables).some(({ oid }) => members.some(({ relation }) => relation === oid));
  const late = [...tables.values()].filter((table) => table.isLateAttached && goesByParent(table));
  return late.length ? late.map(qualify) : undefined;
}

function publishedTables(
  publication: PublicationRow,
  members: MemberRow[],
  tables: Map<number, TableRow>,
): PublishedTable[] {
  const listed = new Map(members.map((member) => [member.relation, member]));
  const inSchema = (table: TableRow): boolean => table.permanent && publication.schemas.includes(table.schema);
  const covers = (table: TableRow): boolean =>
    publication.allTables ? table.permanent : inSchema(table) || listed.has(table.oid);
  const published: PublishedTable[] = [];
  for (const table of tables.values()) {
    const ancestors = ancestorsOf(table, tables);
    if ([table, ...ancestors].some(({ oid }) => listed.get(oid)?.excluded)) continue;
    const viaAncestor = ancestors.some(covers);
    const member = publication.viaPartitionRoot
      ? covers(table) && !viaAncestor
      : !table.partitioned && (covers(table) || (viaAncestor && !publication.allTables));
    if (!member) continue;
    const own = inSchema(table) ? undefined : listed.get(table.oid);
    published.push({
      oid: table.oid,
      schema: table.schema,
      name: table.name,
      partitioned: table.partitioned,
      estimatedRows: table.estimatedRows,
      ancestors: ancestors.map(({ oid }) => oid),
      columns: own?.columns ?? undefined,
      rowFilter: own?.rowFilter ?? undefined,
      rowFilterLocked: (own?.filtered && own.rowFilter === null) || undefined,
    });
  }
  return published;
}

export function toPublications([publications = [], members = [], tableRows = []]: unknown[][]): Publication[] {
  const sorted = (tableRows as TableRow[]).sort(
    (a, b) => compareText(a.schema, b.schema) || compareText(a.name, b.name),
  );
  const tables = new Map(sorted.map((table) => [table.oid, table]));
  const byPublication = groupBy(members as MemberRow[], (member) => member.publication);
  return (publications as PublicationRow[]).map((row) => ({
    name: row.name,
    operations: (['insert', 'update', 'delete', 'truncate'] as const).filter((operation) => row[operation]),
    allTables: row.allTables,
    schemas: row.schemas,
    viaPartitionRoot: row.viaPartitionRoot,
    publishesGenerated: row.publishesGenerated,
    allSequences: row.allSequences,
    age: row.age,
    isOwned: row.isOwned,
    lateAttached: lateAttachedIn(row, byPublication.get(row.oid) ?? [], tables),
    tables: publishedTables(row, byPublication.get(row.oid) ?? [], tables),
  }));
}

export interface Subscribing {
  publisher: Snapshot;
  subscription: Pick<Subscription, 'publications'>;
}

export const publicationsOf = ({ subscription, publisher }: Subscribing): Publication[] =>
  publisher.publications.filter(({ name }) => subscription.publications.includes(name));

/** Those of a subscription's publications that were made or altered since the oldest catalog state that its slot needs. */
export function youngPublications(subscription: Subscription, publisher: Snapshot): Publication[] {
  const horizon = slotOf(subscription, publisher)?.xminAge ?? 0;
  return publisher.publications.filter(({ name, age }) => subscription.publications.includes(name) && age <= horizon);
}

/** What CREATE PUBLICATION would make of the chosen tables, or without a choice of all. */
export function foreseePublication(
  name: string,
  tables: TableRow[],
  chosen: readonly TableRow[] | undefined,
  { viaPartitionRoot = false } = {},
): Publication {
  const operations = { insert: true, update: true, delete: true, truncate: true };
  const options = { viaPartitionRoot, publishesGenerated: false, allSequences: false, isOwned: true };
  const row: PublicationRow = { oid: 0, name, age: 0, allTables: !chosen, schemas: [], ...operations, ...options };
  const members = chosen?.map(({ oid }) => ({ publication: 0, relation: oid })) ?? [];
  return required(toPublications([[row], members, tables])[0], 'a publication');
}

/** A table as a subscriber to several publications receives it. */
export interface ReceivedTable extends PublishedTable {
  operations: PublishedOperation[];
  publishesGenerated: boolean;
}

export function receivedTables(publications: readonly Publication[]): ReceivedTable[] {
  const copies = new Map<number, ReceivedTable[]>();
  for (const { tables, operations, publishesGenerated } of publications) {
    for (const table of tables) append(copies, table.oid, { ...table, operations, publishesGenerated });
  }
  return [...copies.values()].flatMap(([first, ...others]) => {
    // A partition arrives under its ancestor's name when any of the publications sends it so.
    if (!first || first.ancestors.some((oid) => copies.has(oid))) return [];
    const all = [first, ...others];
    const filtered = all.every((table) => table.rowFilter ?? table.rowFilterLocked);
    return {
      ...first,
      operations: unique(all.flatMap((table) => table.operations)),
      publishesGenerated: all.some((table) => table.publishesGenerated),
      columns: all.every((table) => table.columns) ? unique(all.flatMap((table) => table.columns ?? [])) : undefined,
      rowFilter: filtered ? unique(all.map((table) => table.rowFilter)).join(' OR ') : undefined,
      rowFilterLocked: filtered && all.some((table) => table.rowFilterLocked),
    };
  });
}
