import { dollarQuote } from '../../core/names';
import type { Precondition } from '../plan/plan';

// The schema that holds the functions of our opt-in triggers. It exists for as long as one of them does.

export const OWN_SCHEMA = 'replica_lens';

/** Triggers fire in the order of their names, and ours must see what the table's own have written. */
export const OWN_TRIGGERS = `zz_${OWN_SCHEMA}_`;

export const CREATE_OWN_SCHEMA = `CREATE SCHEMA IF NOT EXISTS ${OWN_SCHEMA}`;

export const DROP_OWN_SCHEMA = `DO ${dollarQuote(
  `BEGIN DROP SCHEMA IF EXISTS ${OWN_SCHEMA}; EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN NULL; END`,
)}`;

/** Whoever owns the schema could swap a function, which runs with the rights of anyone who fires its trigger. */
export const OWN_SCHEMA_IS_TRUSTED: Precondition = {
  sql: `SELECT NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '${OWN_SCHEMA}' AND pg_get_userbyid(nspowner) <> current_user AND NOT (SELECT rolsuper FROM pg_roles WHERE oid = nspowner))`,
  otherwise: `Schema ${OWN_SCHEMA} on the publisher belongs to another role; take it over or drop it first.`,
};
