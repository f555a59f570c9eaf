import { append, unique } from '../../core/collections';
import type { Edit } from '../catalog/migrationEntry';
import { resentBy } from './effect';
import type { Command } from './rehearsed';
import type { Harm } from './timing';

// A command is judged by the rows that are sent just before and after it. But one that is made early or late also meets
// the rows beyond its neighbours, and those may be sent in another way. A primary key may go early once the replica
// identity is FULL, but not while updates from before that still wait.

/** For each command: do the rows beyond those that it was judged by let it be early, and late? */
export function leewayIn(
  commands: readonly Command[],
  oldTables: ReadonlySet<number> | undefined,
): (command: Command) => Pick<Edit, 'early' | 'late'> {
  const places = new Map(commands.map((command, i) => [command, i]));
  const resending = new Map<number, Command[]>();
  for (const command of commands)
    for (const { oid } of resentBy(command)) if (oldTables?.has(oid)) append(resending, oid, command);

  return (command) => {
    const { judge, harms, tables } = command;
    const others = unique(tables.flatMap(({ oid }) => resending.get(oid) ?? []));
    const distanceTo = (other: Command): number => (places.get(other) ?? 0) - (places.get(command) ?? 0);
    const areAmong = (found: Harm[], known: Harm[]): boolean =>
      found.every(({ reason }) => known.some((harm) => harm.reason === reason));
    return {
      early: others.every((other) => distanceTo(other) >= 0 || areAmong(judge.ofRowsBefore(other.judge), harms.early)),
      late: others.every((other) => distanceTo(other) <= 0 || areAmong(judge.ofRowsAfter(other.judge), harms.late)),
    };
  };
}
