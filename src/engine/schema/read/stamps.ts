import { unique } from '../../../core/collections';
import { owningRelation } from './queries';

// A stamp is a hash of where and by which transaction some catalog rows were written, so any DDL on them changes it.
// Stamps tell what need not be read again.

/** By the OID of a relation, which stands for its indexes, identity sequences and TOAST table too, or one of those below. */
export type Stamps = ReadonlyMap<number, string>;

/** Objects that are no part of a relation. */
export const NO_RELATION = 0;
/** What no object of a schema stands for, though it can change how one is spelled. */
export const SURROUNDINGS = 1;

/** The table of an index, an identity sequence or a TOAST table; any other relation stands for itself. */
const wholeOf = (oid: string): string => `coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = ${oid}),
  (SELECT refobjid FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = ${oid} AND objsubid = 0
    AND refclassid = classid AND refobjid <> objid AND deptype = 'i' LIMIT 1), ${oid})`;

/** Each catalog with the column that says whose row it is, and which of its rows count. */
type Catalogs = Record<string, [owner: string, where: string]>;

/** Their rows go only with their relation, so old ones say nothing. They are most of all rows. */
const ONLY_UPDATED: Catalogs = {
  pg_class: [wholeOf('c.oid'), 'oid >= 16384'],
  pg_attribute: [wholeOf('attrelid'), 'attrelid >= 16384 AND attnum > 0'],
  pg_sequence: [wholeOf('seqrelid'), 'true'],
  pg_foreign_table: ['ftrelid', 'true'],
};
const OF_RELATIONS: Catalogs = {
  pg_attrdef: ['adrelid', 'true'],
  pg_constraint: ['conrelid', 'oid >= 16384'],
  pg_index: ['indrelid', 'indrelid >= 16384'],
  pg_inherits: [wholeOf('inhrelid'), 'true'],
  pg_trigger: ['tgrelid', '(NOT tgisinternal OR tgconstraint = 0)'],
  pg_policy: ['polrelid', 'true'],
  pg_rewrite: ['ev_class', 'ev_class >= 16384'],
  pg_statistic_ext: ['stxrelid', 'true'],
  // An array type changes only with its element.
  pg_type: ['typrelid', 'oid >= 16384 AND typarray <> 0'],
  pg_description: [`coalesce(${owningRelation('classoid', 'objoid')}, ${NO_RELATION})`, 'objoid >= 16384'],
  pg_namespace: [String(NO_RELATION), 'true'],
};
/** No relation's definition shows these. The first is OWNED BY, and only a superuser may read the second. */
const OF_OUTLINE: Catalogs = {
  pg_depend: ['objid', "classid = 'pg_class'::regclass AND objid IN (SELECT seqrelid FROM pg_sequence)"],
  pg_user_mapping: [String(NO_RELATION), 'true'],
};
const OF_NONE =
  `enum proc extension collation operator cast ts_config ts_dict ts_parser ts_template foreign_data_wrapper
  foreign_server event_trigger`.split(/\s+/);
const AROUND = 'default_acl opclass opfamily amop amproc conversion am transform publication publication_rel'.split(
  ' ',
);

export const OLDEST_RUNNING = 'txid_snapshot_xmin(txid_current_snapshot())';

const rowsOf = (catalog: string, owner: string | number, where = 'oid >= 16384'): string =>
  `SELECT (${owner})::oid, hashtextextended(xmin::text, hashtid(ctid)) FROM ${catalog} c WHERE ${where}`;
const textOf = (text: string, from: string): string =>
  `SELECT ${SURROUNDINGS}::oid, hashtextextended(concat_ws(' ', ${text}), 0) FROM ${from}`;
const each = (catalogs: Catalogs, also = 'true'): string[] =>
  Object.entries(catalogs).map(([catalog, [owner, where]]) => rowsOf(catalog, owner, `${also} AND ${where}`));

/**
 * `since` is SQL for a transaction id that was the oldest running one before the first of the readings to be compared.
 * With it, the stamps are quick and cover relations alone. Without it, they cover everything.
 */
export function stampsQuery(version: number, since?: string): string {
  // Ages wrap around, so after a billion transactions every row counts.
  const isRecent = `age(xmin) <= (SELECT CASE WHEN ${OLDEST_RUNNING} - ${since} > 1e9 THEN 2147483647
    ELSE age((${since} % 4294967296)::text::xid) END)`;
  const rows = [
    ...(since ? each(ONLY_UPDATED, isRecent) : each({ ...ONLY_UPDATED, ...OF_OUTLINE })),
    ...each(OF_RELATIONS),
    // Older releases change this flag in place.
    rowsOf('pg_index', 'indrelid', 'NOT indisvalid'),
    ...OF_NONE.map((name) => rowsOf(`pg_${name}`, NO_RELATION)),
    ...[...AROUND, ...(version >= 15 ? ['publication_namespace'] : [])].map((name) =>
      rowsOf(`pg_${name}`, SURROUNDINGS),
    ),
    textOf('oid, rolname', 'pg_roles'),
    // A clone or a restored backup can have other rows at the same places.
    textOf('oid, pg_postmaster_start_time()', 'pg_database WHERE datname = current_database()'),
  ];
  return `SELECT json_object_agg(owner, stamp::text) AS stamps FROM (
    SELECT owner, sum(hash) AS stamp FROM (${rows.join('\nUNION ALL ')}) hashes (owner, hash) GROUP BY 1) stamps`;
}

export function toStamps(rows: unknown[]): Stamps {
  const [{ stamps }] = rows as [{ stamps: Record<string, string> }];
  return new Map(Object.entries(stamps).map(([owner, stamp]) => [Number(owner), stamp]));
}

export function changedOwners(before: Stamps, now: Stamps): number[] {
  return unique([...now.keys(), ...before.keys()]).filter((owner) => now.get(owner) !== before.get(owner));
}
