import { isDeepStrictEqual } from 'node:util';
import { quoteIdent, quoteLiteral } from '../../core/names';
import type { Hazard } from '../plan/plan';
import type { SchemaObject } from './model';

/** Pieces of SQL that several kinds share: first for reading the catalogs, then for writing DDL. */

export const OWN_SCHEMA = 'replica_lens';

/** Triggers fire in the order of their names, and ours must see what the table's own have written. */
export const OWN_TRIGGERS = `zz_${OWN_SCHEMA}_`;

const FOREIGN_SCHEMAS = `SELECT oid FROM pg_namespace WHERE nspname ~ '^pg_(temp|toast)' OR nspname = '${OWN_SCHEMA}'`;

/** Neither built in, temporary, ours, nor an extension's. */
export function isUserObject(catalog: string, oid: string, namespace?: string): string {
  return `${oid} >= 16384 AND ${oid} NOT IN (SELECT objid FROM pg_depend
    WHERE refclassid = 'pg_extension'::regclass AND classid = '${catalog}'::regclass AND deptype = 'e')
    ${namespace ? `AND ${namespace} NOT IN (${FOREIGN_SCHEMAS})` : ''}`;
}

/** Such as a range type's constructors, which come and go with it. */
export function isNotInternal(catalog: string, oid: string): string {
  return `NOT EXISTS (SELECT FROM pg_depend WHERE classid = '${catalog}'::regclass AND objid = ${oid} AND deptype = 'i')`;
}

export function qualified(namespace: string, name: string): string {
  return `${namespace}::regnamespace::text || '.' || quote_ident(${name})`;
}

export function collationName(oid: string, unlessDefaultOfType: string): string {
  return `CASE WHEN ${oid} <> 0 THEN (SELECT ${qualified('collnamespace', 'collname')} FROM pg_collation co
    WHERE co.oid = ${oid} AND co.oid <> (SELECT typcollation FROM pg_type WHERE oid = ${unlessDefaultOfType})) END`;
}

export function functionName(oid: string): string {
  return `(SELECT ${qualified('pronamespace', 'proname')} FROM pg_proc WHERE oid = ${oid})`;
}

export function operatorName(oid: string): string {
  return `(SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) FROM pg_operator WHERE oid = ${oid})`;
}

export function columnName(relation: string, number: string): string {
  return `(SELECT attname::text FROM pg_attribute WHERE attrelid = ${relation} AND attnum = ${number})`;
}

export function columnNames(relation: string, numbers: string): string {
  return `ARRAY(SELECT ${columnName(relation, 'n')} FROM unnest(${numbers}) n)`;
}

export function columnComments(relation: string): string {
  return `(SELECT json_object_agg(${columnName('objoid', 'objsubid')}, description ORDER BY objsubid) FROM pg_description
    WHERE objoid = ${relation} AND classoid = 'pg_class'::regclass AND objsubid > 0)`;
}

export function sorted(array: string): string {
  return `CASE WHEN ${array} IS NOT NULL THEN ARRAY(SELECT o FROM unnest(${array}) o ORDER BY o COLLATE "C") END`;
}

/** Few relations have any, and asking for these once spares a look-up for each of the others. */
export const WITH_OPTIONS = 'SELECT oid FROM pg_class WHERE reloptions IS NOT NULL';

/** A relation's storage options with those of its TOAST table. */
export function storageOptions(alias: string): string {
  const toast = `CASE WHEN ${alias}.reltoastrelid IN (${WITH_OPTIONS})
    THEN ARRAY(SELECT 'toast.' || unnest(reloptions) FROM pg_class toast WHERE toast.oid = ${alias}.reltoastrelid) END`;
  return sorted(`(${alias}.reloptions || ${toast})`);
}

/** Joins `NAME = value` lines in SQL, leaving out those whose value is NULL. */
export function parameterList(parameters: Record<string, string>): string {
  const lines = Object.entries(parameters).map(([name, value]) => `'${name} = ' || ${value}`);
  return `concat_ws(E',\\n    ', ${lines.join(', ')})`;
}

/** Options of foreign objects. A secret's value never leaves its server: it comes as a bare name. */
export function foreignOptions(array: string): string {
  return `CASE WHEN ${array} IS NOT NULL THEN ARRAY(
    SELECT CASE WHEN o ~* '^[^=]*(pass|pwd|secret|token|credential|key[^=]|.key)[^=]*=|(password|pwd)\\s*=|://[^/]*:[^/]*@'
           THEN split_part(o, '=', 1) ELSE o END FROM unnest(${array}) o ORDER BY o COLLATE "C") END`;
}

export type Options = string[] | null;

function splitOptions(options: Options): Map<string, string | undefined> {
  return new Map((options ?? []).map((option) => option.split(/=(.*)/s, 2) as [string, string | undefined]));
}

function optionList(options: Options): string {
  return [...splitOptions(options)].map(([name, value = '']) => `${name} = ${quoteLiteral(value)}`).join(', ');
}

export function withClause(options: Options): string | false {
  return Boolean(options?.length) && `WITH (${optionList(options)})`;
}

export function alterOptions(prefix: string, from: Options, to: Options): (string | false)[] {
  if (isDeepStrictEqual(from, to)) return [];
  const kept = splitOptions(to);
  const reset = [...splitOptions(from).keys()].filter((name) => !kept.has(name));
  return [
    reset.length > 0 && `${prefix} RESET (${reset.join(', ')})`,
    kept.size > 0 && `${prefix} SET (${optionList(to)})`,
  ];
}

/** The OPTIONS clause that turns `from` into `to`. */
export function optionsClause(from: Options, to: Options): string | false {
  const [before, after] = [splitOptions(from), splitOptions(to)];
  const changes = [
    ...[...before.keys()].filter((name) => !after.has(name)).map((name) => `DROP ${quoteIdent(name)}`),
    ...[...after].flatMap(([name, value]) =>
      value === undefined || value === before.get(name)
        ? []
        : `${before.has(name) ? 'SET ' : ''}${quoteIdent(name)} ${quoteLiteral(value)}`,
    ),
  ];
  return changes.length > 0 && `OPTIONS (${changes.join(', ')})`;
}

export function alterForeignOptions(prefix: string, from: Options, to: Options): string | false {
  const clause = optionsClause(from, to);
  return clause && `${prefix} ${clause}`;
}

export function secretsLeftOut(options: Options): Hazard[] {
  const names = [...splitOptions(options)].flatMap(([name, value]) => (value === undefined ? name : []));
  return names.length
    ? [{ kind: 'may-fail', message: `Secret options are not copied; set ${names.join(', ')} by hand.` }]
    : [];
}

export function alterColumnComments(
  relation: string,
  from: Record<string, string> | null,
  to: Record<string, string> | null,
): string[] {
  const [before, after] = [new Map(Object.entries(from ?? {})), new Map(Object.entries(to ?? {}))];
  return [...new Set([...before.keys(), ...after.keys()])]
    .filter((column) => before.get(column) !== after.get(column))
    .map(
      (column) => `COMMENT ON COLUMN ${relation}.${quoteIdent(column)} IS ${quoteLiteral(after.get(column) ?? null)}`,
    );
}

/** Joins the parts of a statement, leaving out those that do not apply. */
export function words(...parts: (string | false | null | undefined | 0)[]): string {
  return parts.filter(Boolean).join(' ');
}

export function block(lines: readonly string[]): string {
  return lines.length ? `(\n    ${lines.join(',\n    ')}\n)` : '()';
}

/** For kinds whose whole definition is one statement. */
export function createFromSql(object: SchemaObject<{ sql: string }>): string[] {
  return [object.props.sql];
}

const FIRING: Record<string, string> = { O: 'ENABLE', D: 'DISABLE', R: 'ENABLE REPLICA', A: 'ENABLE ALWAYS' };

export function firing(code: string): string {
  return FIRING[code] ?? 'ENABLE';
}

export function rewrites(relation: string | undefined): Hazard {
  return { kind: 'rewrite', message: `Rewrites ${relation}, and blocks apply and readers meanwhile.` };
}
