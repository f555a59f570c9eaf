import { closure } from '../../../core/collections';
import { dollarQuote } from '../../../core/names';
import { bareNames, mentionedBy, type Routine } from '../bodies';
import { alterColumnComments, alterOptions, type Options, withClause, words } from '../clauses';
import { collationName, columnComments, storageOptions } from '../fragments';
import { defineKind, type RelationName, type Source } from '../kind';
import { relationKey, type Schema, type SchemaObject } from '../model';
import { keysOf } from '../tables';

interface ViewProps {
  query: string;
  options: Options;
  comments: Record<string, string> | null;
}

/** Each column is `NULL::type AS name`. They follow from the query, so they are no difference of their own. */
type ViewFacts = { columns: string[] };
export type View = SchemaObject<ViewProps, ViewFacts>;

function viewSource(relkind: string): Source {
  return {
    catalog: 'pg_class',
    from: 'pg_class c',
    where: `relkind = '${relkind}'`,
    oid: 'c.oid',
    relation: 'c.oid',
    aliases: [['pg_rewrite', "(SELECT oid FROM pg_rewrite WHERE ev_class = c.oid AND rulename = '_RETURN')"]],
    deparsed: {
      query: "rtrim(pg_get_viewdef(c.oid), ';')",
      columns: `to_json(ARRAY(SELECT concat_ws(' ', 'NULL::' || format_type(atttypid, atttypmod),
          'COLLATE ' || ${collationName('attcollation', 'atttypid')}, 'AS ' || quote_ident(attname))
        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum))`,
    },
    plain: { options: storageOptions('c'), comments: columnComments('c.oid') },
    owner: 'relowner',
    acl: 'relacl',
  };
}

function build(
  { query, options, comments, columns }: ViewProps & ViewFacts,
  { name }: RelationName,
): Pick<View, 'name' | 'key' | 'slots' | 'props' | 'facts'> {
  return { name, key: relationKey(name), slots: [name], props: { query, options, comments }, facts: { columns } };
}

const define = (verb: string, { target, props }: View): string =>
  `${words(verb, target, withClause(props.options))} AS\n${props.query}`;

/** A view of the right shape that reads nothing, so that a function which the real view calls can come or go. */
export function placeholder({ target, facts }: View): string {
  return `CREATE OR REPLACE ${target} AS SELECT ${facts.columns.join(', ')}`;
}

export const view = defineKind<ViewProps & ViewFacts, ViewProps, ViewFacts>({
  name: 'view',
  section: 'post-data',
  grantAs: 'TABLE',
  source: () => viewSource('v'),
  build,
  create: (object) => [
    define('CREATE OR REPLACE', object),
    ...alterColumnComments(object.name, null, object.props.comments),
  ],
  // CREATE OR REPLACE can only add columns at the end.
  alterable: (from, to) =>
    from.props.query === to.props.query || from.facts.columns.every((column, i) => to.facts.columns[i] === column),
  alter: (from, to) => [
    define('CREATE OR REPLACE', to),
    ...alterColumnComments(to.name, from.props.comments, to.props.comments),
  ],
  requires: ({ props }) =>
    props.options?.some((option) => option.startsWith('security_invoker')) && [15, 'security_invoker views'],
});

export const materializedView = defineKind<ViewProps & ViewFacts, ViewProps, ViewFacts>({
  name: 'materialized view',
  section: 'post-data',
  grantAs: 'TABLE',
  source: () => viewSource('m'),
  build,
  create: (object) => [
    `${define('CREATE', object)}\nWITH NO DATA`,
    ...alterColumnComments(object.name, null, object.props.comments),
  ],
  alterable: (from, to) => from.props.query === to.props.query,
  alter: ({ props: from }, { name, target, props: to }) => [
    ...alterOptions(`ALTER ${target}`, from.options, to.options),
    ...alterColumnComments(name, from.comments, to.comments),
  ],
});

/** All that a query may use, as far as the catalogs and the bodies of functions tell. */
function readBy(schema: Schema, key: string): Set<string> {
  return closure([key], (other) => {
    const object = schema.get(other);
    return object ? [...object.needs, ...keysOf(mentionedBy(schema, object))] : [];
  });
}

/** What a session of this role would start with, and then PostgreSQL's default. */
const USUAL_PATH = `PERFORM pg_catalog.set_config(name, pg_catalog.concat_ws(', ', nullif(reset_val, ''), boot_val), true) FROM pg_catalog.pg_settings WHERE name = 'search_path'`;

/** Present where a materialized view is populated. */
export const materializedViewData = defineKind<object, object>({
  name: 'materialized view data',
  section: 'post-data',
  source: () => ({
    catalog: 'pg_class',
    property: true,
    from: 'pg_class c',
    where: "relkind = 'm' AND relispopulated",
    oid: 'c.oid',
    relation: 'c.oid',
  }),
  build: (_row, { name }) => ({ name, props: {}, facts: {} }),
  create: (object, { target, version }) => {
    const sql = `REFRESH MATERIALIZED VIEW ${object.name}`;
    const usesPath = (key: string): boolean =>
      target.get(key)?.kind === 'function' && bareNames(target.get(key) as Routine).length > 0;
    // From 17 a refresh has a fixed search_path, and so had the publisher's.
    const needsPath = version < 17 && [...readBy(target, object.key)].some(usesPath);
    return [
      {
        sql: needsPath ? `DO ${dollarQuote(`BEGIN ${USUAL_PATH}; ${sql}; END`)}` : sql,
        mode: 'later',
      },
    ];
  },
  drop: () => [],
  order: ({ key, parent = '' }, verb, { target }) => {
    if (verb !== 'create') return {};
    const declared = closure([key], (other) => target.get(other)?.needs ?? []);
    // A name in a body may be a mere word. Two views that seem to read each other keep their declared order.
    const isFirst = (other: string): boolean =>
      declared.has(other) || target.get(other)?.kind !== 'materialized view' || !readBy(target, other).has(parent);
    const read = [...readBy(target, key)].filter(isFirst);
    return { afterCreating: [...read, ...read.map((other) => other.replace(/^relation /, 'materialized view data '))] };
  },
});
