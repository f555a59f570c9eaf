import { unique } from '../../core/collections';
import type { IndexProps } from '../schema/kinds/index';
import { memberKey, relationKey, type Schema, type SchemaObject } from '../schema/model';
import { mirrors } from '../schema/scope';
import {
  childLinks,
  type Column,
  type Constraint,
  fillsItself,
  isPartitioned,
  isUnlogged,
  keysOf,
  lineageOf,
  type NotNull,
  parentLinks,
  tableOf,
} from '../schema/tables';
import { fault, partitionTree, type Route, type Rule, takesAnyRow } from './route';

// What a row meets where the two sides partition a table differently.

const isMirrored = (route: Route, table: string): boolean =>
  Boolean(tableOf(route.publisher, table)) && mirrors(route, table);

/** The subscriber's partitions that rows can reach, and that no partition of the publisher's is compared with. */
function ownPartitions(route: Route, table = route.name): string[] {
  const { publisher, subscriber } = route;
  if (!isPartitioned(subscriber, table)) return [];
  if (!isMirrored(route, table)) return partitionTree(subscriber, table).slice(1);
  const isOpen = takesAnyRow(publisher, table);
  return childLinks(subscriber, table).flatMap(({ key, relation = '' }) =>
    publisher.has(key) ? ownPartitions(route, relation) : isOpen ? partitionTree(subscriber, relation) : [],
  );
}

/** What it asks of a row, whatever it is called. A key and a unique index can ask the same. */
function demandOf(object: SchemaObject): string | undefined {
  if (object.kind === 'not null') return `NOT NULL ${(object as NotNull).facts.column}`;
  if (object.kind === 'index') {
    const index = object.props as IndexProps;
    return index.unique ? `UNIQUE ${index.body}` : undefined;
  }
  if (object.kind !== 'constraint') return undefined;
  const { props, facts } = object as Constraint;
  return 'pu'.includes(props.type) ? `UNIQUE ${facts.indexBody}` : props.definition;
}

const stricterPartition: Rule = (route) => {
  const { publisher, subscriber, name } = route;
  const partitions = ownPartitions(route);
  if (!partitions.length) return undefined;
  // What the subscriber's table itself asks is judged as a difference.
  const known = new Set([...publisher.on(name), ...subscriber.on(name)].map(demandOf));
  const isFilled = ({ kind, facts }: SchemaObject): boolean => {
    const key = kind === 'not null' ? memberKey('column', name, (facts as NotNull['facts']).column) : undefined;
    const column = subscriber.get<Column>(key);
    return Boolean(column && !publisher.has(column.key) && fillsItself(subscriber, column));
  };
  const isKnown = (rule: SchemaObject): boolean =>
    known.has(demandOf(rule)) ||
    publisher.on(rule.relation).some((other) => demandOf(other) === demandOf(rule)) ||
    isFilled(rule);
  const rule = partitions.flatMap((each) => subscriber.on(each)).find((each) => demandOf(each) && !isKnown(each));
  return (
    rule &&
    fault(
      'stops-on-some-rows',
      `The subscriber's partition ${rule.relation} enforces ${rule.kind === 'not null' ? 'NOT NULL on' : rule.kind} ${rule.name}, which the publisher does not, so a row that breaks it fails.`,
      { about: [rule.key] },
    )
  );
};

const unloggedPartition: Rule = (route) => {
  const { publisher, subscriber } = route;
  const partition = ownPartitions(route).find(
    (each) => isUnlogged(subscriber, each) && !isUnlogged(publisher, each) && !isPartitioned(subscriber, each),
  );
  return (
    partition !== undefined &&
    fault(
      'silently-changes-data',
      `Partition ${partition} is unlogged on the subscriber, so a crash there empties it without an error; run ALTER TABLE ${partition} SET LOGGED there.`,
      { about: [relationKey(partition)] },
    )
  );
};

const noPartition: Rule = (route) => {
  const { publisher, subscriber, name } = route;
  const layout = (schema: Schema, table: string): string =>
    [
      tableOf(schema, table)?.props.partitionKey,
      ...childLinks(schema, table)
        .map(({ props }) => props.bound)
        .sort(),
    ].join();
  const partial = partitionTree(subscriber, name).find(
    (table) =>
      isPartitioned(subscriber, table) &&
      !takesAnyRow(subscriber, table) &&
      layout(publisher, table) !== layout(subscriber, table) &&
      !isMirrored(route, table),
  );
  return (
    partial !== undefined &&
    fault(
      'stops-on-some-rows',
      `The subscriber partitions ${partial === name ? 'it' : partial} in its own way and has no default partition, so a row that fits none fails.`,
    )
  );
};

/** Apply finds a table by its name, whatever it is part of. A parent that both sides have then shows other rows on each. */
const otherParent: Rule = (route) => {
  const { publisher, subscriber, name } = route;
  const isShared = (table: string): boolean => Boolean(tableOf(publisher, table) && tableOf(subscriber, table));
  for (const table of unique([...partitionTree(publisher, name), ...partitionTree(subscriber, name)]).filter(
    isShared,
  )) {
    const [there, here] = [lineageOf(publisher, table).slice(1), lineageOf(subscriber, table).slice(1)];
    // Rows that come under an ancestor's name are routed by the subscriber's own layout.
    const lost = table === name ? there.find((parent) => isShared(parent) && !here.includes(parent)) : undefined;
    const kept = here.find((parent) => isShared(parent) && !there.includes(parent));
    const about = keysOf([...parentLinks(publisher, table), ...parentLinks(subscriber, table)]);
    if (lost)
      return fault(
        'silently-changes-data',
        `${table} is part of ${lost} only on the publisher, so the subscriber's ${lost} lacks its rows; attach it there too.`,
        { about },
      );
    if (kept)
      return fault(
        'silently-changes-data',
        `${table} is part of ${kept} only on the subscriber, so ${kept} shows rows there that the publisher's has not; detach it there too.`,
        { about },
      );
  }
  return undefined;
};

export const LAYOUT_RULES = {
  'no partition': noPartition,
  'stricter partition': stricterPartition,
  'unlogged partition': unloggedPartition,
  'other parent': otherParent,
};
