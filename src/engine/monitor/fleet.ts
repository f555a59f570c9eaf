import { bytesBetween } from '../../core/lsn';
import { formatDuration } from '../../core/units';
import { databaseOf, type Snapshot, slotOf } from '../catalog/snapshot';
import { databaseFindings } from '../diagnose/database';
import { type Finding, isProblem } from '../diagnose/finding';
import { diagnose, type Damage } from '../diagnose/findings';
import type { Inspection } from '../diagnose/inspection';
import type { Ignored } from '../schema/diff';
import { downstreamOf, subscribersOf, otherSlots } from '../topology/flow';
import { type Database, type Graph, isReachable, type Link, type Member } from '../topology/graph';
import { Topology } from '../topology/topology';
import { copyProgress } from './copyProgress';
import { History } from './history';
import { Inspector, type Subject } from './inspector';
import { Poller } from './poller';

export interface Connection extends Member {
  ignored?: readonly Ignored[];
}

/** What is kept about a link from one graph to the next. */
interface Notes {
  history: History;
  /** By table: what came of the last comparison from here, unless the rows were equal. */
  damage: Map<string, Damage>;
  /** The ends of the transactions that were skipped from here. */
  skipped: string[];
}

/** No server knows that rows differ, so the host remembers it. */
export interface DamageStore {
  get(subscription: string): [table: string, Damage][] | undefined;
  set(subscription: string, tables: [table: string, Damage][] | undefined): void;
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

/** When the figures about it were read, if either of its servers has not answered since. */
export function staleSince({ subscriber, publisher, standing }: Link): number | undefined {
  const silent = [subscriber, standing === 'contradicted' ? undefined : publisher].flatMap(
    (end) => (end?.error && end.snapshot) ?? [],
  );
  return silent.length ? Math.min(...silent.map(({ takenAt }) => takenAt)) : undefined;
}

/** A subscriber that answers can show by itself that it gets nothing, and only that. */
export function describeState(link: Link): string {
  const since = staleSince(link);
  const isKnown =
    since === undefined ||
    (!link.subscriber.error && ['failing', 'blocked', 'paused', 'disabled'].includes(link.health.state));
  return isKnown ? link.health.state : `stale, as of ${formatDuration(Date.now() - since)} ago`;
}

/** Two findings with one key are shown, and counted, once. */
export const findingKey = ({ code, object, title }: Finding): string =>
  `${code} ${object} ${code.startsWith('schema') ? title : ''}`;
export const distinct = (findings: readonly Finding[]): Finding[] => [
  ...new Map(findings.map((each) => [findingKey(each), each])).values(),
];

/** The same under any name of its connection. */
const identityOf = ({ view: { subscriber, subscription } }: Link): string =>
  `${databaseOf(subscriber)} ${subscription.oid}`;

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

  private slotHistories = new Map<string, History>();

  constructor(
    private readonly onChange: () => void,
    private readonly store?: DamageStore,
  ) {}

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

  /** Every error and warning in a few words. A server that cannot be read is one, and nothing else is known of it. */
  problems(connection?: string): string[] {
    return this.graph.databases.flatMap(({ name, error }) => {
      if (name !== (connection ?? name)) return [];
      if (error) return `${name}: not reachable`;
      const titles = (findings: Finding[], owner: string): string[] =>
        distinct(findings)
          .filter(isProblem)
          .map(({ title }) => `${owner}: ${title}`);
      return [
        ...titles(this.serverFindings(name), name),
        ...this.subscriptions(name).flatMap(({ findings, view }) => titles(findings, view.subscription.name)),
      ];
    });
  }

  slotHistory(connection: string, slot: string): History | undefined {
    return this.slotHistories.get(`${slot} ${connection}`);
  }

  subscribersOf(connection: string, publication: string, reach: 'direct' | 'downstream' = 'direct'): Watched[] {
    const publisher = this.server(connection);
    return publisher ? (reach === 'direct' ? subscribersOf : downstreamOf)(this.watched, publisher, publication) : [];
  }

  /** A table without a reason is equal again. */
  noteRows(
    { connection, subscription }: { connection: string; subscription: string },
    tables: readonly ({ table: string } & Partial<Damage>)[],
  ): void {
    const watched = this.find(connection, subscription);
    if (!watched) return;
    const { damage } = watched;
    for (const { table, reason, isUnchecked } of tables) {
      if (reason === undefined) damage.delete(table);
      // That a check has failed does not unsay what an earlier one found.
      else if (!isUnchecked || (damage.get(table)?.isUnchecked ?? !damage.has(table)))
        damage.set(table, { reason, isUnchecked });
    }
    this.store?.set(identityOf(watched), damage.size ? [...damage] : undefined);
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
    // A read that hangs brings no news of its own.
    if (this.graph.databases.some(({ name, error }) => error ?? this.connections.get(name)?.poller.error))
      this.digest();
    await Promise.all([...this.connections.values()].map(({ poller }) => poller.poll(force).then(() => this.digest())));
  }

  rest(): void {
    this.inspector.rest();
    for (const { poller } of this.connections.values()) poller.rest();
  }

  private sampleSlots(sampled: ReadonlySet<Snapshot | undefined>): void {
    const histories = new Map<string, History>();
    for (const { name, snapshot } of this.graph.databases)
      for (const { name: slot, confirmedFlushLsn: appliedLsn, restartLsn } of snapshot
        ? otherSlots(this.graph, name)
        : []) {
        const history = this.slotHistory(name, slot) ?? new History();
        histories.set(`${slot} ${name}`, history);
        const [lagBytes, retainedBytes] = [appliedLsn, restartLsn].map((lsn) =>
          bytesBetween(lsn, snapshot?.server.lsn),
        );
        if (snapshot && !sampled.has(snapshot) && appliedLsn !== undefined && lagBytes !== undefined)
          history.add({ time: snapshot.takenAt, appliedLsn, lagBytes, retainedBytes });
      }
    this.slotHistories = histories;
  }

  private digest(): void {
    const before = new Map(this.watched.map((each) => [keyOf(each), each]));
    const read = new Set(this.graph.databases.map(({ snapshot }) => snapshot));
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
      const { history = new History(), damage = new Map(this.store?.get(identityOf(link))), skipped = [] } = last ?? {};
      const retainedBytes = bytesBetween(
        slotOf(view.subscription, view.publisher)?.restartLsn,
        view.publisher?.server.lsn,
      );
      if (last?.view.subscriber !== view.subscriber && appliedLsn !== undefined && lagBytes !== undefined)
        history.add({
          time: view.subscriber.takenAt,
          appliedLsn,
          lagBytes,
          retainedBytes,
          copied: copyProgress(view)?.share,
        });
      return [
        link,
        { history, damage, skipped, inspection: view.publisher && this.inspector.get(keyOf(link)) },
      ] as const;
    });
    this.watched = watch(this.graph, new Map(known));
    this.sampleSlots(read);
    this.onChange();
  }
}
