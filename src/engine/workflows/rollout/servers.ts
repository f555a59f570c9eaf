import { unique } from '../../../core/collections';
import { LensError, required } from '../../../core/error';
import { qualify } from '../../../core/names';
import { type ReceivedTable, receivedTables, type TableRow, TABLES } from '../../catalog/publications';
import { readSnapshot } from '../../catalog/read';
import { syncSlotOf } from '../../catalog/slots';
import { isSameDatabase, type Publication, type Snapshot } from '../../catalog/snapshot';
import { describeEndpoint, type Endpoint } from '../../connection/endpoint';
import type { Session } from '../../connection/session';
import type { Run } from '../../plan/run';
import { diffInScope, type Ignored, type SchemaDiff } from '../../schema/diff';
import type { Schema } from '../../schema/model';
import { refuseDuringResync } from '../../subscription/control';
import { type Database, type Graph, isOneDatabase, isReachable } from '../../topology/graph';
import { type LinkView, tablesReceived } from '../../topology/link';
import { Observer } from '../../topology/observe';
import { PairError } from '../../topology/pairing';

export interface Participant {
  endpoint: Endpoint;
  ignored?: readonly Ignored[];
}

/** A database that takes part. */
export interface Server extends Participant {
  /** Among the operation's servers. */
  key: string;
  session: Session;
  /** Each table as each of its publications sends it, now or once it is made. */
  published: ReceivedTable[];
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

  /** What it will receive of the wanted tables. */
  tables: ReceivedTable[];
  /** Wanted tables that a publication will take in by itself. */
  gains: boolean;
  loses: boolean;
}

/** The wanted tables that these publications will take in by themselves. */
function arrivals(publications: readonly Publication[], wanted: readonly TableRow[]): ReceivedTable[] {
  const received = receivedTables(publications);

  const known = new Set(received.map(qualify));
  const byOid = new Map(wanted.map((table) => [table.oid, table]));
  const publishedParents = new Set(wanted.filter((table) => known.has(qualify(table))).map(({ parent }) => parent));
  const arrives = (table: TableRow): boolean =>
    publications.some(
      ({ allTables, schemas, viaPartitionRoot }) =>
        (viaPartitionRoot ? !byOid.has(table.parent ?? 0) : !table.partitioned) &&
        (allTables || schemas.includes(table.schema) || (table.parent !== null && publishedParents.has(table.parent))),
    );
  const operations = unique(publications.flatMap((publication) => publication.operations));
  return wanted
    .filter((table) => table.permanent && !known.has(qualify(table)) && arrives(table))
    .map((table): ReceivedTable => ({
      ...table,
      ancestors: [],
      operations,
      publishesGenerated: false,
    }));
}

function wantedTables(view: LinkView, wanted: readonly TableRow[]): Omit<Feed, 'from' | 'view'> {
  const received = tablesReceived(view.subscription, view.publisher);
  const added = arrivals(
    view.publisher.publications.filter(({ name }) => view.subscription.publications.includes(name)),
    wanted,
  );
  const [names, known] = [new Set(wanted.map(qualify)), new Set(received.map(qualify))];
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
  run: Run,
  participants: readonly Participant[],
): Promise<{ servers: Server[]; unknown: string[] }> {
  const wanted = required(run.sessions.wanted, 'the wanted schema');
  const members = participants.map((member, i) => ({
    ...member,
    key: String(i),
    session: required(run.sessions[i], 'a session'),
  }));
  const observer = new Observer(
    members.map(({ endpoint, session, key }) => ({
      name: key,
      endpoint,
      read: async () => ({ snapshot: await readSnapshot(session) }),
    })),
  );
  const observe = (): Promise<Graph> => observer.until((graph) => !graph.links.some(({ doubtful }) => doubtful));
  let graph = await observe();
  const isFirst = (database: Database): boolean =>
    graph.databases.find((other) => isOneDatabase(other, database)) === database;
  for (const { subscriber, view } of graph.links.filter((link) => isFirst(link.subscriber)))
    await run.claim([view.subscription.name], subscriber.name);
  if (!run.task.isPreview) graph = await observe();
  const { databases, links } = graph;
  const distinct = databases.filter(isReachable).filter(isFirst);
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
    const [view, to] = [
      from && { ...link.view, publisher: from.snapshot },
      required(serverOf(link.subscriber), 'the subscriber'),
    ];
    if (link.view.subscription.journal.resync?.phase === 'swapped') refuseDuringResync(link.view.subscription);
    if (from && view) {
      to.feeds.push({ from, view, ...wantedTables(view, tables) });
      run.relyOn(view, link.standing, { publisher: from.key, subscriber: to.key });
    } else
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
    server.published = snapshot.publications.flatMap((each) => [
      ...receivedTables([each]),
      ...arrivals([each], tables),
    ]);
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
