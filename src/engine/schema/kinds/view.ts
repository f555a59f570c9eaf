import { closure } from '../../../core/collections';
import { alterColumnComments, alterOptions, type Options, withClause, words } from '../clauses';
import { collationName, columnComments, storageOptions } from '../fragments';
import { defineKind, type RelationName, type Source } from '../kind';
import { relationKey, type SchemaObject } from '../model';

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
  create: ({ name }) => [{ sql: `REFRESH MATERIALIZED VIEW ${name}`, mode: 'later' }],
  drop: () => [],
  order: ({ key }, verb, { target }) => {
    const read = verb === 'create' ? closure([key], (other) => target.get(other)?.needs ?? []) : [];
    return { afterCreating: [...read].map((other) => other.replace(/^relation /, 'materialized view data ')) };
  },
});
