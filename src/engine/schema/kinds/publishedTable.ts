import { quoteIdents } from '../../../core/names';
import { words } from '../clauses';
import { columnNames } from '../fragments';
import { defineKind } from '../kind';
import type { SchemaObject } from '../model';
import type { Column } from '../tables';

interface Row {
  publication: string;
  columns: string[] | null;
  rowFilter: string | null;
  filterColumns: string[];
}

export type PublishedEntry = SchemaObject<{ expression: string | null }, Omit<Row, 'rowFilter'>>;

/** The entry without a column that goes. Undefined if its row filter needs that, or its list would be empty. */
export function withoutColumn(entry: PublishedEntry, { key, facts: { column } }: Column): PublishedEntry | undefined {
  const columns = entry.facts.columns?.filter((name) => name !== column);
  if (!columns?.length || entry.facts.filterColumns.includes(column)) return undefined;
  return { ...entry, needs: entry.needs.filter((need) => need !== key), facts: { ...entry.facts, columns } };
}

/** A table in one of the subscriber's own publications. No column that its list or filter names can be dropped or retyped. */
export const publishedTable = defineKind<Row, PublishedEntry['props'], PublishedEntry['facts']>({
  name: 'published table',
  section: 'pre-data',
  uncompared: true,
  source: ({ version }) => ({
    catalog: 'pg_publication_rel',
    from: 'pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid',
    where: 'prattrs IS NOT NULL OR prqual IS NOT NULL',
    onlyIf: `pg_publication_rel WHERE ${version >= 15 ? 'prattrs IS NOT NULL OR prqual IS NOT NULL' : 'false'}`,
    oid: 'r.oid',
    relation: 'prrelid',
    deparsed: { publication: 'quote_ident(pubname)', rowFilter: 'pg_get_expr(prqual, prrelid)' },
    facts: {
      columns: `CASE WHEN prattrs IS NOT NULL THEN ${columnNames('prrelid', 'prattrs')} END`,
      filterColumns: columnNames(
        'prrelid',
        String.raw`ARRAY(SELECT (regexp_matches(prqual::text, ':varattno (\d+)', 'g'))[1]::int)`,
      ),
    },
  }),
  build: ({ publication, columns, rowFilter, filterColumns }, { name }) => ({
    name: `${name} in publication ${publication}`,
    props: { expression: rowFilter },
    facts: { publication, columns, filterColumns },
  }),
  // It is taken out and put back in one transaction, so no change goes unsent.
  drop: ({ relation, facts }) => [`ALTER PUBLICATION ${facts.publication} DROP TABLE ONLY ${relation}`],
  create: ({ key, relation, props, facts }, { current }) => {
    const gone =
      current.get<PublishedEntry>(key)?.facts.columns?.filter((name) => !facts.columns?.includes(name)) ?? [];
    const message = `Publication ${facts.publication} no longer sends ${quoteIdents(gone)}; its own subscribers must be able to do without.`;
    return [
      {
        sql: words(
          `ALTER PUBLICATION ${facts.publication} ADD TABLE ONLY ${relation}`,
          facts.columns && `(${quoteIdents(facts.columns)})`,
          props.expression && `WHERE (${props.expression})`,
        ),
        hazards: gone.length ? [{ kind: 'order', message }] : [],
      },
    ];
  },
});
