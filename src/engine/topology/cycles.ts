import { closure, unique } from '../../core/collections';
import { qualify } from '../../core/names';
import type { ReceivedTable } from '../catalog/publications';
import type { PublishedOperation } from '../catalog/snapshot';
import { sentOn, subscribedBy, takesOnlyLocal } from './flow';
import { type Graph, isOneDatabase, type Link } from './graph';
import { tablesReceived } from './link';

/** A way by which a change comes back to the database that it was made in. */
export interface Cycle {
  links: Link[];
  tables: string[];
  /** With `origin = none` on one link, a change comes back once. With it on two, none does. */
  endless: boolean;
  /** The row filters on the way differ, and may let no row all the way round. */
  filtered: boolean;
}

interface Carried {
  table: ReceivedTable;
  operations: PublishedOperation[];
  filters: string[];
}

export function cycleThrough(graph: Graph, start: Link): Cycle | undefined {
  const isLive = ({ view }: Link): boolean =>
    view.subscription.enabled && view.publisher !== undefined && !view.subscriber.server.inRecovery;
  const after = (link: Link): Link[] =>
    graph.links.filter((next) => isLive(next) && isOneDatabase(next.publisher, link.subscriber));
  if (!isLive(start) || !start.view.publisher || !closure(after(start), after).has(start)) return undefined;
  const relations = new Map(graph.links.map((link) => [link, new Map(subscribedBy(link).map((r) => [qualify(r), r]))]));
  const carry = (link: Link, next: Link, carried: Carried[]): Carried[] => {
    const arrivals = carried.flatMap((each) => {
      const relation = relations.get(link)?.get(qualify(each.table));
      return relation ? { ...each, relation } : [];
    });
    const byOid = new Map(
      arrivals.flatMap((each) => [each.relation.oid, ...each.relation.ancestors].map((oid) => [oid, each])),
    );
    return sentOn(
      arrivals.map(({ relation }) => relation),
      next,
    ).flatMap((table) => {
      const from = [table.oid, ...table.ancestors].map((oid) => byOid.get(oid)).find(Boolean);
      const operations = table.operations.filter((operation) => from?.operations.includes(operation));
      return operations.length
        ? { table, operations, filters: unique([...(from?.filters ?? []), table.rowFilter ?? []].flat()) }
        : [];
    });
  };
  const search = function* (path: Link[], carried: Carried[]): Generator<Cycle> {
    const last = path.at(-1) ?? start;
    const stops = path.filter(takesOnlyLocal).length;
    if (!carried.length || stops > 1) return;
    for (const next of after(last)) {
      if (!path.includes(next)) yield* search([...path, next], carry(last, next, carried));
      const back = next === start ? carry(last, next, carried) : [];
      const sure = back.filter(({ filters }) => filters.length < 2);
      const tables = (sure.length ? sure : back).map(({ table }) => qualify(table));
      if (tables.length) yield { links: path, tables, endless: !stops, filtered: !sure.length };
    }
  };
  const sent = tablesReceived(start.view.subscription, start.view.publisher);
  let found: Cycle | undefined;
  for (const cycle of search(
    [start],
    sent.map((table) => ({ table, operations: table.operations, filters: [] })),
  )) {
    if (cycle.endless && !cycle.filtered) return cycle;
    found = found && !found.filtered ? found : cycle;
  }
  return found;
}
