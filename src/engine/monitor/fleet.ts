import { databaseFindings } from '../diagnose/database';
import { type Finding, isProblem } from '../diagnose/finding';
import { diagnose } from '../diagnose/findings';
import type { Inspection } from '../diagnose/inspection';
import type { Ignored } from '../schema/diff';
import { downstreamOf, subscribersOf } from '../topology/flow';
import { type Database, type Graph, isReachable, type Link, type Member } from '../topology/graph';
import { Topology } from '../topology/topology';
import { History } from './history';
import { Inspector, type Subject } from './inspector';
import { Poller } from './poller';

export interface Connection extends Member {
  ignored?: readonly Ignored[];
}

/** What is kept about a link from one graph to the next. */
interface Notes {
  history: History;
  /** By table: how its rows differed when they were last compared from here. */
  damage: Map<string, string>;
}

export interface Watched extends Link, Notes {
  /** The name of the subscriber's connection. */
  connection: string;
  findings: Finding[];
  /** Absent until the schemas and sequences have been looked at. */
  inspection?: Inspection;
}

/** Changes were seen to arrive, the schemas were looked at, and nothing is wrong with the subscription as a whole. */
export function isFlowing({ health, inspection, findings }: Watched): boolean {
  const concernsAll = (finding: Finding): boolean => isProblem(finding) && !finding.tables?.length;
  return health.state === 'streaming' && inspection !== undefined && !findings.some(concernsAll);
}

const keyOf = ({ subscriber, view }: Link): string => `${view.subscription.oid} ${subscriber.name}`;

/** It stands apart from `digest`, where its closure would keep the graph before it alive, and so every one before that. */
function watch(graph: Graph, known: Map<Link, Notes & Pick<Watched, 'inspection'>>): Watched[] {
  const findingsOf = diagnose(graph, (link) => known.get(link) ?? {});
  return [...known].map(([link, notes]) => ({
    ...link,
    ...notes,
    connection: link.subscriber.name,
    get findings(): Finding[] {
      return findingsOf(link);
    },
  }));
}

/** The graph of the user's connections, over time. Each is read on its own, so a slow one holds up no other. */
export class Fleet {
  graph: Graph = { databases: [], links: [] };
  private connections = new Map<string, Connection & { poller: Poller }>();
  private readonly topology = new Topology();
  private watched: Watched[] = [];
  private readonly inspector = new Inspector(() => this.digest());

  constructor(private readonly onChange: () => void) {}

  /** `changed` names those whose address or password is new. */
  setMembers(connections: readonly Connection[], changed: (name: string) => boolean): void {
    const before = this.connections;
    const pollerOf = ({ name, endpoint }: Connection): Poller =>
      (!changed(name) && before.get(name)?.poller) || new Poller(endpoint);
    this.connections = new Map(connections.map((each) => [each.name, { ...each, poller: pollerOf(each) }]));
    for (const [name, { poller }] of before) {
      if (this.connections.get(name)?.poller === poller) continue;
      poller.rest();
      this.topology.forget(name);
      this.watched = this.watched.filter(({ connection }) => connection !== name);
    }
    this.digest();
  }

  server(name: string): Database | undefined {
    return this.graph.databases.find((database) => database.name === name);
  }

  subscriptions(connection?: string): Watched[] {
    return this.watched.filter((each) => connection === undefined || each.connection === connection);
  }

  find(connection: string, subscription: string): Watched | undefined {
    return this.subscriptions(connection).find(({ view }) => view.subscription.name === subscription);
  }

  /** The findings about a database that answers: its other slots, its settings, and what this role cannot see. */
  serverFindings(connection: string): Finding[] {
    const database = this.server(connection);
    return database && isReachable(database) ? databaseFindings(this.graph, database) : [];
  }

  /** Every error and warning in a few words. A server that cannot be read is one. */
  problems(): string[] {
    return this.graph.databases.flatMap(({ name, error }) => {
      if (error) return `${name}: not reachable`;
      const titles = (findings: Finding[], owner: string): string[] =>
        findings.filter(isProblem).map(({ title }) => `${owner}: ${title}`);
      return [
        ...titles(this.serverFindings(name), name),
        ...this.subscriptions(name).flatMap(({ findings, view }) => titles(findings, view.subscription.name)),
      ];
    });
  }

  subscribersOf(connection: string, publication: string, reach: 'direct' | 'downstream' = 'direct'): Watched[] {
    const publisher = this.server(connection);
    return publisher ? (reach === 'direct' ? subscribersOf : downstreamOf)(this.watched, publisher, publication) : [];
  }

  /** No server knows that rows differ, so it is remembered here. A table without a reason is equal again. */
  noteRows(
    { connection, subscription }: { connection: string; subscription: string },
    tables: readonly { table: string; reason?: string }[],
  ): void {
    const { damage } = this.find(connection, subscription) ?? {};
    for (const { table, reason } of tables) {
      if (reason === undefined) damage?.delete(table);
      else damage?.set(table, reason);
    }
    this.digest();
  }

  /** Makes every inspection due. */
  outdate(): void {
    this.inspector.outdate();
  }

  /** Inspects in the background whatever is due. */
  inspect(): void {
    this.inspector.forgetAllBut(new Set(this.watched.map(keyOf)));
    this.inspector.advance(() =>
      this.watched.flatMap((link): Subject[] => {
        const { publisher, subscriber, view, health } = link;
        if (!publisher || !view.publisher || !isReachable(subscriber) || health.state === 'standby') return [];
        const pair = { publisher: publisher.endpoint, subscriber: subscriber.endpoint };
        const { ignored } = this.connections.get(subscriber.name) ?? {};
        return [{ key: keyOf(link), pair, view: { ...view, publisher: view.publisher }, health, ignored }];
      }),
    );
  }

  async poll(force = false): Promise<void> {
    await Promise.all([...this.connections.values()].map(({ poller }) => poller.poll(force).then(() => this.digest())));
  }

  rest(): void {
    this.inspector.rest();
    for (const { poller } of this.connections.values()) poller.rest();
  }

  private digest(): void {
    const before = new Map(this.watched.map((each) => [keyOf(each), each]));
    this.graph = this.topology.observe(
      [...this.connections.values()].map(({ poller: { snapshot, error }, ...member }) => ({
        ...member,
        snapshot,
        error,
      })),
    );
    const known = this.graph.links.map((link) => {
      const {
        view,
        health: { appliedLsn, lagBytes },
      } = link;
      const last = before.get(keyOf(link));
      const { history = new History(), damage = new Map<string, string>() } = last ?? {};
      if (last?.view.subscriber !== view.subscriber && appliedLsn !== undefined && lagBytes !== undefined)
        history.add({ time: view.subscriber.takenAt, appliedLsn, lagBytes });
      return [link, { history, damage, inspection: view.publisher && this.inspector.get(keyOf(link)) }] as const;
    });
    this.watched = watch(this.graph, new Map(known));
    this.onChange();
  }
}
