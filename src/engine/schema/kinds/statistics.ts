import { qualified } from '../fragments';
import { defineKind } from '../kind';

interface StatisticsProps {
  sql: string;
  statistics: number | null;
}

const columnsBy = (
  order: string,
): string => `(SELECT ' ON ' || coalesce(string_agg(quote_ident(attname), ', ' ORDER BY ${order}), '')
  FROM pg_attribute WHERE attrelid = stxrelid AND attnum = ANY (stxkeys::int2[]))`;

/** The server lists the columns in the table's order, which is no part of a schema. */
const DEFINITION = `replace(pg_get_statisticsobjdef(s.oid), ${columnsBy('attnum')}, ${columnsBy('attname')})`;

export const statistics = defineKind<
  StatisticsProps & { name: string; onExpressions: boolean },
  StatisticsProps,
  { onExpressions: boolean }
>({
  name: 'statistics',
  section: 'post-data',
  source: ({ version }) => ({
    catalog: 'pg_statistic_ext',
    from: 'pg_statistic_ext s',
    oid: 's.oid',
    relation: 'stxrelid',
    deparsed: { name: qualified('stxnamespace', 'stxname'), sql: DEFINITION },
    plain: {
      statistics: version >= 13 ? 'nullif(stxstattarget::int, -1)' : 'NULL',
      onExpressions: version >= 14 ? 'stxexprs IS NOT NULL' : 'false',
    },
    owner: 'stxowner',
  }),
  build: (row) => ({
    name: row.name,
    props: { sql: row.sql, statistics: row.statistics },
    facts: { onExpressions: row.onExpressions },
  }),
  create: ({ target, props }) => [
    props.sql,
    props.statistics !== null && `ALTER ${target} SET STATISTICS ${props.statistics}`,
  ],
  requires: ({ props, facts }) =>
    facts.onExpressions
      ? [14, 'statistics on expressions']
      : props.statistics !== null && [13, 'a target for extended statistics'],
});
