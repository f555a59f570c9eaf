import type { Routine } from '../bodies';
import { createFromSql } from '../clauses';
import { isNotInternal, isUserObject, qualified, usesSearchPath } from '../fragments';
import { defineKind } from '../kind';

interface FunctionRow {
  name: string;
  sql: string;
  signature: string;
  calls: string[];
  procedure: boolean;
  standardBody: boolean;
  usesSearchPath: boolean;
}

export const ROUTINE_NAME = `${qualified('pronamespace', 'proname')} || '(' || oidvectortypes(proargtypes) || ')'`;

/** Functions and procedures. */
export const routine = defineKind<FunctionRow, { sql: string }, Routine['facts']>({
  name: 'function',
  section: 'pre-data',
  grantAs: 'ROUTINE',
  publicPrivilege: 'EXECUTE',
  source: ({ version }) => ({
    catalog: 'pg_proc',
    from: 'pg_proc p',
    where: `prokind <> 'a' AND ${isUserObject('pg_proc', 'p.oid', 'pronamespace')} AND ${isNotInternal('pg_proc', 'p.oid')}`,
    oid: 'p.oid',
    deparsed: {
      name: ROUTINE_NAME,
      calls: `ARRAY(SELECT ${qualified('pronamespace', 'proname')} || '(' || array_to_string(ARRAY(SELECT format_type(proargtypes[i], NULL) FROM generate_series(0, n - 1) i), ', ') || ')'
        FROM generate_series(pronargs - pronargdefaults, pronargs::int) n)`,
      sql: "rtrim(pg_get_functiondef(p.oid), E'\\n')",
      signature: "concat_ws(' ', prokind, pg_get_function_arguments(p.oid), pg_get_function_result(p.oid))",
    },
    plain: { procedure: "prokind = 'p'", standardBody: version >= 14 ? 'prosqlbody IS NOT NULL' : 'false' },
    facts: { usesSearchPath: usesSearchPath(version) },
    owner: 'proowner',
    acl: 'proacl',
  }),
  build: ({ name, calls, sql, signature, procedure, standardBody, usesSearchPath }) => ({
    name,
    target: `${procedure ? 'PROCEDURE' : 'FUNCTION'} ${name}`,
    // Where defaults let two functions be called alike, every such call is ambiguous.
    slots: calls,
    props: { sql },
    // From 14 on, a procedure's parameters are printed with IN.
    facts: { signature: signature.replace(/\bIN /g, ''), standardBody, usesSearchPath },
  }),
  create: createFromSql,
  // CREATE OR REPLACE changes neither the result nor the parameters' names.
  alterable: (from, to) => from.facts.signature === to.facts.signature,
  alter: (_from, to) => createFromSql(to),
  requires: ({ facts }) => facts.standardBody && [14, 'SQL-standard function bodies'],
});
