import { quoteIdent } from '../../../core/names';
import { defineKind, type Migration, type Order } from '../kind';
import { type KindName, memberKey, relationKey, type Schema, type SchemaObject } from '../model';
import {
  childLinks,
  type Column,
  columnsOf,
  createsTable,
  dropsTable,
  familyOf,
  hasIndex,
  type Inheritance,
  keysOf,
  lineageOf,
  namesakesOf,
  parentLinks,
  type Trigger,
} from '../tables';
import { columnDefinition } from './column';

export const inheritanceKey = (child: string, parent: string): string => `inheritance ${child} of ${parent}`;

/** A partition under a foreign key's target cannot be dropped until it is detached. */
function isReferenced(schema: Schema, { props, facts }: Inheritance): boolean {
  const referenced = schema.dependents(relationKey(facts.parent)).some(({ kind }) => kind === 'foreign key');
  return (
    props.bound !== null && (referenced || parentLinks(schema, facts.parent).some((link) => isReferenced(schema, link)))
  );
}

/** The parent's parts of these kinds that are in one schema and not in the other. */
const onlyIn = (one: Schema, other: Schema, parent: string, kinds: readonly KindName[]): SchemaObject[] =>
  one.on(parent).filter(({ kind, key }) => kinds.includes(kind) && other.get(key)?.relation !== parent);

function leavingOrder(link: Inheritance, migration: Migration): Order {
  const { current, target, version } = migration;
  const gained = (kinds: KindName[]): SchemaObject[] =>
    lineageOf(current, link.facts.parent).flatMap((table) => onlyIn(target, current, table, kinds));
  // A parent's index that is made while it lacks one of this partition's stays invalid.
  if (dropsTable(migration, link))
    return link.props.bound ? { beforeCreating: keysOf(gained(['constraint', 'index']).filter(hasIndex)) } : {};
  const successors = parentLinks(target, link.relation).filter(
    (other) => !link.props.bound && !other.props.bound && other.key !== link.key,
  );
  if (!successors.length) {
    // It must not take along a rule that its parent gains.
    return { beforeCreating: keysOf(gained(['not null', 'constraint', 'index'])) };
  }
  // A column that never lacks a parent stays inherited, so the new parent comes first. From 18 so does a NOT NULL.
  const notNulls = version >= 18 ? successors.flatMap((other) => target.on(other.facts.parent, 'not null')) : [];
  return { afterCreating: keysOf([...successors, ...notNulls]) };
}

/** ATTACH clones the parent's triggers, and fails where the partition has one of the same name. */
function clashingTriggers({ relation = '', facts }: Inheritance, { current, target }: Migration): Trigger[] {
  const own = familyOf(current, relation).flatMap((table) => current.on<Trigger>(table, 'trigger'));
  const above = own.length ? [...lineageOf(current, facts.parent), ...lineageOf(target, facts.parent)] : [];
  return own.flatMap((trigger) => namesakesOf(current, trigger, above).flatMap((other) => [trigger, other]));
}

function joiningOrder(link: Inheritance, migration: Migration): Order {
  const { current, target } = migration;
  const { relation, props, facts } = link;
  const isNew = createsTable(migration, link);
  if (isNew && !props.bound) {
    const notNulls = migration.creating(relationKey(facts.parent)) ? target.on(facts.parent, 'not null') : [];
    return { afterCreating: keysOf([...columnsOf(target, facts.parent), ...notNulls]) };
  }
  // The child lacks what its parent is about to lose, or has its own, which would go with the parent's.
  const lost = onlyIn(current, target, facts.parent, ['not null', 'constraint', ...(isNew ? [] : ['column' as const])]);
  if (props.bound)
    lost.push(...lineageOf(target, facts.parent).flatMap((table) => onlyIn(current, target, table, ['foreign key'])));
  if (props.bound && !isNew) {
    // An index or foreign key of its own that fits the parent's becomes part of that, and can no longer be dropped.
    const own = familyOf(current, relation ?? '').flatMap((table) => current.on(table));
    lost.push(
      ...onlyIn(current, target, facts.parent, ['index']),
      ...own.filter((object) => hasIndex(object) || object.kind === 'foreign key'),
      ...clashingTriggers(link, migration),
    );
  }
  const columns = (schema: Schema): Column[] => [...columnsOf(schema, facts.parent), ...columnsOf(schema, relation)];
  // Their bounds may overlap ours.
  const siblings = childLinks(current, facts.parent);
  return {
    afterCreating: keysOf([...columns(target), ...target.on(relation, 'not null')]),
    afterDropping: keysOf([
      ...lost,
      ...(props.bound ? [...columns(current), ...siblings] : []),
      // A partition has no other parent.
      ...parentLinks(current, relation).filter((other) => props.bound ?? other.props.bound),
    ]),
  };
}

/** INHERITS and PARTITION OF. A partition is made on its own and then attached, so that its indexes keep their names. */
export const inheritance = defineKind<
  Inheritance['props'] & Inheritance['facts'],
  Inheritance['props'],
  Inheritance['facts']
>({
  name: 'inheritance',
  section: 'needed',
  source: () => ({
    catalog: 'pg_class',
    property: true,
    from: 'pg_inherits JOIN pg_class c ON c.oid = inhrelid',
    where: "relkind IN ('r', 'p', 'f')",
    onlyIf: 'pg_inherits',
    oid: 'inhrelid',
    relation: 'inhrelid',
    deparsed: { parent: 'inhparent::regclass::text', bound: 'pg_get_expr(relpartbound, 0)' },
    facts: {
      position: 'inhseqno',
      foreignKeys: `ARRAY(SELECT k.conname::text FROM pg_constraint k JOIN pg_constraint above ON above.oid = k.conparentid
        WHERE k.conrelid = inhrelid AND k.contype = 'f' AND above.conrelid = inhparent ORDER BY 1)`,
    },
  }),
  build: ({ parent, bound, position, foreignKeys }, { name }) => ({
    name: `${name} of ${parent}`,
    needs: [relationKey(parent)],
    props: { bound },
    facts: { parent, position, foreignKeys },
  }),
  create: (link, context) => {
    const { relation = '', props, facts } = link;
    const subscribersOwn = columnsOf(context.target, facts.parent).filter(
      (column) => !context.target.has(memberKey('column', relation, column.facts.column)),
    );
    const additions = subscribersOwn.map((column) => `ALTER TABLE ${relation} ADD COLUMN ${columnDefinition(column)}`);
    if (!props.bound) return [...additions, `ALTER TABLE ${relation} INHERIT ${facts.parent}`];
    return [
      ...additions,
      {
        sql: `ALTER TABLE ${facts.parent} ATTACH PARTITION ${relation} ${props.bound}`,
        hazards: createsTable(context, link)
          ? []
          : [{ kind: 'long-lock', message: `Blocks apply and readers while it scans ${relation}.` }],
      },
    ];
  },
  drop: (link, context) => {
    const { relation, props, facts } = link;
    if (!props.bound) return [`ALTER TABLE ${relation} NO INHERIT ${facts.parent}`];
    // DETACH leaves it the copies as its own. Those that it is to have are added in post-data, like any other.
    const copies = dropsTable(context, link) ? [] : facts.foreignKeys;
    return [
      `ALTER TABLE ${facts.parent} DETACH PARTITION ${relation}`,
      ...copies.map((name) => `ALTER TABLE ${relation} DROP CONSTRAINT IF EXISTS ${quoteIdent(name)}`),
    ];
  },
  carrier: (link, verb, migration) =>
    verb === 'drop'
      ? isReferenced(migration.current, link)
        ? link.key
        : undefined
      : !link.props.bound && createsTable(migration, link)
        ? link.parent
        : undefined,
  order: (link, verb, migration) => (verb === 'drop' ? leavingOrder : joiningOrder)(link, migration),
});
