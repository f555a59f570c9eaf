import { closure } from '../../core/collections';
import { qualify } from '../../core/names';
import type { ReceivedTable } from '../catalog/publications';
import { sendsColumn } from '../model/sent';
import { memberKey, relationKey, Schema, type SchemaObject } from './model';
import type { Reading } from './read/reading';
import {
  childLinks,
  type Column,
  columnsOf,
  familyOf,
  fillsItself,
  firesDuringApply,
  Inheritance,
  keysOf,
  nameOfNotNull,
  type NotNull,
  parentLinks,
  tableOf,
  type Trigger,
  inheritedFrom,
} from './tables';

export interface Scoped {
  /** What the subscriber should have. */
  wanted: Schema;
  /** The subscriber's objects that count. */
  compared: ReadonlySet<string>;
  /** Parts of published tables that cannot exist without something unpublished. */
  leftOut: SchemaObject[];
}

/** A failed CREATE INDEX CONCURRENTLY leaves one behind. It is nothing to copy. */
export const isInvalidIndex = (object: SchemaObject | undefined): boolean =>
  object?.kind === 'index' && !(object.props as { valid: boolean }).valid;

/**
 * The subscriber's name for a NOT NULL stands where PostgreSQL cannot rename it: it is inherited, or a child calls its
 * copy otherwise. It stands too in a `detached` table, which has no reason to bear the name of the publisher's parent.
 */
function withOwnNotNullNames({ publisher, subscriber }: Reading, detached?: ReadonlySet<string | undefined>): Schema {
  const stands = (own: NotNull): boolean => {
    const isInherited = (schema: Schema): boolean => inheritedFrom(schema, own, own.facts.column).length > 0;
    if (isInherited(publisher) && (isInherited(subscriber) || detached?.has(own.relation))) return true;
    return familyOf(subscriber, own.relation ?? '').some((table) => {
      const copy = own.props.noInherit ? own : subscriber.get<NotNull>(memberKey('not null', table, own.facts.column));
      return copy && nameOfNotNull(copy) !== nameOfNotNull(own);
    });
  };
  const adapt = (object: SchemaObject): SchemaObject => {
    const own = object.kind === 'not null' && subscriber.get<NotNull>(object.key);
    if (!own || own.props.constraint === (object as NotNull).props.constraint) return object;
    return stands(own) ? { ...object, props: { ...object.props, constraint: own.props.constraint } } : object;
  };
  return [...publisher].some((object) => adapt(object) !== object) ? new Schema([...publisher].map(adapt)) : publisher;
}

export function wholeDatabase(reading: Reading): Scoped {
  const { subscriber } = reading;
  const publisher = withOwnNotNullNames(reading);
  const invalid = closure(keysOf([...publisher].filter(isInvalidIndex)), (key) => keysOf(publisher.dependents(key)));
  return {
    wanted: new Schema([...publisher].filter(({ key }) => !invalid.has(key))),
    compared: new Set(keysOf([...subscriber]).filter((key) => !invalid.has(key))),
    leftOut: [],
  };
}

/** Does the subscriber partition this table as the publisher does, or have none of it yet? Any other layout is its own business. */
export function mirrors({ publisher, subscriber }: Pick<Reading, 'publisher' | 'subscriber'>, parent: string): boolean {
  const own = tableOf(subscriber, parent);
  if (!own) return !familyOf(publisher, parent).some((name) => tableOf(subscriber, name));
  const links = childLinks(subscriber, parent);
  const bounds = new Set(childLinks(publisher, parent).map(({ props }) => props.bound));
  const isTaken = childLinks(publisher, parent).some(
    ({ key, relation }) => tableOf(subscriber, relation) && !subscriber.has(key),
  );
  // A partition that the publisher has since dropped is no reason to think otherwise.
  const matches = (link: Inheritance): boolean =>
    publisher.get<Inheritance>(link.key)?.props.bound === link.props.bound;
  const renamed = links.some(
    (link) => !matches(link) && (bounds.has(link.props.bound) || link.props.bound === 'DEFAULT'),
  );
  return (
    own.props.partitionKey === tableOf(publisher, parent)?.props.partitionKey &&
    !isTaken &&
    !renamed &&
    (links.some(matches) || !links.length)
  );
}

/** The published tables, with the parents and partitions that they come with. Each maps to the table whose column list it follows. */
function tablesInScope(
  publisher: Schema,
  published: readonly ReceivedTable[],
  isMirrored: (parent: string) => boolean,
): Map<string, ReceivedTable | undefined> {
  const tables = new Map<string, ReceivedTable | undefined>(published.map((table) => [qualify(table), table]));

  for (const [name, table] of tables) {
    if (!table?.partitioned || !isMirrored(name)) continue;
    for (const { relation = '' } of childLinks(publisher, name)) tables.set(relation, table);
  }
  for (const [name, table] of tables) {
    for (const { facts } of table?.columns ? [] : parentLinks(publisher, name)) {
      if (!tables.has(facts.parent) && isMirrored(facts.parent)) tables.set(facts.parent, undefined);
    }
  }
  return tables;
}

/** Published tables and columns, what they depend on, and what hangs on them. */
export function publishedPart(reading: Reading, published: readonly ReceivedTable[]): Scoped {
  const { publisher, subscriber, versions } = reading;
  const mirrored = new Set(
    [...publisher]
      .filter(({ kind, name }) => kind === 'table' && childLinks(publisher, name).length && mirrors(reading, name))
      .map(({ name }) => name),
  );
  const isMirrored = (parent: string): boolean => mirrored.has(parent);
  const tables = tablesInScope(publisher, published, isMirrored);
  const unpublished = new Set<string>();
  const sentGenerated = new Set<string>();
  for (const [name, table] of tables) {
    for (const column of table ? columnsOf(publisher, name) : []) {
      if (table?.columns && !table.columns.includes(column.facts.column)) unpublished.add(column.key);
      else if (
        table &&
        column.props.generated &&
        sendsColumn(table, column.facts.column, column.props.generated, versions.publisher)
      )
        sentGenerated.add(column.key);
    }
  }
  const needsOf = (key: string): string[] => publisher.get(key)?.needs ?? [];
  // A column whose type is another table's row type cannot do without that table.
  const columns = [...tables.keys()]
    .flatMap((name) => keysOf(columnsOf(publisher, name)))
    .filter((key) => !unpublished.has(key));
  for (const key of closure(columns, (key) => [
    ...needsOf(key),
    ...keysOf(publisher.children(key).filter(({ kind }) => kind === 'column')),
  ])) {
    const object = publisher.get(key);
    if (object?.kind === 'table' && !tables.has(object.name)) tables.set(object.name, undefined);
  }

  const isOutside = (key: string): boolean =>
    key.startsWith('relation ') && !tables.has(key.slice(9)) && !publisher.get(key)?.kind.includes('view');
  const ownLayout = [...publisher].filter(
    (object) =>
      object.kind === 'inheritance' &&
      object.needs.some((need) => isOutside(need) || (need !== object.parent && !isMirrored(need.slice(9)))),
  );

  const detached = new Set(ownLayout.map(({ relation }) => relation));
  const adapt = (object: SchemaObject): SchemaObject => {
    if (sentGenerated.has(object.key)) {
      const needs = object.needs.filter((need) => !/^(column|function) /.test(need));
      return { ...object, needs, props: { ...object.props, generated: null, expression: null } };
    }
    const own = object.kind === 'table' && tableOf(subscriber, object.name);
    if (own) return { ...object, props: { ...object.props, partitionKey: own.props.partitionKey } };
    if (!detached.has(object.relation) || (object.kind !== 'index' && object.kind !== 'constraint')) return object;
    return { ...object, needs: object.needs.filter((need) => !/^(index|constraint) /.test(need)) };
  };
  const adapted = new Schema([...withOwnNotNullNames(reading, detached)].map(adapt));
  const unusable = [...adapted].filter(
    (object) => isInvalidIndex(object) || isOutside(object.key) || object.needs.some(isOutside),
  );
  const excluded = closure([...unpublished, ...keysOf(ownLayout), ...keysOf(unusable)], (key) =>
    keysOf(adapted.dependents(key)),
  );
  const usable = (keys: string[]): string[] => keys.filter((key) => !excluded.has(key));
  const hanging = closure([...tables.keys()].map(relationKey), (key) => usable(keysOf(adapted.dependents(key))));
  const inScope = closure(usable([...hanging, ...reading.sharedNeeds]), (key) =>
    usable([...(adapted.get(key)?.needs ?? []), ...keysOf(adapted.children(key))]),
  );
  const wanted = new Schema([...adapted].filter(({ key }) => inScope.has(key)));

  const isLayout = ({ kind }: SchemaObject): boolean => kind === 'inheritance' || kind === 'index attachment';
  // The clone of a trigger belongs to the publisher's layout, and vouches for no trigger of the subscriber's.
  const isOwn = ({ key }: SchemaObject): boolean =>
    !publisher.has(key) || Boolean(publisher.get<Trigger>(key)?.props.isClone);
  const compared = closure(keysOf([...wanted]), (key) =>
    keysOf(subscriber.children(key).filter((part) => !isLayout(part) && isOwn(part))),
  );
  // How the subscriber partitions a table is its own business, but not what apply sets off there.
  for (const table of published.flatMap((each) => familyOf(subscriber, qualify(each)).slice(1)))
    if (!tables.has(table) && parentLinks(subscriber, table).some(({ props }) => props.bound))
      for (const { key } of subscriber.on<Trigger>(table, 'trigger').filter(firesDuringApply)) compared.add(key);
  // An unpublished column that both sides have only matters if rows cannot do without it.
  for (const key of unpublished) {
    const column = subscriber.get<Column>(key);
    if (column && !fillsItself(subscriber, column))
      compared.add(memberKey('not null', column.relation ?? '', column.facts.column));
  }
  const isPart = (object: SchemaObject): boolean =>
    tables.has(object.relation ?? '') && !isLayout(object) && !isInvalidIndex(object);
  const leftOut = [...adapted].filter(
    (object) =>
      excluded.has(object.key) &&
      isPart(object) &&
      !unpublished.has(object.key) &&
      !excluded.has(object.parent ?? '') &&
      !subscriber.has(object.key),
  );
  return { wanted, compared, leftOut };
}

/** An index on a table that is not compared is not the wanted one of its name, so it gets a key of its own. */
export function withoutNamesakes(subscriber: Schema, { wanted, compared }: Scoped): Schema {
  const keys = new Map(
    [...wanted].flatMap(({ key, kind }) => {
      const relation = kind === 'index' ? subscriber.get(key)?.relation : undefined;
      return relation && !compared.has(relationKey(relation)) ? [[key, `${key} on ${relation}`] as const] : [];
    }),
  );
  if (!keys.size) return subscriber;
  const rekey = (key: string): string => keys.get(key) ?? key;
  return new Schema(
    [...subscriber].map((object) => ({
      ...object,
      key: rekey(object.key),
      parent: object.parent && rekey(object.parent),
      needs: object.needs.map(rekey),
    })),
  );
}
