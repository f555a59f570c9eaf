import { groupBy, memoize } from '../../../core/collections';
import { parseName, quoteIdent, withSuffix } from '../../../core/names';
import type { Hazard } from '../../plan/plan';
import { words } from '../clauses';
import { type Context, defineKind, type Migration, type Order, type Statements, type Verb } from '../kind';
import { memberKey, relationKey, type Schema, type SchemaObject } from '../model';
import {
  alterTableToDrop,
  childLinks,
  type Column,
  copiesInPartitions,
  createsTable,
  droppedAfterParents,
  dropsTable,
  familyOf,
  inheritedFrom,
  keysOf,
  losesPartition,
  nameOfNotNull as nameOf,
  type NotNull,
  tableOf,
} from '../tables';
import { isListed } from './column';
import { leftoverConstraint, validation } from './constraint';

const CONSTRAINTS = new Set(['not null', 'constraint', 'foreign key', 'domain constraint']);

function nameInSchema(constraint: SchemaObject): string {
  const [schema, , name] = parseName(constraint.name);
  return JSON.stringify([schema, constraint.kind === 'not null' ? nameOf(constraint as NotNull) : name]);
}

const constraintsByName = memoize((schema: Schema) =>
  groupBy(
    [...schema].filter(({ kind }) => CONSTRAINTS.has(kind)),
    nameInSchema,
  ),
);

const namesakeOnTable = (notNull: NotNull): string => memberKey('constraint', notNull.relation ?? '', nameOf(notNull));

/** The server passes over the usual name if any constraint in the schema has it, as a partition's or a LIKE copy's may. */
function nameToSpell(notNull: NotNull, { current, target, version }: Migration): string | null {
  if (version < 18) return null;
  const { key, props, facts } = notNull;
  if (props.constraint !== null || !facts.named || target.has(namesakeOnTable(notNull))) return props.constraint;
  const bearers = constraintsByName(current).get(nameInSchema(notNull)) ?? [];
  return facts.sharesName || bearers.some((bearer) => bearer.key !== key) ? facts.defaultName : null;
}

/** SET NOT NULL cannot make these, and a plain one in their place would reject rows that they let be. */
const needs18 = ({ props }: NotNull): boolean => props.noInherit || !props.valid;

export function notNullClause(notNull: NotNull, migration: Migration): string {
  const name = nameToSpell(notNull, migration);
  return words(name && `CONSTRAINT ${quoteIdent(name)}`, 'NOT NULL', notNull.props.noInherit && 'NO INHERIT');
}

function setNotNull(notNull: NotNull, context: Context): Statements {
  const { relation, props, facts } = notNull;
  const table = `ALTER TABLE ${relation}`;
  const column = quoteIdent(facts.column);
  const name = nameToSpell(notNull, context);
  const set =
    name !== null || needs18(notNull)
      ? words(
          `${table} ADD`,
          name && `CONSTRAINT ${quoteIdent(name)}`,
          `NOT NULL ${column}`,
          props.noInherit && 'NO INHERIT',
          !props.valid && 'NOT VALID',
        )
      : `${table} ALTER COLUMN ${column} SET NOT NULL`;
  if (!props.valid || createsTable(context, notNull) || tableOf(context.target, relation)?.props.server) return [set];
  const mayFail: Hazard = {
    kind: 'may-fail',
    message: `Making ${notNull.name} NOT NULL fails if a row still has no value by then; a catch-up or a resync fills it.`,
  };
  if (!context.live(relation)) {
    return [
      {
        sql: set,
        hazards: [mayFail, { kind: 'long-lock', message: `Blocks apply and readers while it scans ${relation}.` }],
      },
    ];
  }
  // A validated CHECK lets SET NOT NULL skip its scan, which it would make under an exclusive lock.
  const check = quoteIdent(withSuffix(facts.column, '_is_not_null'));
  return [
    {
      sql: `${table} DROP CONSTRAINT IF EXISTS ${check}, ADD CONSTRAINT ${check} CHECK (${column} IS NOT NULL)${props.noInherit ? ' NO INHERIT' : ''} NOT VALID`,
      leftover: leftoverConstraint(relation, check, 'true'),
    },
    { ...validation(relation, check), mode: 'alone', hazards: [mayFail] },
    set,
    `${table} DROP CONSTRAINT ${check}`,
  ];
}

/** One that comes from a parent gets the parent's name for good, so one with another name must be there before theirs. */
function parentsNamedOtherwise(notNull: NotNull, { target }: Migration): string[] {
  return inheritedFrom(target, notNull, notNull.facts.column).flatMap(({ key }) => {
    const parent = target.get<NotNull>(key);
    return notNull.facts.named && parent && nameOf(parent) !== nameOf(notNull) ? key : [];
  });
}

/** It cannot be renamed while it is inherited, and its new name goes to whatever inherits it just then. */
function renameOrder(notNull: NotNull, { current, target }: Migration): Order {
  const ties = (schema: Schema): string[] => [
    ...inheritedFrom(schema, notNull, notNull.facts.column).flatMap(({ link, key }) => [link.key, key]),
    ...keysOf(childLinks(schema, notNull.relation)),
  ];
  const isRenamed = current.get<NotNull>(notNull.key)?.props.constraint !== notNull.props.constraint;
  return isRenamed ? { afterDropping: ties(current), beforeCreating: ties(target) } : {};
}

function order(notNull: NotNull, verb: Verb, migration: Migration): Order {
  if (verb === 'drop') {
    const copies = familyOf(migration.current, notNull.relation ?? '').map((table) =>
      memberKey('not null', table, notNull.facts.column),
    );
    const users = keysOf(copies.flatMap((key) => migration.current.dependents(key)));
    return { afterDropping: [...droppedAfterParents(migration, notNull, notNull.facts.column), ...users] };
  }
  if (verb === 'alter') return renameOrder(notNull, migration);
  return createsTable(migration, notNull) ? {} : { beforeCreating: parentsNamedOtherwise(notNull, migration) };
}

function carrier(notNull: NotNull, migration: Migration): string | undefined {
  const parents = inheritedFrom(migration.target, notNull, notNull.facts.column);
  if (!createsTable(migration, notNull)) {
    if (parentsNamedOtherwise(notNull, migration).length) return undefined;
    // The parent's waits for a partition that leaves, and a key of this table cannot wait with it.
    return parents.find(
      ({ link, key }) =>
        migration.creating(key) && !migration.creating(link.key) && !losesPartition(migration, link.facts.parent),
    )?.key;
  }
  const column = migration.target.get<Column>(notNull.parent);
  const inline = notNull.props.valid && column && isListed(column, migration.target);
  return inline || parents.length ? relationKey(notNull.relation ?? '') : undefined;
}

const HAS_CHILD = 'EXISTS (SELECT FROM pg_inherits WHERE inhparent = attrelid)';
const USUAL_NAME = "relname || '_' || attname || '_not_null'";
// Only the usual name is looked up: each of thousands of partitions would count all the others.
const SHARES_USUAL_NAME = `CASE WHEN conname::text = ${USUAL_NAME} THEN (SELECT count(*) > 1 FROM pg_constraint other
  WHERE other.conname = pg_constraint.conname AND other.connamespace = c.relnamespace) ELSE false END`;

export const notNull = defineKind<NotNull['props'] & NotNull['facts'], NotNull['props'], NotNull['facts']>({
  name: 'not null',
  // Rows still in the backlog may predate it.
  section: (object, migration) => (createsTable(migration, object) ? 'needed' : 'post-data'),
  restricts: () => true,
  source: ({ version, common }) => ({
    catalog: 'pg_class',
    property: true,
    // From 18 it has a row in pg_constraint. A name that the server chose is no difference.
    from: `pg_attribute JOIN pg_class c ON c.oid = attrelid
      ${version >= 18 ? "LEFT JOIN pg_constraint ON conrelid = attrelid AND contype = 'n' AND conkey[1] = attnum" : ''}`,
    where: "attnotnull AND attnum > 0 AND NOT attisdropped AND c.relkind IN ('r', 'p', 'f')",
    oid: 'attrelid',
    relation: 'attrelid',
    plain: {
      column: 'attname',
      constraint: common >= 18 ? `nullif(conname::text, ${USUAL_NAME})` : 'NULL',
      valid: version >= 18 ? 'convalidated IS NOT false' : 'true',
      // Without a child it is as good as a plain one, which an older server can have.
      noInherit: version >= 18 ? `connoinherit IS true${common >= 18 ? '' : ` AND ${HAS_CHILD}`}` : 'false',
    },
    facts: {
      named: String(common >= 18),
      // Asked of the server, since tables that are equal on both sides are not read.
      sharesName: common >= 18 ? SHARES_USUAL_NAME : 'false',
    },
  }),
  build: ({ column, constraint, valid, noInherit, named, sharesName }, relation) => ({
    name: `${relation.name}.${quoteIdent(column)}`,
    parent: memberKey('column', relation.name, column),
    props: { constraint, valid, noInherit },
    facts: { column, named, sharesName, defaultName: `${relation.bareName}_${column}_not_null` },
  }),
  create: setNotNull,
  alterable: ({ props: from }, { props: to }) => from.noInherit === to.noInherit && (to.valid || !from.valid),
  alter: (from, to, { version }) => {
    const [before, after] = [quoteIdent(nameOf(from)), quoteIdent(nameOf(to))];
    return [
      version >= 18 && before !== after && `ALTER TABLE ${to.relation} RENAME CONSTRAINT ${before} TO ${after}`,
      from.props.valid !== to.props.valid && validation(to.relation, after),
    ];
  },
  // Also for a column that is dropped later, since rows without it may arrive before then.
  drop: (object, context) =>
    dropsTable(context, object)
      ? []
      : [`${alterTableToDrop(context, object.relation)} ALTER COLUMN ${quoteIdent(object.facts.column)} DROP NOT NULL`],
  carrier: (object, verb, migration) =>
    verb === 'create'
      ? carrier(object, migration)
      : verb === 'drop' && !dropsTable(migration, object)
        ? object.key
        : undefined,
  takesAlong: (object, migration) => copiesInPartitions(migration, object, object.facts.column),
  order,
  requires: (notNull) =>
    needs18(notNull) && [18, `NOT NULL constraints that are ${notNull.props.valid ? 'NO INHERIT' : 'NOT VALID'}`],
});
