import { closure, memoize, weakCache } from '../../../core/collections';
import { quoteIdent, quoteLiteral } from '../../../core/names';
import { words } from '../clauses';
import { columnNames } from '../fragments';
import { defineKind, type Migration, type Order, type Statement, type Verb } from '../kind';
import type { Schema, SchemaObject } from '../model';
import {
  type Conditional,
  childLinks,
  createsTable,
  dropsTable,
  hasIndex,
  isPartitioned,
  keysOf,
  linksAbove,
  losesPartition,
  parentLinks,
  tableOf,
} from '../tables';

/** What pg_get_indexdef prints from USING on. */
export function indexBody(definition: string): string {
  return definition.replace(/^(?:"[^"]*"|[^"])*? (?=USING )/, '');
}

export const attachmentOf = ({ key }: SchemaObject, schema: Schema): SchemaObject | undefined =>
  schema.children(key).find(({ kind }) => kind === 'index attachment');

/** The index or key of the parent table that a partition's own is attached to. */
export function attachedTo(object: SchemaObject, schema: Schema): string | undefined {
  return attachmentOf(object, schema)?.needs.find((need) => need !== object.key && /^(index|constraint) /.test(need));
}

export function attachmentsBelow(schema: Schema, keys: string[]): SchemaObject[] {
  const indexes = closure(
    keys.filter((key) => /^(index|constraint) /.test(key)),
    (key) => keysOf(schema.dependents(key).filter(({ kind }) => kind === 'index' || kind === 'constraint')),
  );
  return [...indexes].flatMap((key) =>
    schema.dependents(key).filter(({ kind, parent }) => kind === 'index attachment' && parent !== key),
  );
}

/** Each partition's index asks about its parent's. */
const answersIn = memoize<Schema, ReturnType<typeof weakCache<SchemaObject, boolean>>>(weakCache);

/** False where the subscriber has partitions of its own, whose indexes the server must then name and build. */
export function isBuiltByPartition(index: SchemaObject, target: Schema): boolean {
  const { key, relation } = index;
  return answersIn(target)(index, () => {
    const attached = target.dependents(key).filter(({ kind, parent }) => kind === 'index attachment' && parent !== key);
    return isPartitioned(target, relation) && attached.length >= childLinks(target, relation).length;
  });
}

/** Made before a partition leaves, it would stay invalid. Apply finds rows by the partitions' own, which are made first. */
export function waitsForDetach(object: SchemaObject, migration: Migration): boolean {
  return (
    losesPartition(migration, object.relation) &&
    !createsTable(migration, object) &&
    isBuiltByPartition(object, migration.target)
  );
}

/** The server would build a partition's index under a name of its own, along with one further up, unless it finds one. */
function precedesParent(object: SchemaObject, migration: Migration): boolean {
  const parent = migration.target.get(attachedTo(object, migration.target));
  if (!parent || !migration.creating(parent.key)) return false;
  if (waitsForDetach(parent, migration)) return true;
  return !isBuiltByPartition(parent, migration.target) || precedesParent(parent, migration);
}

/** An attached index cannot be dropped alone; it goes with its table, or with its parent's index. */
export function indexCarrier(object: SchemaObject, verb: Verb, migration: Migration): string | undefined {
  if (verb !== 'drop') return undefined;
  if (dropsTable(migration, object)) return attachedTo(object, migration.current) && object.parent;
  const detached = parentLinks(migration.current, object.relation).some(({ key }) => migration.dropping(key));
  return detached ? undefined : attachedTo(object, migration.current);
}

/** A table that is attached gets a copy of each index above it, and one that is about to go may hold a name or an index of ours. */
function copiedOnAttach({ relation = '' }: SchemaObject, migration: Migration): SchemaObject[] {
  const { current, target } = migration;
  return linksAbove(target, relation)
    .filter(({ key, props }) => props.bound && migration.creating(key))
    .flatMap(({ facts }) => current.on(facts.parent).filter(hasIndex));
}

/** ATTACH PARTITION would build the parent's indexes under names of its own, unless it finds them there or the parent has none yet. */
function lookingFor(object: SchemaObject, migration: Migration): string[] {
  const parent = attachedTo(object, migration.target);
  return [
    ...(parent && !migration.creating(parent) ? keysOf(parentLinks(migration.target, object.relation)) : []),
    ...(parent && precedesParent(object, migration) ? [parent] : []),
  ];
}

/** What looks for a partitioned index takes only a valid one, and it is valid once all those below it are attached. */
export function attachmentOrder(attachment: SchemaObject, verb: Verb, migration: Migration): Order {
  const above = (object: SchemaObject): SchemaObject[] => {
    const parent = migration.target.get(attachedTo(object, migration.target));
    return parent && migration.creating(parent.key) ? [parent, ...above(parent)] : [];
  };
  const index = verb === 'create' && migration.target.get(attachment.parent);
  return index ? { beforeCreating: above(index).flatMap((each) => lookingFor(each, migration)) } : {};
}

export function indexOrder(object: SchemaObject, verb: Verb, migration: Migration): Order {
  const { relation } = object;
  if (verb === 'drop') {
    const links = [...parentLinks(migration.current, relation), ...childLinks(migration.current, relation)];
    return { afterDropping: dropsTable(migration, object) ? [] : keysOf(links.filter((link) => link.props.bound)) };
  }
  return {
    afterCreating:
      verb === 'create' ? keysOf(childLinks(migration.target, relation).filter((link) => link.props.bound)) : [],
    afterDropping: verb === 'create' ? keysOf(copiedOnAttach(object, migration)) : [],
    beforeCreating: lookingFor(object, migration),
  };
}

export function leftoverIndex(name: string): Statement['leftover'] {
  return {
    exists: `SELECT NOT indisvalid FROM pg_index WHERE indexrelid = to_regclass(${quoteLiteral(name)})`,
    drop: `DROP INDEX CONCURRENTLY ${name}`,
  };
}

export interface IndexProps {
  unique: boolean;
  body: string;
  valid: boolean;
  /** Statistics targets of expression columns, each as `number SET STATISTICS target`. */
  statistics: string[] | null;
}

export interface IndexFacts extends Conditional {
  /** Quoted. */
  index: string;
  /** Present where it could be a replica identity, if these are NOT NULL. */
  keyColumns: string[] | null;
}

export const index = defineKind<Omit<IndexProps, 'body'> & IndexFacts & { definition: string }, IndexProps, IndexFacts>(
  {
    name: 'index',
    section: 'post-data',
    restricts: ({ props }) => props.unique,
    source: () => ({
      catalog: 'pg_class',
      from: 'pg_index JOIN pg_class c ON c.oid = indexrelid',
      where:
        "NOT indisprimary AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = indrelid AND conindid = indexrelid AND contype IN ('u', 'x'))",
      oid: 'indexrelid',
      relation: 'indrelid',
      deparsed: { definition: 'pg_get_indexdef(indexrelid)' },
      plain: {
        index: 'relname',
        unique: 'indisunique',
        // A partitioned index is invalid for as long as an attachment is missing, which shows by itself.
        valid: "indisvalid OR relkind = 'I'",
        statistics: `CASE WHEN indexprs IS NOT NULL THEN (SELECT array_agg(attnum || ' SET STATISTICS ' || attstattarget ORDER BY attnum)
        FROM pg_attribute WHERE attrelid = indexrelid AND attstattarget >= 0) END`,
      },
      facts: {
        isConditional: 'indpred IS NOT NULL',
        keyColumns: `CASE WHEN indisunique AND indimmediate AND indisvalid AND indpred IS NULL AND indexprs IS NULL THEN ${columnNames('indrelid', '(indkey::int2[])[0:indnkeyatts - 1]')} END`,
      },
    }),
    build: (row, relation) => {
      const name = `${relation.schema}.${quoteIdent(row.index)}`;
      const { unique, valid, statistics } = row;
      return {
        name,
        slots: [name],
        props: { unique, body: indexBody(row.definition), valid, statistics },
        facts: { index: quoteIdent(row.index), keyColumns: row.keyColumns, isConditional: row.isConditional },
      };
    },
    create: (object, context) => {
      const { relation, props, facts } = object;
      const partitioned = isPartitioned(context.target, relation);
      const stored = !partitioned && tableOf(context.target, relation) !== undefined;
      const concurrently = stored && context.live(relation);
      const only = isBuiltByPartition(object, context.target) && 'ONLY';
      const create = (how?: string | false): string =>
        words('CREATE', props.unique && 'UNIQUE', 'INDEX', how, facts.index, 'ON', only, relation, props.body);
      return [
        {
          sql: create(concurrently && 'CONCURRENTLY'),
          plain: create(),
          mode: concurrently ? 'concurrently' : undefined,
          leftover: concurrently ? leftoverIndex(object.name) : undefined,
          hazards:
            (stored || (partitioned && !isBuiltByPartition(object, context.target))) &&
            !concurrently &&
            !createsTable(context, object)
              ? [{ kind: 'long-lock', message: `Blocks apply while it builds an index on ${relation}.` }]
              : [],
        },
        ...(props.statistics ?? []).map((setting) => `ALTER ${object.target} ALTER COLUMN ${setting}`),
      ];
    },
    drop: ({ name, relation }, context) => [
      context.live(relation) && !isPartitioned(context.current, relation)
        ? { sql: `DROP INDEX CONCURRENTLY ${name}`, plain: `DROP INDEX ${name}`, mode: 'concurrently' }
        : `DROP INDEX ${name}`,
    ],
    carrier: indexCarrier,
    order: indexOrder,
  },
);
