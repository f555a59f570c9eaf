import { groupBy } from '../../core/collections';
import { required } from '../../core/error';
import { parseName, qualify } from '../../core/names';
import { receivedTables, type ReceivedTable } from '../catalog/publications';
import { Schema } from '../schema/model';
import { columnsOf, lineageOf, parentLinks, tableOf } from '../schema/tables';
import { type Audience, familiesOf, receivedIn } from './effect';
import type { Command } from './rehearsed';
import { leastOf, type Sending, type SendingOf, sendingsIn } from './sending';
import type { State } from './tracker';

/** A database's schema before and after some files. */
export interface Passage {
  start: State;
  end: State;
  /** Absent for the publisher itself. */
  share?: Share;
}

/** A subscriber's part in the tables that some files touch. They go by their OID in the publisher's rehearsal. */
export interface Share {
  wanted: Set<number>;
  /** Those whose rows it receives under their own name, at some time. */
  holds: number[];
  /** What it receives before and after the files, by name. */
  received: Record<'start' | 'end', ReadonlyMap<string, ReceivedTable>>;
  /** When column lists let this column's values through to it. */
  sendingOf: SendingOf;
  /** Each table's name before and after the files. */
  names: ReadonlyMap<number, { start?: string; end?: string }>;
}

export function shareOf(commands: readonly Command[], source: Passage, own: Schema, audience: Audience): Share {
  const receivedAt = (state: State): Map<string, ReceivedTable> =>
    new Map(receivedIn(state, audience).map((table) => [qualify(table), table]));
  const received = { start: receivedAt(source.start), end: receivedAt(source.end) };
  const publications = [...source.start.publications, ...source.end.publications].filter(({ name }) =>
    audience.subscribed?.includes(name),
  );
  const isCovered = (table: string): boolean =>
    publications.some(({ allTables, schemas }) => allTables || schemas.includes(parseName(table)[0] ?? ''));
  const relatives = new Set(familiesOf(source.start.schema, [...received.start.keys()]));

  const sendings = new Map<number, Map<number, Sending>>();
  const sendingOf: SendingOf = (command, column) => {
    const table = command.tables.find(({ after }) => after === column.relation);
    // A partition's columns may be listed by its root.
    const { oid = 0, after } = command.tables.find((each) => each.oid === table?.sent.after?.oid) ?? table ?? {};
    const byPosition = sendings.get(oid);
    const listed =
      byPosition && columnsOf(command.slice, after).find(({ facts }) => facts.column === column.facts.column);
    return leastOf([byPosition?.get(listed?.facts.position ?? 0), source.share?.sendingOf(command, column)]);
  };
  const share = {
    wanted: new Set<number>(),
    holds: [] as number[],
    received,
    sendingOf,
    names: new Map<number, { start?: string; end?: string }>(),
  };
  const appearances = commands.flatMap((command) => command.tables.map((table) => ({ ...table, command })));
  for (const [oid, all] of groupBy(appearances, (table) => table.oid)) {
    const [start, end] = [all[0]?.before, all.at(-1)?.after];
    share.names.set(oid, { start, end });
    if (source.share?.wanted.has(oid) === false) continue;
    const covered = all.some(({ before, after }) => isCovered(after ?? before ?? ''));
    // Only the publisher's own publications are known between the start and the end.
    const sentAfter = ({ publications: { after } }: Command): ReceivedTable | undefined =>
      source.share
        ? undefined
        : receivedTables(after.filter(({ name }) => audience.subscribed?.includes(name))).find(
            (table) => table.oid === oid,
          );
    // A table that comes and goes sends its rows all the same, and so does a column.
    const passes = !start && !end && (covered || all.some(({ command }) => sentAfter(command)));
    const [first, last] = [received.start.get(start ?? ''), received.end.get(end ?? '')];
    if (first?.columns ?? last?.columns ?? all.some(({ sent }) => sent.after?.columns))
      sendings.set(
        oid,
        sendingsIn([
          { columns: source.share ? [] : columnsOf(source.start.schema, start), sent: first },
          ...all.map(({ command, after }) => ({ columns: columnsOf(command.slice, after), sent: sentAfter(command) })),
          { columns: columnsOf(required(all.at(-1), 'a command').command.slice, end), sent: last },
        ]),
      );
    const isHeld = passes || received.start.has(start ?? '') || received.end.has(end ?? '');
    const parents = all.flatMap(({ command, after }) =>
      parentLinks(command.slice, after).map(({ facts }) => facts.parent),
    );
    const joins =
      appearances.some((each) => share.wanted.has(each.oid) && parents.includes(each.after ?? '')) ||
      parents.some((parent) => relatives.has(parent) && tableOf(own, parent));
    const isKin = start ? relatives.has(start) && tableOf(own, start) !== undefined : false;
    const isSent = all.some(({ sent }) => sent.after);
    if (isHeld) share.holds.push(oid);
    if (isHeld || covered || isKin || (joins && isSent)) share.wanted.add(oid);
  }
  // A new partitioned table comes with the partitions that are sent.
  for (const { oid, after, command } of appearances.toReversed())
    if (share.wanted.has(oid) && !share.names.get(oid)?.start) {
      const lineage = lineageOf(command.slice, after ?? '');
      for (const parent of command.tables)
        if (lineage.includes(parent.after ?? '') && !share.names.get(parent.oid)?.start) share.wanted.add(parent.oid);
    }
  return share;
}
