import type { Edit } from '../catalog/migrationEntry';
import { isMatchedWhole } from '../model/lookup';
import { kindOf } from '../schema/kinds';
import type { SchemaObject } from '../schema/model';
import { isAboutPublication } from '../schema/syntax';
import { type Column, columnsOf } from '../schema/tables';
import { rekeyedBy, replacesColumn, truncatedInPart } from './effect';
import type { Command } from './rehearsed';

// What a command does to rows without sending it, and so must be copied to the subscribers.

/** Columns whose values each server would work out in its own way. */
export const ownValuesOf = (command: Command): Column[] => [
  ...command.random,
  ...command.unstable,
  ...(takesValues(command) ? [] : command.evaluated),
];

/** Can its subscribers be handed the value that the publisher's old rows get? */
export const takesValues = (command: Command): boolean => !command.isNested && !replacesColumn(command);

/** Wrong values can be mended in place, unless apply finds rows by them, they can collide, or others are made from them. */
function mustRecopy(column: Column, id: number, commands: readonly Command[]): boolean {
  return commands.some(({ tables, slice, renamedColumns, retyped }, i) => {
    const name = tables.find(({ oid }) => oid === id)?.after;
    if (!name) return false;
    const isStrict = (object: SchemaObject): boolean =>
      object.needs.includes(column.key) &&
      (object.kind === 'constraint' || (object.kind === 'index' && Boolean(kindOf(object).restricts?.(object))));
    // A conversion that reads other tables may fail on a subscriber that has not copied them yet.
    if (commands[0]?.random.includes(column) && commands[0].retyped.some(({ after }) => after === column)) return true;
    const isReshaped = name !== column.relation || (i > 0 && renamedColumns.length + retyped.length > 0);
    return isReshaped || isMatchedWhole(slice, name) || slice.on(name).some(isStrict);
  });
}

/** `later` begins with the command itself. */
export function aftermathOf(
  command: Command,
  later: () => Command[],
  oldTables: (id: number) => boolean,
  earlier: () => Command[],
): Pick<Edit, 'fills' | 'recopies'> {
  const [fills, recopies]: [Edit['fills'], number[]] = [
    [],
    truncatedInPart(command, command.node).map(({ oid }) => oid),
  ];
  for (const { oid: id, before, after, sent } of command.tables) {
    const columns = ownValuesOf(command).filter(({ relation }) => relation === after);
    if (!sent.after || !before) continue;
    if (oldTables(id) && columns.some((column) => mustRecopy(column, id, later()))) recopies.push(id);
    else if (oldTables(id) && columns.length) fills.push({ id, columns: columns.map(({ facts }) => facts.column) });
    const isAttached = sent.after.oid !== id && sent.before?.oid !== sent.after.oid;
    const isWidened = isAboutPublication(command.node) && sent.before?.oid === id;
    // While it was away, the subscriber's rows went stale.
    const isBack =
      (isAttached || !sent.before) &&
      earlier().some(({ tables }) =>
        tables.some(
          (was) =>
            was.oid === id && was.sent.before?.oid === sent.after?.oid && was.sent.after?.oid !== sent.after?.oid,
        ),
      );
    // Apply could not find a row by a column that the subscriber has yet to be given.
    const listed = isWidened ? sent.before?.columns : undefined;
    const joining = columnsOf(command.slice, listed && after).filter(
      ({ facts: { column } }) => !listed?.includes(column) && (sent.after?.columns?.includes(column) ?? true),
    );
    const findsByStale =
      joining.length > 0 &&
      (isMatchedWhole(command.slice, after ?? '') || later().some((each) => rekeyedBy(each).includes(id)));
    if (isBack || findsByStale) recopies.push(id);
    else if (isAttached || isWidened) fills.push({ id });
  }
  return { fills, recopies };
}

/** The tables in whose old rows a subscriber that also compares dropped columns would from now on find none. */
export function hiddenBy(command: Command, earlier: () => Command[], miscompared: ReadonlySet<string>): number[] {
  const dropsFrom = ({ tables, droppedColumns }: Command, id: number): boolean =>
    tables.some(({ oid, before }) => oid === id && droppedColumns.some(({ relation }) => relation === before));
  return command.tables.flatMap(({ oid, before, after, sent }) => {
    if (!before || !after || !sent.after || !isMatchedWhole(command.slice, after)) return [];
    const hasDropped = miscompared.has(before) || earlier().some((each) => dropsFrom(each, oid));
    return dropsFrom(command, oid) || (hasDropped && rekeyedBy(command).includes(oid)) ? oid : [];
  });
}
