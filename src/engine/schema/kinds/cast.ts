import { createFromSql } from '../clauses';
import { isNotInternal, isUserObject } from '../fragments';
import { defineKind } from '../kind';

export const cast = defineKind<{ name: string; method: string }, { sql: string }>({
  name: 'cast',
  section: 'pre-data',
  source: () => ({
    catalog: 'pg_cast',
    from: 'pg_cast c',
    where: `${isUserObject('pg_cast', 'c.oid')} AND ${isNotInternal('pg_cast', 'c.oid')}`,
    oid: 'c.oid',
    deparsed: {
      name: "format('(%s AS %s)', format_type(castsource, NULL), format_type(casttarget, NULL))",
      method: `CASE castmethod WHEN 'f' THEN 'WITH FUNCTION ' || castfunc::regprocedure WHEN 'i' THEN 'WITH INOUT' ELSE 'WITHOUT FUNCTION' END
        || CASE castcontext WHEN 'a' THEN ' AS ASSIGNMENT' WHEN 'i' THEN ' AS IMPLICIT' ELSE '' END`,
    },
  }),
  build: ({ name, method }) => ({ name, props: { sql: `CREATE CAST ${name} ${method}` }, facts: {} }),
  create: createFromSql,
});
