import { OWN_SCHEMA } from './ownSchema';

// Pieces of catalog queries that several kinds share.

export const FOREIGN_SCHEMAS = `SELECT oid FROM pg_namespace WHERE nspname ~ '^pg_(temp|toast)' OR nspname = '${OWN_SCHEMA}'`;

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

/** Few relations have any. With EXISTS the planner lists those once if many are asked about, and else looks each up. */
export const hasOptions = (oid: string): string =>
  `EXISTS (SELECT FROM pg_class stored WHERE stored.oid = ${oid} AND stored.reloptions IS NOT NULL)`;

/** A relation's storage options with those of its TOAST table. */
export function storageOptions(alias: string): string {
  const toast = `CASE WHEN ${hasOptions(`${alias}.reltoastrelid`)}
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

/** Of a row of pg_proc: the names in its body are looked up when it runs, in its caller's search_path. */
export function usesSearchPath(version: number): string {
  return `prolang IN (SELECT oid FROM pg_language WHERE lanname IN ('sql', 'plpgsql')) ${version >= 14 ? 'AND prosqlbody IS NULL' : ''}
    AND NOT EXISTS (SELECT FROM unnest(proconfig) setting WHERE starts_with(setting, 'search_path='))`;
}
