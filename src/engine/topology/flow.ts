import { closure } from '../../core/collections';
import { qualify } from '../../core/names';
import type { ReceivedTable } from '../catalog/publications';
import { syncSlotOf } from '../catalog/slots';
import { type SubscribedRelation, subscribedTables, type Slot } from '../catalog/snapshot';
import { type Database, type Graph, isCopyOf, isOneDatabase, type Link } from './graph';
import { tablesReceived } from './link';

// Which way changes travel through the graph, table by table.

export const subscribedBy = ({ view }: Link): SubscribedRelation[] => subscribedTables(view.subscription);

/** The tables by which `next` takes on what arrives in these relations of its publisher. */
export function sentOn(relations: readonly SubscribedRelation[], next: Link): ReceivedTable[] {
  const { subscription, publisher } = next.view;
  if (!publisher) return [];
  const oids = new Set(relations.map(({ oid }) => oid));
  const above = new Set(relations.flatMap(({ ancestors }) => ancestors));
  const wanted = new Set(subscribedBy(next).map(qualify));
  return tablesReceived(subscription, publisher).filter(
    ({ oid, ancestors, ...name }) =>
      (oids.has(oid) || above.has(oid) || ancestors.some((up) => oids.has(up))) && wanted.has(qualify(name)),
  );
}

/** A publisher before 16 does not know the option. */
export function takesOnlyLocal({ view: { subscription, publisher } }: Link): boolean {
  return subscription.origin === 'none' && (publisher?.server.version ?? 16) >= 16;
}

/** The subscription that a standby's copy of it follows. */
export function originalOf({ links }: Graph, { view }: Link): Link | undefined {
  return view.subscriber.server.inRecovery
    ? links.find((other) => !other.view.subscriber.server.inRecovery && isCopyOf(other.view, view))
    : undefined;
}

/** The links whose changes this one passes on. One that has been cut over has none any more. */
function feeders(graph: Graph, link: Link): Link[] {
  const original = originalOf(graph, link);
  if (original) return [original];
  if (takesOnlyLocal(link)) return [];
  return graph.links.filter(
    (other) =>
      other.subscriber.name === link.publisher?.name &&
      !other.view.subscription.journal.cutover &&
      sentOn(subscribedBy(other), link).length > 0,
  );
}

/** Nearest first. */
export function upstreamOf(graph: Graph, link: Link): Link[] {
  return [...closure([link], (each) => feeders(graph, each))].slice(1);
}

export function subscribersOf<T extends Link>(links: readonly T[], publisher: Database, publication: string): T[] {
  return links.filter(
    (link) =>
      link.standing !== 'contradicted' &&
      isOneDatabase(link.publisher, publisher) &&
      !link.view.subscriber.server.inRecovery &&
      link.view.subscription.publications.includes(publication),
  );
}

/** The publication's subscribers, and theirs in turn where they republish its tables. */
export function downstreamOf<T extends Link>(links: readonly T[], publisher: Database, publication: string): T[] {
  const next = (link: T): T[] =>
    links.filter(
      (other) => isOneDatabase(other.publisher, link.subscriber) && sentOn(subscribedBy(link), other).length > 0,
    );
  return [...closure(subscribersOf(links, publisher, publication), next)];
}

/** The names of the databases that replication joins to this one, in either direction, and its own. */
export function joinedTo({ links }: Graph, name: string, way?: 'downstream'): string[] {
  const pairs = links.flatMap(({ publisher, subscriber, standing, view }) =>
    publisher && standing !== 'contradicted' && !view.subscriber.server.inRecovery
      ? [[publisher.name, subscriber.name]]
      : [],
  );
  return [
    ...closure([name], (each) =>
      pairs.filter((pair) => (way === 'downstream' ? pair[0] === each : pair.includes(each))).flat(),
    ),
  ];
}

/** A database's logical slots that no subscription in view accounts for. */
export function otherSlots({ databases, links }: Graph, name: string): Slot[] {
  const database = databases.find((each) => each.name === name);
  const own = new Set(
    links.flatMap(({ publisher, standing, view }) =>
      standing !== 'contradicted' && isOneDatabase(publisher, database) ? (view.subscription.slotName ?? []) : [],
    ),
  );
  const { slots = [], server } = database?.snapshot ?? {};
  return slots.filter(
    (slot) => slot.database === server?.database && !slot.temporary && !own.has(slot.name) && !syncSlotOf(slot),
  );
}
