import { THIS_DATABASE } from '../../catalog/fragments';
import { isNotInternal, isUserObject } from '../fragments';
import { MAPPING_IS_VISIBLE } from '../kinds/userMapping';

export interface NotCompared {
  what: string;
  count: number;
}

const own = (catalog: string, more = 'true'): string =>
  `${catalog} o WHERE ${isUserObject(catalog, 'o.oid')} AND ${more}`;

/** Everything in a database that no kind describes. */
const OTHERS: Record<string, string> = {
  'base types': own(
    'pg_type',
    `typtype IN ('b', 'p') AND (typelem = 0 OR typlen <> -1) AND ${isNotInternal('pg_type', 'o.oid')}`,
  ),
  'operator classes': own('pg_opclass'),
  'operator families': own('pg_opfamily'),
  'access methods': own('pg_am'),
  conversions: own('pg_conversion'),
  languages: own('pg_language'),
  transforms: own('pg_transform'),
  'options of user mappings, which this role may not see': `pg_user_mappings JOIN pg_foreign_server s ON s.oid = srvid WHERE NOT ${MAPPING_IS_VISIBLE}`,
  'default privileges': 'pg_default_acl',
  'security labels': 'pg_seclabel',
  'large objects': 'pg_largeobject_metadata',
  'tablespace assignments': 'pg_class WHERE reltablespace <> 0 AND oid >= 16384',
  'relations of other kinds': "pg_class WHERE relkind NOT IN ('r', 'p', 'f', 'v', 'm', 'S', 'i', 'I', 'c', 't')",
  'database settings': `pg_db_role_setting WHERE setdatabase = ${THIS_DATABASE}`,
};

export const NOT_COMPARED_QUERY = `SELECT * FROM (${Object.entries(OTHERS)
  .map(([what, from]) => `SELECT '${what}' AS what, count(*)::int AS count FROM ${from}`)
  .join(' UNION ALL ')}) others WHERE count > 0`;
