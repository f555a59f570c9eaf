import { isDeepStrictEqual } from 'node:util';
import { closure } from '../../core/collections';
import { parseName } from '../../core/names';
import { statementsBetween } from '../schema/migration/migrate';
import { Schema, type SchemaObject } from '../schema/model';
import { type Constraint, isKey, keysOf } from '../schema/tables';
import type { Command } from './rehearsed';
import { type SendingOf, sendingUnder } from './sending';

const isUnvalidatedCheck = (object: SchemaObject): boolean =>
  object.kind === 'constraint' && (object as Constraint).props.type === 'c' && !(object as Constraint).props.valid;

/** What a subscriber makes only once it has all rows: rules that check them, and views that are made from them. */
export class Closing {
  sql: string[] = [];
  private readonly deferred = new Map<string, SchemaObject>();
  private readonly stale = new Set<string>();

  constructor(
    private readonly sendingOf: SendingOf,
    private readonly truncates: boolean,
    private readonly version: number,
  ) {}

  has(key: string): boolean {
    return this.deferred.has(key);
  }

  /** A copy fails on a check that old rows break, and a column that joins a column list gets its values by a copy. */
  private awaitsRows(command: Command, object: SchemaObject): boolean {
    if (isUnvalidatedCheck(object)) return true;
    return sendingUnder(object, command, this.sendingOf) === 'in the end' && !underKeysOf(command)(object);
  }

  /** A TRUNCATE fails on a key from a table that is not subscribed yet. */
  defers(command: Command, object: SchemaObject): boolean {
    const { kind, relation } = object;
    return kind === 'foreign key'
      ? this.truncates || command.tables.some(({ before, after }) => before && after === relation)
      : this.awaitsRows(command, object);
  }

  /** What cannot wait after all, since the command's key builds on it. That table has been emptied by then. */
  neededBy(command: Command, schema: Schema): SchemaObject[] {
    return [...this.deferred.values()].filter(underKeysOf(command)).filter(({ key }) => !schema.has(key));
  }

  /** Gives the new SQL, if that has changed. `added` is what the subscriber gets of the command. */
  follow(command: Command, added: readonly SchemaObject[], schema: Schema): string[] | undefined {
    for (const { key } of command.removed) this.deferred.delete(key);
    for (const object of added) {
      if (object.kind === 'foreign key' || this.awaitsRows(command, object)) this.deferred.set(object.key, object);
      if (object.kind === 'materialized view data') this.stale.add(object.name);
    }
    const { relation } =
      'RefreshMatViewStmt' in command.node && !command.node.RefreshMatViewStmt.skipData
        ? command.node.RefreshMatViewStmt
        : {};
    const views =
      relation || this.stale.size
        ? [...schema].filter(({ kind }) => kind === 'materialized view').map(({ name }) => name)
        : [];
    for (const name of views) {
      const [namespace, bare] = parseName(name);
      if (bare === relation?.relname && (relation?.schemaname ?? namespace) === namespace) this.stale.add(name);
    }
    const keys = [...this.deferred.values()].filter(
      ({ key, needs }) => !schema.has(key) && needs.every((need) => schema.has(need) || this.deferred.has(need)),
    );
    const closing = [
      ...(keys.length ? statementsBetween(schema, new Schema([...schema, ...keys]), this.version) : []),
      ...[...this.stale].filter((name) => views.includes(name)).map((name) => `REFRESH MATERIALIZED VIEW ${name}`),
    ];
    return isDeepStrictEqual(closing, this.sql) ? undefined : (this.sql = closing);
  }
}

/** Is it the index of one of the command's keys, or the NOT NULL of a column in one? */
function underKeysOf({ added, slice }: Command): (object: SchemaObject) => boolean {
  const needs = closure(keysOf(added.filter(isKey)), (key) => slice.get(key)?.needs ?? []);
  return ({ key }) => needs.has(key);
}
