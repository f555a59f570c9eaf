import { defineKind, type Migration, type Order } from '../kind';
import { type KindName, memberKey, relationKey, type Schema, type SchemaObject } from '../model';
import {
  childLinks,
  type Column,
  columnsOf,
  createsTable,
  dropsTable,
  familyOf,
  type Inheritance,
  isKey,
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
const onlyIn = (one: Schema, other: Schema, { facts }: Inheritance, kinds: readonly KindName[]): SchemaObject[] =>
  one.on(facts.parent).filter(({ kind, key }) => kinds.includes(kind) && other.get(key)?.relation !== facts.parent);

function leavingOrder(link: Inheritance, migration: Migration): Order {
  const { current, target, version } = migration;
  if (dropsTable(migration, link)) return {};
  const successors = parentLinks(target, link.relation).filter(
    (other) => !link.props.bound && !other.props.bound && other.key !== link.key,
  );
  if (!successors.length) {
    // It must not take along a rule that its parent gains. But a primary key comes before the backlog, which may need it attached.
    const gained = onlyIn(target, current, link, ['not null', 'constraint']);
    const early = new Set(gained.filter(isKey).flatMap(({ key, needs }) => [key, ...needs]));
    return { beforeCreating: keysOf(gained).filter((key) => !early.has(key)) };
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
  const lost = onlyIn(current, target, link, isNew ? [] : ['column', 'not null', 'constraint']);
  if (props.bound && !isNew)
    lost.push(...onlyIn(current, target, link, ['index']), ...clashingTriggers(link, migration));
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
    facts: { position: 'inhseqno' },
  }),
  build: ({ parent, bound, position }, { name }) => ({
    name: `${name} of ${parent}`,
    needs: [relationKey(parent)],
    props: { bound },
    facts: { parent, position },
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
  drop: ({ relation, props, facts }) => [
    props.bound
      ? `ALTER TABLE ${facts.parent} DETACH PARTITION ${relation}`
      : `ALTER TABLE ${relation} NO INHERIT ${facts.parent}`,
  ],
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
