import { chunked, unique } from '../../../core/collections';
import { dollarQuote, quoteIdent, quoteIdents, quoteLiteral } from '../../../core/names';
import { operatorOf } from '../../catalog/localTable';
import type { Session } from '../../connection/session';
import { showRow } from '../../stepping/changes';
import type { RowChange, Values } from './oldRows';
import type { UndoTable } from './tables';

const ROWS_PER_BLOCK = 500;

const block = (lines: readonly string[]): string =>
  `DO ${dollarQuote(`\n#variable_conflict use_column\nBEGIN\n${lines.map((line) => `  ${line};\n`).join('')}END `)}`;

const fails = (condition: string, message: string): string =>
  `IF ${condition} THEN RAISE USING MESSAGE = ${quoteLiteral(`${message}, so nothing was undone.`)}; END IF`;

const literal = (values: Values, name: string): string => quoteLiteral(values.get(name) ?? null);

export function describeRow({ key, columns }: UndoTable, values: Values): string {
  return showRow(new Map((key ?? columns.slice(0, 3)).map((name) => [name, values.get(name) ?? null])), 40);
}

/** Finds the row only if it is as the transaction left it. As text, every type has an equality. */
function whereUnchanged({ local, key, columns }: UndoTable, after: Values): string {
  const others = local.columns.filter(({ name }) => columns.includes(name) && after.has(name) && !key?.includes(name));
  const same = `ROW(${quoteIdents(others.map(({ name }) => name))})::text COLLATE "C" = ROW(${others.map(({ name, type }) => `${literal(after, name)}::${type}`).join(', ')})::text`;
  if (!key) return `(tableoid, ctid) = (SELECT tableoid, ctid FROM ${local.only} WHERE ${same} LIMIT 1)`;
  const equal = key.map(
    (name) =>
      `${quoteIdent(name)} ${local.equals[name]?.replace('OPERATOR(pg_catalog.=)', '=') ?? '='} ${literal(after, name)}`,
  );
  return [...equal, ...(others.length ? [same] : [])].join(' AND ');
}

/** The columns that an UPDATE has changed, or may have. */
export const changedColumns = ({ table, before, after }: RowChange): string[] =>
  table.columns.filter((name) => !before || !after || (after.has(name) && after.get(name) !== before.values.get(name)));

function reverse(change: RowChange): string[] {
  const { table, before: { values: old } = {}, after } = change;
  const { local, columns } = table;
  const set = changedColumns(change);
  if (!after)
    return old
      ? [
          `INSERT INTO ${local.name} (${quoteIdents(columns)}) OVERRIDING SYSTEM VALUE VALUES (${columns.map((name) => literal(old, name)).join(', ')})`,
        ]
      : [];
  if (!set.length) return [];
  const action = old
    ? `UPDATE ${local.only} SET ${set.map((name) => `${quoteIdent(name)} = ${literal(old, name)}`).join(', ')}`
    : `DELETE FROM ${local.only}`;
  return [
    `${action} WHERE ${whereUnchanged(table, after)}`,
    fails('NOT FOUND', `Row ${describeRow(table, after)} of ${local.name} has changed since`),
  ];
}

/** Last first, so that each unique index holds at each step, as it did on the way there. */
export function reversals(changes: readonly RowChange[]): string[] {
  return chunked(
    changes
      .toReversed()
      .map(reverse)
      .filter(({ length }) => length),
    ROWS_PER_BLOCK,
  ).map((some) => block(some.flat()));
}

interface Constraint {
  name: string;
  type: 'f' | 'p' | 'u' | 'x';
  table: string;
  parent: string | null;
  /** Which of the changed tables it is on, and which it refers to. */
  on: number[];
  to: number[];
  columns: { own: string; parent: string; type: string; toOwn: string; toParent: string }[] | null;
}

function foreignKeyCheck(
  { name, table, parent, on, to, columns }: Constraint,
  changes: readonly RowChange[],
): string[] {
  const pairs = columns ?? [];
  const tuples = changes.flatMap((change) => {
    const changed = changedColumns(change);
    const tuple = (oids: number[], values: Values | undefined, side: 'own' | 'parent'): string[] =>
      values && oids.includes(change.table.local.oid) && pairs.some((pair) => changed.includes(pair[side]))
        ? [`(${pairs.map((pair) => literal(values, pair[side])).join(', ')})`]
        : [];
    return [...tuple(on, change.before?.values, 'own'), ...tuple(to, change.after, 'parent')];
  });
  const joined = (alias: string, side: 'own' | 'parent', operator: 'toOwn' | 'toParent'): string =>
    pairs
      .map((pair, i) => `v.column${i + 1}::${pair.type} ${pair[operator]} ${alias}.${quoteIdent(pair[side])}`)
      .join(' AND ');
  return chunked(unique(tuples), 10 * ROWS_PER_BLOCK).map((some) => {
    const [values, isParent] = [`(VALUES ${some.join(', ')}) v`, joined('p', 'parent', 'toParent')];
    return block([
      `PERFORM FROM ${values} JOIN ${parent} p ON ${isParent} FOR KEY SHARE OF p`,
      fails(
        `EXISTS (SELECT FROM ${values} JOIN ${table} c ON ${joined('c', 'own', 'toOwn')} WHERE NOT EXISTS (SELECT FROM ${parent} p WHERE ${isParent}))`,
        `Rows have changed since, and foreign key ${name} would no longer hold`,
      ),
    ]);
  });
}

/** With triggers silenced, the server checks neither foreign keys nor deferrable constraints. `unchecked` names those that these do not either. */
export async function constraintChecks(
  publisher: Session,
  changes: readonly RowChange[],
): Promise<{ checks: string[]; unchecked: string[] }> {
  const oids = unique(changes.map(({ table }) => table.local.oid));
  const among = (relation: string): string =>
    `to_json(ARRAY(SELECT DISTINCT t::int8 FROM family WHERE member = ${relation}))`;
  const from = (relation: string): string =>
    `(SELECT CASE relkind WHEN 'p' THEN '' ELSE 'ONLY ' END || oid::regclass FROM pg_class WHERE oid = ${relation})`;
  const constraints = await publisher.read<Constraint>(`
    WITH family AS (SELECT t, member FROM unnest('{${oids.join()}}'::oid[]) t,
      LATERAL (SELECT t UNION SELECT relid FROM pg_partition_ancestors(t) UNION SELECT relid FROM pg_partition_tree(t)) f(member))
    SELECT conname AS name, contype AS type, ${from('conrelid')} AS table, ${from('confrelid')} AS parent, ${among('conrelid')} AS on, ${among('confrelid')} AS to,
      (SELECT json_agg(json_build_object('own', own.attname, 'parent', parent.attname, 'type', format_type(parent.atttypid, parent.atttypmod),
          'toOwn', ${operatorOf('conpfeqop[i]')}, 'toParent', ${operatorOf('conppeqop[i]')}) ORDER BY i)
        FROM generate_subscripts(conkey, 1) i JOIN pg_attribute own ON own.attrelid = conrelid AND own.attnum = conkey[i]
        LEFT JOIN pg_attribute parent ON parent.attrelid = confrelid AND parent.attnum = confkey[i]) AS columns
    FROM pg_constraint WHERE conparentid = 0 AND (contype = 'f' OR condeferrable AND contype IN ('p', 'u', 'x'))
      AND (conrelid IN (SELECT member FROM family) OR confrelid IN (SELECT member FROM family)) ORDER BY conrelid, conname`);
  const checks = constraints.flatMap((constraint) => {
    const { name, type, table, columns } = constraint;
    if (type === 'f' || type === 'x') return type === 'f' ? foreignKeyCheck(constraint, changes) : [];
    const list = quoteIdents(columns?.map(({ own }) => own) ?? []);
    const doubled = `EXISTS (SELECT FROM ${table} WHERE num_nulls(${list}) = 0 GROUP BY ${list} HAVING count(*) > 1)`;
    return block([fails(doubled, `Rows have changed since, and constraint ${name} would no longer hold`)]);
  });
  return { checks, unchecked: constraints.filter(({ type }) => type === 'x').map(({ name }) => name) };
}
