import { block, createFromSql } from '../clauses';
import { collationName, functionName, parameterList, qualified } from '../fragments';
import { defineKind } from '../kind';
import { TYPE_TRAITS, typeNames, typeSource } from './type';

export const rangeType = defineKind<{ name: string; parameters: string }, { sql: string }>({
  ...TYPE_TRAITS,
  name: 'range type',
  source: ({ version, common }) =>
    typeSource('r', {
      from: 'pg_type t JOIN pg_range ON rngtypid = t.oid',
      onlyIf: 'pg_range WHERE rngtypid >= 16384',
      aliases:
        version >= 14
          ? [
              ['pg_type', 'rngmultitypid'],
              ['pg_type', '(SELECT m.typarray FROM pg_type m WHERE m.oid = rngmultitypid)'],
            ]
          : [],
      deparsed: {
        parameters: parameterList({
          subtype: 'format_type(rngsubtype, NULL)',
          multirange_type_name: common >= 14 ? 'format_type(rngmultitypid, NULL)' : 'NULL',
          subtype_opclass: `(SELECT ${qualified('opcnamespace', 'opcname')} FROM pg_opclass WHERE oid = rngsubopc AND NOT opcdefault)`,
          collation: collationName('rngcollation', 'rngsubtype'),
          canonical: functionName('rngcanonical'),
          subtype_diff: functionName('rngsubdiff'),
        }),
      },
    }),
  build: ({ name, parameters }) => ({
    ...typeNames(name),
    props: { sql: `CREATE TYPE ${name} AS RANGE ${block([parameters])}` },
    facts: {},
  }),
  create: createFromSql,
  loses: (from, to) =>
    to && to.props.sql !== from.props.sql ? `precision in stored values of ${from.name}` : undefined,
});
