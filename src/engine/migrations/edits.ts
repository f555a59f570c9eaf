import { createHash, type Hash } from 'node:crypto';
import type { Node } from 'libpg-query';
import { append, unique, groupBy } from '../../core/collections';
import type { Edit, EditedTable } from '../catalog/migrationEntry';
import { Schema, type SchemaObject } from '../schema/model';
import { fingerprintOf, firesTrigger, nodesIn } from '../schema/syntax';
import { columnsOf, type Inheritance, isPartitioned, keysOf } from '../schema/tables';
import { aftermathOf, hiddenBy, ownValuesOf, takesValues } from './aftermath';
import { dropsOf, type Delta, type TableChange, rekeyedBy, replacesColumn, reshapedBy } from './effect';
import { leewayIn } from './leeway';
import { positionsIn } from './positions';
import { type Command, type Rehearsed, type RehearsedFile, statementsIn, makesRows } from './rehearsed';

// Turns what a rehearsal found into the edits that every subscriber makes: what each may wait for, and what it builds on.

/** An edit before a subscriber has put it into SQL. */
export interface Draft {
  edit: Edit;
  statement: Rehearsed;
  /** Absent for DDL that did nothing, or that the embedded server could not run. */
  command?: Command;
  /** Present for half of a command. */
  half?: Delta;
}

export const newHash = (): Hash => createHash('sha256');
export const digestFrom = (hash: Hash): string => hash.digest('hex').slice(0, 16);
export const digestOf = (text: string): string => digestFrom(newHash().update(text));
export const fingerprint = (node: Node): string => digestOf(fingerprintOf(node));

export const isUnchecked = ({ failure, node }: Rehearsed): boolean =>
  failure !== undefined && node !== undefined && firesTrigger(node, 0);

/** The tables and columns that it drops, by name. Of what could not be run, only the statement can be named. */
export function lossesOf({ statement, command }: Draft): string[] {
  if (command) return dropsOf(command).map(({ kind, name }) => `${kind} ${name}`);
  const { node } = statement;
  const drops =
    nodesIn(node, 'DropStmt').length ||
    nodesIn(node, 'AlterTableCmd').some(({ subtype }) => subtype === 'AT_DropColumn');
  return drops && isUnchecked(statement) ? [`what line ${statement.line} names`] : [];
}

function timingOf(command: Command, isNew: (column: string) => boolean): Pick<Edit, 'early' | 'late'> {
  const { harms, added, removed, retyped, evaluated, tables } = command;
  const isOld = ({ relation }: SchemaObject): boolean =>
    tables.some(({ before, after }) => before === relation && after === relation);
  const changed = [...added, ...removed].filter(isOld);
  // These move rows, or rewrite them, which the stream does not show.
  if (
    replacesColumn(command) ||
    command.redefined.length ||
    retyped.some(({ keepsValues }) => !keepsValues) ||
    changed.some(({ kind }) => kind === 'inheritance')
  )
    return { early: false, late: false };
  const defaults = changed.filter(
    ({ kind, parent = '' }) =>
      kind === 'default' && !keysOf([...command.newColumns, ...command.droppedColumns]).includes(parent),
  );
  const hasKey = (objects: SchemaObject[]): boolean =>
    objects.some((object) => object.kind === 'foreign key' && isOld(object));
  return {
    // Older rows take the default of a column that they do not carry, and a foreign key is checked against all rows.
    early:
      !harms.early.length && !evaluated.length && !defaults.some(({ parent = '' }) => isNew(parent)) && !hasKey(added),
    // Newer rows may count on a default, and a TRUNCATE on a foreign key being gone.
    late: !harms.late.length && defaults.every(({ parent = '' }) => isNew(parent)) && !hasKey(removed),
  };
}

/** Without those whose foreign keys merely point at a table that changes. */
function concerned({ tables, added, removed }: Command): TableChange[] {
  const changed = groupBy([...added, ...removed], ({ relation }) => relation);
  const own = tables.filter(
    ({ before, after }) => before !== after || !changed.get(after)?.every(({ kind }) => kind === 'foreign key'),
  );
  return own.length ? own : tables;
}

function tablesOf(command: Command): EditedTable[] {
  const { slice, removed } = command;
  const old = new Schema(removed);
  return concerned(command).map(({ oid, before, after }) => ({
    id: oid,
    before,
    after,
    columns: unique([...columnsOf(old, before), ...columnsOf(slice, after)].map(({ facts }) => facts.column)),
    partitioned: isPartitioned(slice, after) || isPartitioned(old, before),
  }));
}

function schemasOf({ removed, added }: Command): Edit['schemas'] {
  const among = (objects: readonly SchemaObject[], isNew: boolean): NonNullable<Edit['schemas']> =>
    objects.flatMap(({ kind, name }) => (kind === 'schema' ? { name, isNew } : []));
  const schemas = [...among(removed, false), ...among(added, true)];
  return schemas.length ? schemas : undefined;
}

const isWide = ({ tables, added, removed }: Command): boolean =>
  tables.filter(({ before }) => before).length > 1 || [...added, ...removed].some(({ kind }) => kind === 'foreign key');

/** What an edit changes, and what it only relies on. */
type Touched = Record<'changes' | 'uses', string[]>;

/** DDL on a table reaches the children that it has just then, and a new partition may take bounds that another has given up. */
function familyTouchedBy({ added, removed }: Delta, objects: readonly SchemaObject[]): Touched {
  const linksIn = (some: readonly SchemaObject[]): Inheritance[] =>
    some.filter((object): object is Inheritance => object.kind === 'inheritance');
  const keys = new Set(keysOf(objects));
  const moved = linksIn(objects).filter(({ parent = '' }) => !keys.has(parent));
  const tables = unique(objects.flatMap(({ kind, relation }) => (kind !== 'inheritance' && relation) || []));
  // A child that is about to be dropped does not mind a new column.
  const isMild =
    !removed.length &&
    objects.length === added.length &&
    added.every(({ kind }) => kind === 'column' || kind === 'default');
  return {
    changes: [
      ...linksIn(removed).map(({ facts }) => `bounds of ${facts.parent}`),
      ...moved.map(({ facts }) => `children of ${facts.parent}`),
    ],
    uses: [
      ...[...linksIn(added).map(({ facts }) => facts.parent), ...(isMild ? [] : tables)].map(
        (table) => `bounds of ${table}`,
      ),
      ...tables.map((table) => `children of ${table}`),
    ],
  };
}

/** New columns keep their order. */
function touchedBy({ command, half }: Draft, isOld: (table: number) => boolean): Touched {
  if (!command) return { changes: [], uses: [] };
  const { added, removed } = half ?? command;
  const objects = [...added, ...removed, ...command.retyped.map(({ after }) => after)];
  const appends = added.flatMap(({ kind, relation }) => (kind === 'column' ? `columns of ${relation}` : []));
  const family = familyTouchedBy({ added, removed }, objects);
  const changes = [...keysOf(objects), ...objects.flatMap(({ slots = [] }) => slots), ...appends, ...family.changes];
  const columns = command.retyped.flatMap(({ after, using }) =>
    using ? keysOf(columnsOf(command.slice, after.relation)) : [],
  );
  // Whether apply finds a row that has other columns depends on the key.
  const keys = (tables: number[]): string[] => tables.filter(isOld).map((oid) => `key of ${oid}`);
  return {
    changes: [...changes, ...keys(rekeyedBy(command))],
    uses: [...objects.flatMap(({ needs }) => needs), ...columns, ...family.uses, ...keys(reshapedBy(command))],
  };
}

function link(drafts: readonly Draft[], isOld: (table: number) => boolean): void {
  const [changers, users] = [new Map<string, number>(), new Map<string, number[]>()];
  let fence: number | undefined;
  for (const [i, draft] of drafts.entries()) {
    const { changes, uses } = touchedBy(draft, isOld);
    const needs = [
      ...[...changes, ...uses].flatMap((key) => changers.get(key) ?? []),
      ...changes.flatMap((key) => users.get(key) ?? []),
    ];
    if (fence !== undefined) needs.push(fence);
    // What no schema shows, such as a grant, may build on anything.
    const isUnknown = !changes.length && (draft.command ?? isUnchecked(draft.statement));
    if (isUnknown) for (let earlier = fence ?? 0; earlier < i; earlier++) needs.push(earlier);
    if (isUnchecked(draft.statement)) fence = i;
    draft.edit.needs = unique(needs);
    for (const key of uses) append(users, key, i);
    for (const key of changes) {
      changers.set(key, i);
      users.delete(key);
    }
  }
}

/** `miscompared` is present where a subscriber's minor release compares dropped columns, and names the tables that have some. */
export function draftEdits(
  files: readonly RehearsedFile[],
  isByTool: boolean,
  miscompared?: ReadonlySet<string>,
): Draft[] {
  const drafts: Draft[] = [];
  const commands = files.flatMap(statementsIn).flatMap((statement) => statement.commands);
  const { placed, writes } = positionsIn(files, isByTool);
  const newColumns = new Set<string>();
  // A table that the files make is subscribed only after all of them, so until then no row is applied to it.
  const isOld = (table: number): boolean => files[0]?.oldTables.has(table) ?? false;
  const leewayOf = leewayIn(commands, isOld);
  for (const { statement, at, span, place } of placed) {
    const draft = (node: Node, more: Partial<Edit>, command?: Command, half?: Delta): void => {
      const { lastWrite, nextWrite } = nearestWrites(command);
      const edit = {
        statement: at,
        place,
        span,
        fingerprint: fingerprint(node),
        sql: [],
        early: true,
        late: true,
        lastWrite,
        nextWrite,
        needs: [],
        wide: command ? isWide(command) : isUnchecked(statement),
        tables: command ? tablesOf(command) : [],
        schemas: command && schemasOf(command),
        values: [],
        recopies: [],
        fills: [],
        ...more,
      };
      drafts.push({ edit, statement, command, half });
    };
    const nearestWrites = (command?: Command): Pick<Edit, 'lastWrite' | 'nextWrite'> => {
      const isAny = !command || command.added.some(({ kind }) => kind === 'foreign key');
      const own = command ? concerned(command) : [];
      const near = writes.filter(({ tables }) => (isAny ? tables.length : own.some(({ oid }) => tables.includes(oid))));
      return {
        lastWrite: near.findLast((each) => each.at <= at)?.at,
        nextWrite: near.find((each) => each.at >= at)?.at,
      };
    };
    const { node } = statement;
    if (node && firesTrigger(node, 0) && !statement.commands.length)
      draft(node, isUnchecked(statement) ? { early: false, late: false } : {});
    for (const command of statement.commands) {
      const [own, leeway] = [timingOf(command, (key) => newColumns.has(key)), leewayOf(command)];
      const { lastWrite = -1, nextWrite = Infinity } = nearestWrites(command);
      // Rows in the bounds of a partition that comes or goes belong in the DEFAULT one until then, or from then on.
      const timing = {
        early:
          own.early &&
          leeway.early &&
          !command.rebounded.some((oid) =>
            writes.some((each) => each.at <= at && each.mayRemove && each.tables.includes(oid)),
          ),
        late: own.late && leeway.late && !command.rebounded.length,
      };
      const earlier = (): Command[] => commands.slice(0, commands.indexOf(command));
      const aftermath = aftermathOf(
        command,
        () => commands.slice(commands.indexOf(command)),
        (id) => files.some(({ oldTables }) => oldTables.has(id)),
        earlier,
      );
      if (miscompared) aftermath.recopies.push(...hiddenBy(command, earlier, miscompared).filter(isOld));
      const values = (takesValues(command) ? command.evaluated : []).map(({ relation = '', facts }) => ({
        table: relation,
        column: facts.column,
        rehearsed: facts.missingValue ?? '',
      }));
      const isPlain = !ownValuesOf(command).length && !command.retyped.length && leeway.early && leeway.late;
      if (command.halves && isPlain && lastWrite >= span[0] && nextWrite < span[1]) {
        draft(command.node, { late: false, values }, command, command.halves[0]);
        draft(command.node, { early: false, values, ...aftermath }, command, command.halves[1]);
      } else
        draft(command.node, { ...timing, values, ...aftermath, ...(makesRows(command) && { nextWrite: at }) }, command);
      if (makesRows(command))
        writes.splice(writes.findLastIndex((each) => each.at <= at) + 1, 0, {
          at,
          tables: command.tables.map(({ oid }) => oid),
        });
      for (const { key } of command.newColumns) newColumns.add(key);
    }
  }
  link(drafts, isOld);
  return drafts;
}
