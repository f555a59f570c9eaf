import { block, createFromSql } from '../clauses';
import { collationName, functionName, parameterList, qualified } from '../fragments';
import { defineKind } from '../kind';
import { TYPE_TRAITS, typeNames, typeSource } from './type';

const CONSTRUCTORS = (types: string): string =>
  `FROM pg_depend JOIN pg_proc f ON f.oid = objid WHERE classid = 'pg_proc'::regclass AND refclassid = 'pg_type'::regclass AND refobjid IN (${types}) AND deptype = 'i'`;
const ownTypes = (version: number): string => (version >= 14 ? 't.oid, rngmultitypid' : 't.oid');

type Companions = { companions: [string, string][] };

export const rangeType = defineKind<{ name: string; parameters: string } & Companions, { sql: string }, Companions>({
  ...TYPE_TRAITS,
  name: 'range type',
  source: ({ version, common }) =>
    typeSource('r', {
      from: 'pg_type t JOIN pg_range ON rngtypid = t.oid',
      onlyIf: 'pg_range WHERE rngtypid >= 16384',
      aliases: [
        ...(version >= 14
          ? ['rngmultitypid', '(SELECT m.typarray FROM pg_type m WHERE m.oid = rngmultitypid)']
          : []
        ).map((oid): [string, string] => ['pg_type', oid]),
        ...[0, 1, 2, 3, 4].map((n): [string, string] => [
          'pg_proc',
          `(SELECT f.oid ${CONSTRUCTORS(ownTypes(version))} ORDER BY 1 OFFSET ${n} LIMIT 1)`,
        ]),
      ],
      facts: {
        companions: `to_json(ARRAY(SELECT json_build_array('FUNCTION ' || f.oid::regprocedure, proname) ${CONSTRUCTORS(ownTypes(version))} ORDER BY f.oid)
          ${version >= 14 ? "|| (SELECT json_build_array('TYPE ' || m.oid::regtype, m.typname) FROM pg_type m WHERE m.oid = rngmultitypid)" : ''})`,
      },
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
  build: ({ name, parameters, companions }) => ({
    ...typeNames(name),
    props: { sql: `CREATE TYPE ${name} AS RANGE ${block([parameters])}` },
    facts: { companions },
  }),
  companions: ({ facts }) => facts.companions,
  create: createFromSql,
  loses: (from, to) =>
    to && to.props.sql !== from.props.sql ? `precision in stored values of ${from.name}` : undefined,
});
