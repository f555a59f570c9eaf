import { closure, memoize } from '../../core/collections';
import type { Options } from './clauses';
import type { Migration } from './kind';
import { type KindName, memberKey, relationKey, type Schema, type SchemaObject } from './model';

// The parts of a table know about each other. What they share is here, so that no kind imports another.

export interface TableProps {
  partitionKey: string | null;
  unlogged: boolean;
  options: Options;
  accessMethod: string | null;
  ofType: string | null;
  server: string | null;
  foreignOptions: Options;
}
export type Table = SchemaObject<TableProps>;

export interface ColumnProps {
  type: string;
  collation: string | null;
  generated: 'STORED' | 'VIRTUAL' | null;
  expression: string | null;
  storage: string | null;
  compression: string | null;
  statistics: number | null;
  options: Options;
  foreignOptions: Options;
}
export interface ColumnFacts {
  column: string;
  position: number;
  /** Declared in the table itself, and not only inherited. */
  local: boolean;
  /** The type under any domain. */
  baseType: string;
  defaultStorage: string;
  /** Its type cannot be compared. It is only looked up for a table that has no key, or logs whole rows. */
  lacksEquality?: boolean;
  /** The value that rows older than the column show, where the server still knows it. */
  missingValue: string | null;
}
export type Column = SchemaObject<ColumnProps, ColumnFacts>;

export type Default = SchemaObject<{ expression: string }, { column: string; volatile: boolean }>;
export type NotNull = SchemaObject<
  { constraint: string | null; valid: boolean; noInherit: boolean },
  // `named`: both servers give it a name, so that the names are compared.
  // `sharesName`: it has the usual name, and so has another constraint in its schema.
  { column: string; named: boolean; sharesName: boolean; defaultName: string }
>;

/** `bound` is null for INHERITS. `foreignKeys` names a partition's copies of its parent's. */
export type Inheritance = SchemaObject<
  { bound: string | null },
  { parent: string; position: number; foreignKeys: string[] }
>;

export interface ConstraintProps {
  type: 'c' | 'p' | 'u' | 'x';
  definition: string;
  valid: boolean;
  options: Options;
  indexComment: string | null;
}
/** A trigger with WHEN, or an index or exclusion constraint with WHERE. */
export interface Conditional {
  isConditional: boolean;
}
export interface ConstraintFacts extends Conditional {
  constraint: string;
  columns: string[];
  deferrable: boolean;
  local: boolean;
  noInherit: boolean;
  /** The part of its index's definition from USING on. */
  indexBody: string | null;
}
export type Constraint = SchemaObject<ConstraintProps, ConstraintFacts>;

export type ReplicaIdentity = SchemaObject<
  { mode: 'FULL' | 'NOTHING' | 'USING INDEX'; index: string | null },
  { columns: string[] }
>;
export type RowSecurity = SchemaObject<{ enabled: boolean; forced: boolean }, { ownerBypasses: boolean }>;
export type Trigger = SchemaObject<
  { sql: string; firing: string; isClone: boolean },
  { trigger: string } & Conditional
>;

export function tableOf(schema: Schema, relation: string | undefined): Table | undefined {
  const object = schema.get<Table>(relationKey(relation ?? ''));
  return object?.kind === 'table' ? object : undefined;
}

export function isPartitioned(schema: Schema, relation: string | undefined): boolean {
  return Boolean(tableOf(schema, relation)?.props.partitionKey);
}

export function isUnlogged(schema: Schema, relation: string | undefined): boolean {
  return Boolean(tableOf(schema, relation)?.props.unlogged);
}

export function columnsOf(schema: Schema, relation: string | undefined): Column[] {
  return schema.on<Column>(relation, 'column').sort((a, b) => a.facts.position - b.facts.position);
}

/** A column's default, NOT NULL or identity. */
export function partOf<T extends SchemaObject>(schema: Schema, column: Column, kind: KindName): T | undefined {
  return schema.get<T>(memberKey(kind, column.relation ?? '', column.facts.column));
}

/** Would an INSERT that leaves the column out still give it a value? */
export function fillsItself(schema: Schema, column: Column): boolean {
  return Boolean(column.props.generated ?? partOf(schema, column, 'default') ?? partOf(schema, column, 'identity'));
}

export function parentLinks(schema: Schema, relation: string | undefined): Inheritance[] {
  return schema.on<Inheritance>(relation, 'inheritance').sort((a, b) => a.facts.position - b.facts.position);
}

export function childLinks(schema: Schema, relation: string | undefined): Inheritance[] {
  return schema
    .dependents(relationKey(relation ?? ''))
    .filter((object): object is Inheritance => object.kind === 'inheritance' && object.relation !== relation);
}

export const keysOf = (objects: readonly SchemaObject[]): string[] => objects.map((object) => object.key);

/** The name under which a table's children have its NOT NULL or CHECK. Other rules are not inherited. */
export function inheritedAs(rule: SchemaObject): string | undefined {
  if (rule.kind === 'not null') return (rule as NotNull).props.noInherit ? undefined : (rule as NotNull).facts.column;
  const { props, facts } = rule as Constraint;
  return rule.kind === 'constraint' && props.type === 'c' && !facts.noInherit ? facts.constraint : undefined;
}

/** The namesakes that a column, NOT NULL or CHECK has in its table's parents, each with the link that leads there. */
export function inheritedFrom(
  schema: Schema,
  object: SchemaObject,
  name: string,
): { link: Inheritance; key: string }[] {
  return parentLinks(schema, object.relation)
    .map((link) => ({ link, key: memberKey(object.kind, link.facts.parent, name) }))
    .filter(({ key }) => {
      const namesake = schema.get(key);
      return namesake && (!/^(constraint|not null)$/.test(object.kind) || inheritedAs(namesake) !== undefined);
    });
}

export const nameOfNotNull = ({ props, facts }: NotNull): string => props.constraint ?? facts.defaultName;

export function createsTable(migration: Migration, object: SchemaObject): boolean {
  return migration.creating(relationKey(object.relation ?? ''));
}

export function dropsTable(migration: Migration, object: SchemaObject): boolean {
  return migration.dropping(relationKey(object.relation ?? ''));
}

const aboveLeavingPartitions = memoize(({ current, target }: Migration) => {
  const leaving = [...current].filter(
    (link): link is Inheritance => link.kind === 'inheritance' && !target.has(link.key),
  );
  return new Set(leaving.flatMap(({ props, facts }) => (props.bound ? lineageOf(current, facts.parent) : [])));
});

/** Does a partition at any depth leave this table? The backlog may still hold rows for it, so that is post-data. */
export const losesPartition = (migration: Migration, relation = ''): boolean =>
  aboveLeavingPartitions(migration).has(relation);

/** The parent's part that a partition's is a copy of, if the partition stays attached. */
export function originalOf(migration: Migration, object: SchemaObject, name: string): string | undefined {
  return inheritedFrom(migration.current, object, name).find(
    ({ link }) => link.props.bound && !migration.dropping(link.key),
  )?.key;
}

/**
 * What a partition inherits goes with its parent's. Children by INHERITS may keep theirs, so there the parent drops
 * with ONLY, and each child drops its own afterwards.
 */
export function droppedWithParent(migration: Migration, object: SchemaObject, name: string): string | undefined {
  const original = originalOf(migration, object, name);
  return original && migration.dropping(original) ? original : undefined;
}

/** The copies that go with it, as in `droppedWithParent`, though they should stay as their partitions' own. */
export function copiesInPartitions(migration: Migration, object: SchemaObject, name: string): string[] {
  return childLinks(migration.current, object.relation)
    .filter((link) => link.props.bound && !migration.dropping(link.key))
    .map(({ relation = '' }) => memberKey(object.kind, relation, name))
    .filter((key) => migration.target.get<SchemaObject<object, { local?: boolean }>>(key)?.facts.local);
}

export function droppedAfterParents(migration: Migration, object: SchemaObject, name: string): string[] {
  // A child that is leaving takes its copy with it.
  const children = childLinks(migration.current, object.relation);
  if (dropsTable(migration, object)) return keysOf(children.filter((link) => !dropsTable(migration, link)));
  return [
    ...inheritedFrom(migration.current, object, name).flatMap(({ link, key }) => [link.key, key]),
    ...keysOf(linksBelow(migration.current, object.relation ?? '')),
  ];
}

/** ALTER TABLE for the removal of something inheritable; see `droppedWithParent`. */
export function alterTableToDrop({ current }: Migration, relation: string | undefined): string {
  const only = childLinks(current, relation).some((link) => !link.props.bound);
  return `ALTER TABLE ${only ? 'ONLY ' : ''}${relation}`;
}

/** A default that calls a function of ours is set afterwards, since the function may need the table. */
export function isInline(value: Default): boolean {
  return !value.needs.some((need) => need.startsWith('function '));
}

/** The columns by which UPDATE and DELETE identify a row: a key's, all of them, or none. */
export function identityOf(schema: Schema, relation: string): string[] | 'full' | undefined {
  const [identity] = schema.on<ReplicaIdentity>(relation, 'replica identity');
  if (!identity) return primaryKeyOf(schema, relation);
  return identity.props.mode === 'FULL' ? 'full' : identity.facts.columns.length ? identity.facts.columns : undefined;
}

/** A deferrable key cannot identify rows. */
export function primaryKeyOf(schema: Schema, relation: string): string[] | undefined {
  return schema
    .on<Constraint>(relation, 'constraint')
    .find(({ props, facts }) => props.type === 'p' && !facts.deferrable)?.facts.columns;
}

/** The top of the partition tree that a table is in, or the table itself. */
export function partitionRoot(schema: Schema, relation: string): string {
  const link = parentLinks(schema, relation).find(({ props }) => props.bound);
  return link ? partitionRoot(schema, link.facts.parent) : relation;
}

/** A table, and then all that it inherits from. */
export function lineageOf(schema: Schema, relation: string): string[] {
  return [...closure([relation], (name) => parentLinks(schema, name).map(({ facts }) => facts.parent))];
}

/** A table with all that inherit from it, partitions included. */
export function familyOf(schema: Schema, relation: string): string[] {
  return [...closure([relation], (name) => childLinks(schema, name).map((link) => link.relation ?? ''))];
}

export const linksAbove = (schema: Schema, relation: string): Inheritance[] =>
  lineageOf(schema, relation).flatMap((table) => parentLinks(schema, table));

export const linksBelow = (schema: Schema, relation: string): Inheritance[] =>
  familyOf(schema, relation).flatMap((table) => childLinks(schema, table));

export const firesDuringApply = ({ props }: Trigger): boolean => 'AR'.includes(props.firing);

export const namesakesOf = (schema: Schema, { relation, facts }: Trigger, tables: readonly string[]): Trigger[] =>
  tables
    .filter((table) => table !== relation)
    .flatMap((table) => schema.on<Trigger>(table, 'trigger'))
    .filter((other) => other.facts.trigger === facts.trigger);

/** Those that a partition's trigger is a clone of, the nearest first. */
export const triggersAbove = (schema: Schema, clone: Trigger): Trigger[] =>
  clone.props.isClone ? namesakesOf(schema, clone, lineageOf(schema, clone.relation ?? '')) : [];

/** The value of a default that is the same on every server, whenever it is asked for. */
export function constantOf({ props }: Default): string | undefined {
  const [, quoted, bare] =
    /^(?:'((?:[^']|'')*)'::[^'()]+(?:\([\d,]+\))?|([\d.]+|true|false))$/.exec(props.expression) ?? [];
  return quoted?.replaceAll("''", "'") ?? bare;
}

/** A primary key or a replica identity. */
export function isKey(object: SchemaObject): boolean {
  return (
    object.kind === 'replica identity' || (object.kind === 'constraint' && (object as Constraint).props.type === 'p')
  );
}

/** The qualified name of an index, or of a key's. */
export const indexName = ({ slots }: SchemaObject): string => slots?.[0] ?? '';

export const hasIndex = ({ kind, slots }: SchemaObject): boolean =>
  (kind === 'index' || kind === 'constraint') && Boolean(slots?.length);
