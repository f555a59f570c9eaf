import { required } from '../../../core/error';
import type { Migration } from '../kind';
import { kindOf } from '../kinds';
import type { Schema, SchemaObject } from '../model';
import { isSame, sameDefinition } from '../sameness';
import { type Column, hasIndex, indexName, tableOf } from '../tables';

/** What happens to each object, by key. An object that is made again is both dropped and created. */
export interface Changes extends Migration {
  created: Set<string>;
  dropped: Set<string>;
  altered: Set<string>;
  /** Columns whose stored values are converted. */
  converted: Set<string>;
  /** Made again only because something under them changes. */
  collateral: Set<string>;
  /** The names of indexes that stay, and must leave their name to a new object. */
  displaced: Set<string>;
}

function isAlterable(from: SchemaObject, to: SchemaObject, version: number): boolean {
  const kind = kindOf(to);
  return (
    sameDefinition(from, to) ||
    (from.kind === to.kind && kind.alter !== undefined && (kind.alterable?.(from, to, version) ?? true))
  );
}

const isGenerated = (object: SchemaObject | undefined): boolean =>
  Boolean((object as Column | undefined)?.props.generated);

export function findChanges(current: Schema, target: Schema, version: number): Changes {
  const [created, dropped, altered, converted, collateral] = [
    new Set<string>(),
    new Set<string>(),
    new Set<string>(),
    new Set<string>(),
    new Set<string>(),
  ];
  for (const { key } of current) if (!target.has(key)) dropped.add(key);
  for (const to of target) {
    const from = current.get(to.key);
    if (from && isSame(from, to, true)) continue;
    if (from && isAlterable(from, to, version)) {
      altered.add(to.key);
      if (kindOf(to).converts?.(from, to)) converted.add(to.key);
    } else {
      created.add(to.key);
      if (from) dropped.add(to.key);
    }
  }

  const migration: Migration = {
    current,
    target,
    version,
    creating: (key) => created.has(key),
    dropping: (key) => dropped.has(key),
  };
  const rebuild = ({ key }: SchemaObject): void => {
    if (!target.has(key) || dropped.has(key)) return;
    altered.delete(key);
    for (const set of [dropped, created, collateral]) set.add(key);
    clearAbove(key);
  };
  // Tables and columns hold rows, so they are never made again for the sake of something else.
  const holdsRows = (object: SchemaObject): boolean =>
    !tableOf(current, object.relation)?.props.server &&
    (object.kind === 'table' ||
      (object.kind === 'column' && !(isGenerated(object) && isGenerated(target.get(object.key)))));
  const convert = (key: string): void => {
    const [from, to] = [current.get(key), target.get(key)];
    if (!from || !to || dropped.has(key)) return;
    altered.add(key);
    converted.add(key);
    for (const dependent of current.dependents(key)) {
      if (!holdsRows(dependent) && kindOf(to).disturbs?.(from, to, dependent)) rebuild(dependent);
    }
  };
  const taken = new Set([...created].flatMap((key) => target.get(key)?.slots ?? []));
  const clearAbove = (key: string): void => {
    const object = current.get(key);
    const stepsAside = object && target.has(key) && kindOf(object).asideAs;
    const takenAlong = (object && kindOf(object).takesAlong?.(object, migration)) ?? [];
    for (const copy of takenAlong.flatMap((each) => current.get(each) ?? [])) rebuild(copy);
    for (const dependent of current.dependents(key)) {
      if (dependent.parent === key) rebuild(dependent);
      else if (holdsRows(dependent)) {
        if (stepsAside && dependent.kind === 'column') convert(dependent.key);
      }
      // One that is altered may thereby stop needing what goes for good.
      else if (
        target.has(key) ||
        object?.slots?.some((slot) => taken.has(slot)) ||
        !altered.has(dependent.key) ||
        sameDefinition(dependent, target.get(dependent.key) ?? dependent)
      )
        rebuild(dependent);
    }
  };
  const replaceFor = (key: string): void => {
    const to = required(target.get(key), key);
    const replaced = current.get(kindOf(to).replaces?.(to, current.get(key), migration));
    if (!replaced || !target.has(replaced.key) || dropped.has(replaced.key)) return;
    rebuild(replaced);
    replaceFor(replaced.key);
  };
  for (const key of [...created, ...altered]) replaceFor(key);
  for (const key of [...dropped]) clearAbove(key);
  for (const key of [...converted]) convert(key);

  return {
    ...migration,
    created,
    dropped,
    altered,
    converted,
    collateral,
    displaced: new Set(
      [...current].flatMap((object) => {
        const name = indexName(object);
        return taken.has(name) && hasIndex(object) && !dropped.has(object.key) ? name : [];
      }),
    ),
  };
}
