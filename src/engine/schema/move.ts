import { parseName, quoteIdent } from '../../core/names';
import { Schema, type SchemaObject } from './model';
import { keptName } from './rename';
import type { NotNull } from './tables';

/** A table under another name, in another schema, or both. Names are qualified and quoted. */
export interface Move {
  from: string;
  to: string;
}

const split = (name: string): string[] => parseName(name).map(quoteIdent);

export function moveStatements({ from, to }: Move): string[] {
  const [[oldSchema, oldName], [schema, name]] = [split(from), split(to)];
  return [
    ...(oldName === name ? [] : [`ALTER TABLE ${from} RENAME TO ${name}`]),
    ...(oldSchema === schema ? [] : [`ALTER TABLE ${oldSchema}.${name} SET SCHEMA ${schema}`]),
  ];
}

/** The relation names that these objects take up in the table's schema. */
export const namesBeside = (table: string, objects: readonly SchemaObject[]): string[] =>
  objects.flatMap(({ slots = [] }) => slots).filter((slot) => slot.startsWith(`${split(table)[0]}.`));

const QUALIFIED = /(?<![\w$."])(?:(?:"[^"]*")+|\w+)\.(?:(?:"[^"]*")+|\w+)/g;

/** The schema as it will be after the move. The table's indexes and sequences keep their names, and follow it to its schema. */
export function applyMove(schema: Schema, { from, to }: Move): Schema {
  if (from === to) return schema;
  const sequences = schema
    .on(from, 'column')
    .flatMap(({ key }) => schema.dependents(key))
    .flatMap(({ kind, parent }) => (kind === 'sequence owner' && schema.get(parent)) || []);
  const names = new Map(
    namesBeside(from, [...schema.on(from), ...sequences]).map((slot) => [slot, `${split(to)[0]}.${split(slot)[1]}`]),
  );
  names.set(from, to);
  const respelled = <T>(value: T): T =>
    JSON.parse(JSON.stringify(value), (_name, each: unknown) =>
      typeof each === 'string' ? each.replace(QUALIFIED, (name) => names.get(name) ?? name) : each,
    ) as T;
  return new Schema(
    [...schema].map((object): SchemaObject => {
      if (![object.key, ...object.needs].some((key) => respelled(key) !== key)) return object;
      const moved = { ...respelled(object), comment: object.comment };
      if (object.kind !== 'not null' || object.relation !== from) return moved;
      const { column } = (object as NotNull).facts;
      return { ...moved, ...keptName(object as NotNull, column, `${parseName(to)[1]}_${column}_not_null`) };
    }),
  );
}
