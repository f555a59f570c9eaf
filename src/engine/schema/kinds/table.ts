import { quoteIdent } from '../../../core/names';
import type { Hazard } from '../../plan/plan';
import {
  alterForeignOptions,
  alterOptions,
  block,
  optionsClause,
  rewrites,
  secretsLeftOut,
  withClause,
  words,
} from '../clauses';
import { foreignOptions, storageOptions } from '../fragments';
import { type Context, defineKind, type Migration, type Order } from '../kind';
import { relationKey } from '../model';
import {
  type Column,
  columnsOf,
  type Default,
  inheritedFrom,
  isInline,
  keysOf,
  type NotNull,
  parentLinks,
  partOf,
  type Table,
  tableOf,
  type TableProps,
} from '../tables';
import { columnDefinition, isListed } from './column';
import { notNullClause } from './notNull';
import { restorePersistence } from './sequence';

function columnLine(column: Column, table: Table, context: Context): string {
  const value = partOf<Default>(context.target, column, 'default');
  const notNull = partOf<NotNull>(context.target, column, 'not null');
  return words(
    table.props.ofType ? quoteIdent(column.facts.column) : columnDefinition(column),
    value && isInline(value) && `DEFAULT ${value.props.expression}`,
    notNull?.props.valid && notNullClause(notNull, context),
  );
}

function createTable(table: Table, context: Context): string {
  const { name, props } = table;
  const parents = parentLinks(context.target, name).filter((link) => !link.props.bound);
  const columns = columnsOf(context.target, name).filter((column) => isListed(column, context.target));
  return words(
    'CREATE',
    props.unlogged && 'UNLOGGED',
    table.target,
    props.ofType && `OF ${props.ofType}`,
    block(columns.map((column) => columnLine(column, table, context))),
    parents.length && `INHERITS (${parents.map((link) => link.facts.parent).join(', ')})`,
    props.partitionKey && `PARTITION BY ${props.partitionKey}`,
    props.accessMethod && `USING ${props.accessMethod}`,
    withClause(props.options),
    props.server && `SERVER ${props.server}`,
    optionsClause(null, props.foreignOptions),
  );
}

/** A child starts with its parents' defaults, which it may since have dropped. */
function dropInheritedDefaults({ name }: Table, { target }: Context): string[] {
  return columnsOf(target, name)
    .filter((column) => !partOf(target, column, 'default'))
    .filter((column) =>
      inheritedFrom(target, column, column.facts.column).some(
        ({ link, key }) => !link.props.bound && target.children(key).some((part) => part.kind === 'default'),
      ),
    )
    .map((column) => `ALTER TABLE ONLY ${name} ALTER COLUMN ${quoteIdent(column.facts.column)} DROP DEFAULT`);
}

const alterable = ({ props: from }: Table, { props: to }: Table, version: number): boolean =>
  from.partitionKey === to.partitionKey &&
  from.server === to.server &&
  (from.accessMethod === to.accessMethod || version >= 15);

/** A logged table cannot reference an unlogged one. */
function persistenceOrder({ name, key, props }: Table, { current, target }: Migration): Order {
  if (tableOf(current, name)?.props.unlogged === props.unlogged) return {};
  const keys = current
    .dependents(key)
    .filter(({ kind, relation }) => kind === 'foreign key' && props.unlogged !== (relation === name));
  const others = keys
    .filter((each) => target.has(each.key))
    .flatMap(({ needs }) => needs.filter((need) => need !== key && need.startsWith('relation ')));
  return { afterDropping: keysOf(keys), afterCreating: others };
}

export const table = defineKind<TableProps, TableProps>({
  name: 'table',
  section: 'needed',
  grantAs: 'TABLE',
  source: () => ({
    catalog: 'pg_class',
    from: 'pg_class c',
    where: "relkind IN ('r', 'p', 'f')",
    oid: 'c.oid',
    relation: 'c.oid',
    deparsed: {
      partitionKey: "CASE WHEN relkind = 'p' THEN pg_get_partkeydef(c.oid) END",
      accessMethod: 'CASE WHEN relam NOT IN (0, 2) THEN (SELECT quote_ident(amname) FROM pg_am WHERE oid = relam) END',
      ofType: 'format_type(nullif(reloftype, 0), NULL)',
      server: `CASE WHEN relkind = 'f' THEN
        (SELECT quote_ident(srvname) FROM pg_foreign_table JOIN pg_foreign_server s ON s.oid = ftserver WHERE ftrelid = c.oid) END`,
    },
    plain: {
      unlogged: "relpersistence = 'u'",
      options: storageOptions('c'),
      foreignOptions: `CASE WHEN relkind = 'f' THEN (SELECT ${foreignOptions('ftoptions')} FROM pg_foreign_table WHERE ftrelid = c.oid) END`,
    },
    owner: 'relowner',
    acl: 'relacl',
  }),
  build: ({ partitionKey, unlogged, options, accessMethod, ofType, server, foreignOptions: foreign }, { name }) => ({
    name,
    key: relationKey(name),
    target: `${server ? 'FOREIGN ' : ''}TABLE ${name}`,
    slots: [name],
    props: { partitionKey, unlogged, options, accessMethod, ofType, server, foreignOptions: foreign },
    facts: {},
  }),
  // The tie to a parent table is the inheritance's.
  keepsNeed: (need) => !/^(relation|column) /.test(need),
  create: (object, context) => [
    { sql: createTable(object, context), hazards: secretsLeftOut(object.props.foreignOptions) },
    ...dropInheritedDefaults(object, context),
  ],
  alterable,
  alter: ({ props: from, key }, { name, target, props: to }, context) => {
    const hazards: Hazard[] = [rewrites(name)];
    return [
      from.unlogged !== to.unlogged && { sql: `ALTER ${target} SET ${to.unlogged ? 'UNLOGGED' : 'LOGGED'}`, hazards },
      ...(from.unlogged === to.unlogged ? [] : restorePersistence(key, to.unlogged, context)),
      from.accessMethod !== to.accessMethod && {
        sql: `ALTER ${target} SET ACCESS METHOD ${to.accessMethod ?? 'heap'}`,
        hazards,
      },
      from.ofType !== to.ofType && `ALTER ${target} ${to.ofType ? `OF ${to.ofType}` : 'NOT OF'}`,
      ...alterOptions(`ALTER ${target}`, from.options, to.options),
      alterForeignOptions(`ALTER ${target}`, from.foreignOptions, to.foreignOptions),
    ];
  },
  order: (object, verb, migration) => (verb === 'alter' ? persistenceOrder(object, migration) : {}),
  loses: (from, to, version) =>
    from.props.server || (to && alterable(from, to, version)) ? undefined : `every row of table ${from.name}`,
});
