import { append, unique } from '../../core/collections';
import type { Edit } from '../catalog/migrationEntry';
import { rekeyedBy, republishedBy, reshapedBy } from './effect';
import type { Command } from './rehearsed';
import { beyond } from './timing';

// A command is judged by the rows that are sent just before and after it. But one that is made early or late also meets
// the rows beyond its neighbours, and those may be sent in another way. A primary key may go early once the replica
// identity is FULL, but not while updates from before that still wait.

/** For each command: do the rows beyond those that it was judged by let it be early, and late? */
export function leewayIn(
  commands: readonly Command[],
  isOld: (table: number) => boolean,
): (command: Command) => Pick<Edit, 'early' | 'late'> {
  const places = new Map(commands.map((command, i) => [command, i]));
  const byTable = (tablesOf: (command: Command) => number[]): Map<number, Command[]> => {
    const found = new Map<number, Command[]>();
    for (const command of commands) for (const oid of tablesOf(command)) append(found, oid, command);
    return found;
  };
  // Apply passes over the rows of a new table, so its key does not matter. It does look for the table and its columns.
  const resending = byTable((command) => [...rekeyedBy(command).filter(isOld), ...republishedBy(command)]);
  const reshaping = byTable((command) => reshapedBy(command).filter(isOld));

  return (command) => {
    const { judge, harms, tables } = command;
    // Without a key apply compares every column, so a change of key also meets each change of columns.
    const others = unique([
      ...tables.flatMap(({ oid }) => resending.get(oid) ?? []),
      ...rekeyedBy(command).flatMap((oid) => reshaping.get(oid) ?? []),
    ]);
    const distanceTo = (other: Command): number => (places.get(other) ?? 0) - (places.get(command) ?? 0);
    return {
      early: !others.some(
        (other) => distanceTo(other) < 0 && beyond(judge.ofRowsBefore(other.judge), harms.early).length,
      ),
      late: !others.some((other) => distanceTo(other) > 0 && beyond(judge.ofRowsAfter(other.judge), harms.late).length),
    };
  };
}
