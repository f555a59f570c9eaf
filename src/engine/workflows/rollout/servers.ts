import { unique } from '../../../core/collections';
import { LensError, required } from '../../../core/error';
import { qualify } from '../../../core/names';
import { publicationsOf, type ReceivedTable, receivedTables, type TableRow, TABLES } from '../../catalog/publications';
import { readSnapshot } from '../../catalog/read';
import { isSameDatabase, type Publication, type Snapshot } from '../../catalog/snapshot';
import { type Endpoint } from '../../connection/endpoint';
import type { Session } from '../../connection/session';
import type { Run } from '../../plan/run';
import { diffInScope, type Ignored, type SchemaDiff } from '../../schema/diff';
import type { Schema } from '../../schema/model';
import { type LinkView, tablesReceived } from '../../topology/link';
import { depthOf, readPeers } from '../members';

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
  const added = arrivals(publicationsOf(view), wanted);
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

/** Reads who feeds whom, and every schema. `unknown` names the links that lead to a database not among them. */
export async function readServers(
  run: Run,
  participants: readonly Participant[],
): Promise<{ servers: Server[]; unknown: string[] }> {
  const wanted = required(run.sessions.wanted, 'the wanted schema');
  const { peers, unknown } = await readPeers(
    run,
    participants.map(({ endpoint }) => endpoint),
  );
  // The rest is filled in below.
  const servers = peers.map(
    (peer) =>
      ({ ...participants[Number(peer.key)], ...peer, feeds: [], depth: depthOf(peer) }) as Partial<Server> as Server,
  );
  const model = await readSnapshot(wanted);
  if (servers.some(({ snapshot }) => isSameDatabase(snapshot, model)))
    throw new LensError(
      'input',
      'The wanted schema must be in a database of its own, not in one that it is rolled out to.',
    );
  const tables = await wanted.read<TableRow>(TABLES);
  for (const [i, server] of servers.entries()) {
    const { snapshot, session } = server;
    server.feeds = (peers[i]?.feeds ?? []).map(({ from, view }) => ({
      from: required(servers[peers.indexOf(from)], 'the publisher'),
      view,
      ...wantedTables(view, tables),
    }));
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
  return { servers, unknown: [...unknown.publishers, ...unknown.slots] };
}
