import { LensError } from '../../../core/error';
import { qualify } from '../../../core/names';
import { type ReceivedTable, type TableRow, TABLES } from '../../catalog/publications';
import { readSnapshot } from '../../catalog/read';
import { syncSlotOf } from '../../catalog/slots';
import { isSameDatabase, type Snapshot } from '../../catalog/snapshot';
import { describeEndpoint, type Endpoint } from '../../connection/endpoint';
import type { Session } from '../../connection/session';
import { diffInScope, type Ignored, type SchemaDiff } from '../../schema/diff';
import type { Schema } from '../../schema/model';
import { type Database, isOneDatabase, isReachable, type Standing } from '../../topology/graph';
import { type LinkView, tablesReceived } from '../../topology/link';
import { Observer } from '../../topology/observe';
import { PairError } from '../../topology/pairing';

export interface Participant {
  endpoint: Endpoint;
  ignored?: readonly Ignored[];
}

/** A database that takes part. */
export interface Server extends Participant {
  session: Session;
  snapshot: Snapshot;
  feeds: Feed[];
  /** How many subscriptions lie between it and a database that has none, by the longest way. */
  depth: number;
  /** Against the wanted schema, with every table read in full. */
  diff: SchemaDiff;
  /** Its schema once the stages planned so far have run. */
  schema: Schema;
}

export interface Feed {
  from: Server;
  view: LinkView;
  standing: Standing;
  /** What it will receive of the wanted tables. */
  tables: ReceivedTable[];
  /** Wanted tables that a publication will take in by itself. */
  gains: boolean;
  loses: boolean;
}

function wantedTables(view: LinkView, wanted: readonly TableRow[]): Omit<Feed, 'from' | 'view' | 'standing'> {
  const received = tablesReceived(view.subscription, view.publisher);
  const publications = view.publisher.publications.filter(({ name }) => view.subscription.publications.includes(name));
  const names = new Set(wanted.map(qualify));
  const known = new Set(received.map(qualify));
  const byOid = new Map(wanted.map((table) => [table.oid, table]));
  const publishedParents = new Set(wanted.filter((table) => known.has(qualify(table))).map(({ parent }) => parent));
  const arrives = (table: TableRow): boolean =>
    publications.some(
      ({ allTables, schemas, viaPartitionRoot }) =>
        (viaPartitionRoot ? !byOid.has(table.parent ?? 0) : !table.partitioned) &&
        (allTables || schemas.includes(table.schema) || (table.parent !== null && publishedParents.has(table.parent))),
    );
  const added = wanted
    .filter((table) => table.permanent && !known.has(qualify(table)) && arrives(table))
    .map((table): ReceivedTable => ({
      ...table,
      ancestors: [],
      operations: ['insert', 'update', 'delete'],
      publishesGenerated: false,
    }));
  const tables = [...received.filter((table) => names.has(qualify(table))), ...added];
  const subscribed = new Set(view.subscription.relations.filter(({ sequence }) => !sequence).map(qualify));
  return {
    tables,
    gains: tables.some((table) => !subscribed.has(qualify(table))),
    // A subscriber keeps such a table, and so goes on publishing it.
    loses: [...subscribed].some(
      (name) => !names.has(name) && !(view.publisher.subscriptions.length && known.has(name)),
    ),
  };
}

function depthOf(server: Server, path: readonly Server[] = []): number {
  if (path.includes(server))
    throw new LensError(
      'refused',
      'These databases replicate in a circle, so none of them can go first; plan that rollout by hand.',
    );
  return Math.max(0, ...server.feeds.map(({ from }) => 1 + depthOf(from, [...path, server])));
}

/** Reads who feeds whom, and every schema. `unknown` names the links that lead to a database not among them. */
export async function readServers(
  wanted: Session,
  members: readonly (Participant & { session: Session })[],
): Promise<{ servers: Server[]; unknown: string[] }> {
  const sources = members.map(({ endpoint, session }, i) => ({
    name: String(i),
    endpoint,
    read: async () => ({ snapshot: await readSnapshot(session) }),
  }));
  const { databases, links } = await new Observer(sources).until(
    (graph) => !graph.links.some(({ doubtful }) => doubtful),
  );
  const distinct = databases
    .filter(isReachable)
    .filter((database, i, all) => all.findIndex((other) => isOneDatabase(other, database)) === i);
  // The rest is filled in below, once the links are known.
  const servers = distinct.map(
    ({ name, snapshot }) => ({ ...members[Number(name)], snapshot, feeds: [] }) as Partial<Server> as Server,
  );
  const serverOf = (database: Database | undefined): Server | undefined =>
    servers[distinct.findIndex((each) => isOneDatabase(each, database))];
  const model = await readSnapshot(wanted);
  if (servers.some(({ snapshot }) => isSameDatabase(snapshot, model)))
    throw new LensError(
      'input',
      'The wanted schema must be in a database of its own, not in one that it is rolled out to.',
    );
  const tables = await wanted.read<TableRow>(TABLES);
  const unknown: string[] = [];
  for (const link of links.filter(({ subscriber }) => distinct.some((each) => each === subscriber))) {
    const from = serverOf(link.publisher);
    if (from && link.contradiction) throw new PairError(link.view, from.endpoint, link.contradiction);
    const view = from && { ...link.view, publisher: from.snapshot };
    if (view)
      serverOf(link.subscriber)?.feeds.push({ from, view, standing: link.standing, ...wantedTables(view, tables) });
    else
      unknown.push(
        `The publisher of subscription ${link.view.subscription.name} is not in this plan, and may still send what it drops.`,
      );
  }
  const feeds = servers.flatMap((server) => server.feeds);
  for (const server of servers) {
    const { snapshot, endpoint, session } = server;
    const own = feeds.filter(({ from }) => from === server);
    if (!own.length && !server.feeds.length)
      throw new LensError(
        'input',
        `${describeEndpoint(endpoint)} neither feeds nor follows any of the other databases; check the addresses.`,
      );
    for (const slot of snapshot.slots) {
      const isKnown = own.some(({ view }) => view.subscription.slotName === slot.name);
      if (slot.database === snapshot.server.database && !isKnown && !slot.temporary && !syncSlotOf(slot))
        unknown.push(
          `Whatever reads slot ${slot.name} is not in this plan; if it is a subscriber, its apply may stop.`,
        );
    }
    server.depth = depthOf(server);
    const replication = server.depth
      ? {
          tables: server.feeds.flatMap((feed) => feed.tables),
          binary: server.feeds.some(({ view }) => view.subscription.binary),
        }
      : undefined;
    const request = { all: !server.depth, inFull: tables.map(qualify), ignored: server.ignored };
    server.diff = await diffInScope({ publisher: wanted, subscriber: session }, { scope: '', replication }, request);
    server.schema = server.diff.current;
  }
  return { servers, unknown };
}
