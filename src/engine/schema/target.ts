import { closure, groupBy } from '../../core/collections';
import type { Comparison } from './compare';
import type { Difference } from './difference';
import { kindOf } from './kinds';
import { mergeLabels, possibleRelabelling } from './kinds/enum';
import type { ExtensionProps } from './kinds/extension';
import { attachedTo } from './kinds/index';
import { type PublishedEntry, withoutColumn } from './kinds/publishedTable';
import { memberKey, relationKey, Schema, type SchemaObject } from './model';
import { sameDefinition } from './sameness';
import { type Column, familyOf, fillsItself, hasIndex, inheritedAs, inheritedFrom, keysOf, partOf } from './tables';

export interface Target {
  schema: Schema;
  /** What was left as it is, and why. */
  notes: string[];
  /** Those of the notes that are about what the subscriber should have, and does not get. */
  leftOut: string[];
}

/** They have no life of their own, so they go without being asked for. */
const PROPERTIES = new Set([
  'default',
  'not null',
  'identity',
  'replica identity',
  'cluster',
  'sequence owner',
  'index attachment',
]);

/** A NOT NULL or CHECK that the subscriber's table inherits, and the publisher's has of its own. */
function outlivesParents(rule: SchemaObject, current: Schema, wanted: Schema): boolean {
  const name = inheritedAs(rule);
  if (name === undefined || !wanted.has(rule.key)) return false;
  return inheritedFrom(current, rule, name).length > 0 && !inheritedFrom(wanted, rule, name).length;
}

/** A rule or index, and those of its table's ancestors that it is a copy of. */
const withOriginals = (schema: Schema, keys: readonly string[]): Set<string> =>
  closure(keys, (key) => {
    const rule = schema.get(key);
    if (!rule) return [];
    const name = inheritedAs(rule);
    if (name !== undefined) return inheritedFrom(schema, rule, name).map((original) => original.key);
    return hasIndex(rule) ? [attachedTo(rule, schema) ?? []].flat() : [];
  });

/**
 * The subscriber's schema with the chosen differences mended. Without `drop`, nothing is destroyed: what only the
 * subscriber has stays, except for rules that would reject the publisher's rows.
 */
export function buildTarget(
  comparison: Comparison & { shunned?: readonly string[] },
  chosen: readonly Difference[],
  drop: boolean,
): Target {
  const { current, wanted, compared, differences, request } = comparison;
  const objects = new Map([...current].map((object) => [object.key, object]));
  const [notes, leftOut]: [string[], string[]] = [[], []];
  const byId = new Map(differences.map((difference) => [difference.id, difference]));
  const isChosen = new Set(chosen.map(({ id }) => id));
  const holders = groupBy(
    [...current].flatMap((object) => (object.slots ?? []).map((slot) => ({ slot, object }))),
    ({ slot }) => slot,
  );
  const inTheWay = (object: SchemaObject): SchemaObject[] =>
    (object.slots ?? [])
      .flatMap((slot) => holders.get(slot) ?? [])
      .map((holder) => holder.object)
      .filter(
        ({ key, kind }) =>
          key !== object.key && !(kind === 'function' ? comparison.reading.publisher : wanted).has(key),
      );
  const loses = (object: SchemaObject): string | undefined =>
    kindOf(object).loses?.(object, undefined, comparison.reading.versions.subscriber);

  const refusals = new Map(comparison.unsupported);
  for (const object of wanted) {
    const difference = byId.get(object.key);
    const holder = inTheWay(object).find((other) => loses(other) && !(drop && compared.has(other.key)));
    if (holder) refusals.set(object.key, `the subscriber's ${holder.kind} ${holder.name} has its name, and holds data`);
    else if (difference?.change === 'changed' && difference.loses && !drop && object.kind !== 'enum') {
      refusals.set(object.key, `it would destroy ${difference.loses}`);
    }
  }
  for (const object of wanted) {
    const from = current.get(object.key);
    if (object.kind !== 'extension' || !from || kindOf(object).alterable?.(from, object, 0)) continue;
    const users = closure([object.key], (key) => keysOf(current.dependents(key)));
    const column = [...users].map((key) => wanted.get(key)).find((user) => user?.kind === 'column');
    if (column)
      refusals.set(
        object.key,
        `it would have to be dropped and created again, and column ${column.name} holds its values`,
      );
  }
  // An ignored column is not brought in by its default, its index or its table, nor in its partitions.
  for (const column of (comparison.shunned ?? []).flatMap((id) => wanted.get<Column>(id) ?? [])) {
    if (column.kind !== 'column') continue;
    for (const table of familyOf(wanted, column.relation ?? '')) {
      const key = memberKey('column', table, column.facts.column);
      const [from, to] = [current.get(key), wanted.get(key)];
      if (to && !(from && sameDefinition(from, to))) refusals.set(key, 'it is ignored');
    }
  }
  // What needs a refused object is refused too, unless the subscriber has something under that name to build on.
  const blocks = (key: string, dependent: SchemaObject): boolean =>
    current.get(key)?.kind !== wanted.get(key)?.kind ||
    (dependent.kind === 'inheritance' && !current.has(dependent.key)) ||
    current.get<SchemaObject<ExtensionProps>>(key)?.props.schema !==
      wanted.get<SchemaObject<ExtensionProps>>(key)?.props.schema;
  const blocked = closure(refusals.keys(), (key) =>
    keysOf(wanted.dependents(key).filter((dependent) => blocks(key, dependent))),
  );

  const remove = (key: string): void => {
    objects.delete(key);
    for (const part of current.children(key)) if (!wanted.has(part.key)) remove(part.key);
  };
  const adopted = new Set<string>();
  const adopt = (key: string): void => {
    const [from, to] = [current.get(key), wanted.get(key)];
    if (!to || adopted.has(key)) return;
    adopted.add(key);
    if (blocked.has(key))
      return void leftOut.push(
        `Left out ${to.kind} ${to.name}: ${refusals.get(key) ?? 'it needs something that is left out'}.`,
      );
    const object =
      to.kind === 'enum' && from?.kind === 'enum' && byId.get(key)?.loses && !drop ? mergeLabels(from, to) : to;
    notes.push(...possibleRelabelling(from, to));
    // What is made again keeps the subscriber's own owner and grants.
    const kept = from?.kind === to.kind ? from : undefined;
    objects.set(key, request.privileges ? object : { ...object, owner: kept?.owner, grants: kept?.grants });
    for (const need of to.needs) if (!objects.has(need)) adopt(need);
    for (const other of inTheWay(to)) {
      // A table that is not compared keeps its keys and indexes.
      if (hasIndex(other) && !compared.has(relationKey(other.relation ?? '')))
        notes.push(`The subscriber's ${other.kind} ${other.name} is renamed, since ${to.name} needs its name.`);
      else remove(other.key);
    }
    if (kept) return;
    for (const part of current.children(key)) if (!wanted.has(part.key)) remove(part.key);
    for (const part of wanted.children(key)) adopt(part.key);
  };

  // A parent's rule and its copies can only go together.
  const spared = withOriginals(current, comparison.shunned ?? []);
  const isSpared = ({ key, kind, parent = '' }: SchemaObject): boolean =>
    spared.size > 0 &&
    [...withOriginals(current, [kind === 'index attachment' ? parent : key])].some((each) => spared.has(each));
  for (const { id, change, kind, name, verdict } of chosen) {
    const object = current.get(id);
    if (change !== 'extra' || !object) adopt(id);
    else if (isSpared(object)) notes.push(`Kept ${kind} ${name}, since it can only go with one that is ignored.`);
    else if (drop || PROPERTIES.has(kind) || (kindOf(object).restricts?.(object) && verdict !== 'harmless')) remove(id);
    else {
      const notNull =
        kind === 'column' && !fillsItself(current, object as Column) && partOf(current, object as Column, 'not null');
      if (notNull) remove(notNull.key);
      notes.push(
        `Kept ${kind} ${name}, which only the subscriber has${notNull ? ', and made it nullable' : ''}; dropping it must be asked for.`,
      );
    }
  }

  // What remains must not need what goes.
  for (let settled = false; !settled;) {
    settled = true;
    for (const object of objects.values()) {
      const gone = current.get(object.needs.find((need) => current.has(need) && !objects.has(need)));
      if (!gone) continue;
      settled = false;
      const follows =
        PROPERTIES.has(object.kind) ||
        (hasIndex(object) && attachedTo(object, current) === gone.key) ||
        (object.relation === gone.relation && /^(index|constraint|foreign key|statistics)$/.test(object.kind));
      const narrowed =
        object.kind === 'published table' &&
        gone.kind === 'column' &&
        withoutColumn(object as PublishedEntry, gone as Column);
      if (narrowed) objects.set(object.key, narrowed);
      else if (
        wanted.has(object.key) &&
        !adopted.has(object.key) &&
        (!byId.has(object.key) || isChosen.has(object.key))
      )
        adopt(object.key);
      else if (follows && !wanted.has(object.key)) remove(object.key);
      else {
        notes.push(`Kept ${gone.kind} ${gone.name}, because ${object.kind} ${object.name} needs it.`);
        for (const key of closure([gone.key], (part) =>
          keysOf(current.children(part).filter(({ kind }) => kind !== 'not null')),
        )) {
          objects.set(key, objects.get(key) ?? current.get(key) ?? gone);
        }
      }
    }
  }
  for (const rule of objects.values())
    if (outlivesParents(rule, current, wanted))
      objects.set(rule.key, { ...rule, facts: { ...rule.facts, local: true } });
  const schema = new Schema(objects.values());
  for (const column of [...wanted].filter((object): object is Column => object.kind === 'column')) {
    const isInherited =
      !column.facts.local && inheritedFrom(schema, column, column.facts.column).some(({ link }) => !link.props.bound);
    if (isInherited && current.get<Column>(column.key)?.facts.local)
      notes.push(
        `Column ${column.name} stays declared in its own table, where the publisher's only inherits it: no DDL changes that and keeps its values.`,
      );
  }
  return { schema, notes: [...leftOut, ...notes], leftOut };
}
