import { closure } from '../../core/collections';
import { qualify } from '../../core/names';
import { slotOf, type Snapshot, type Subscription } from '../catalog/snapshot';
import type { Endpoint } from '../connection/endpoint';
import { type Finding, isProblem, worstFirst } from '../diagnose/finding';
import { damageFindings, findingsFor, serverFindings } from '../diagnose/findings';
import type { Inspection } from '../diagnose/inspection';
import type { Ignored } from '../schema/diff';
import { type Health, HealthTracker } from '../topology/health';
import type { SubscriptionView } from '../topology/link';
import { type Pairing, pairSubscription } from '../topology/pairing';
import { History } from './history';
import { Inspector, type Subject } from './inspector';
import { Poller } from './poller';
export interface Member {
  name: string;
  endpoint: Endpoint;
  /** The user's own answers, by subscription name. */
  publishers: Readonly<Record<string, string>>;
  ignored?: readonly Ignored[];
}

export interface Watched {
  /** The name of the subscriber's connection. */
  connection: string;
  view: SubscriptionView;
  pairing: Pairing;
  health: Health;
  findings: Finding[];
  history: History;
  /** Absent until the schemas and sequences have been looked at. */
  inspection?: Inspection;
  /** By table: how its rows differed when they were last compared from here. */
  damage: Map<string, string>;
}

/** Changes were seen to arrive, the schemas were looked at, and nothing is wrong with the subscription as a whole. */
export function isFlowing({ health, inspection, findings }: Watched): boolean {
  const concernsAll = (finding: Finding): boolean => isProblem(finding) && !finding.tables?.length;
  return health.state === 'streaming' && inspection !== undefined && !findings.some(concernsAll);
}

const keyOf = (connection: string, { oid }: Subscription): string => `${oid} ${connection}`;

/**
 * Works the findings out when first asked, since most readings are overtaken before anything is shown. It stands apart
 * from `digest`, where its closure would keep the reading before it alive, and so every one before that.
 */
function withFindings<T extends Omit<Watched, 'findings'>>(watched: T): T & Watched {
  let findings: Finding[] | undefined;
  return {
    ...watched,
    get findings(): Finding[] {
      return (findings ??= worstFirst([
        ...findingsFor(watched.view, watched.health, watched.inspection),
        ...damageFindings(watched.damage),
      ]));
    },
  };
}

/** All of the user's connections, and the subscriptions between them. Each is read on its own, so a slow one holds up no other. */
export class Fleet {
  private members = new Map<string, Member & { poller: Poller }>();
  private watched = new Map<string, Map<number, Watched & { tracker: HealthTracker }>>();

  private readonly inspector = new Inspector(() => {
    this.digest();
    this.onChange();
  });

  constructor(private readonly onChange: () => void) {}

  /** `changed` names those whose address or password is new. */
  setMembers(members: readonly Member[], changed: (name: string) => boolean): void {
    const before = this.members;
    this.members = new Map(
      members.map((member) => [
        member.name,
        {
          ...member,
          poller: (!changed(member.name) && before.get(member.name)?.poller) || new Poller(member.endpoint),
        },
      ]),
    );
    for (const [name, { poller }] of before) {
      if (this.members.get(name)?.poller === poller) continue;
      poller.rest();
      this.watched.delete(name);
    }
    this.onChange();
  }

  server(name: string): Pick<Poller, 'snapshot' | 'error'> | undefined {
    return this.members.get(name)?.poller;
  }

  subscriptions(connection?: string): Watched[] {
    const names = connection === undefined ? [...this.members.keys()] : [connection];
    return names.flatMap((name) => [...(this.watched.get(name)?.values() ?? [])]);
  }

  find(connection: string, subscription: string): Watched | undefined {
    return this.subscriptions(connection).find(({ view }) => view.subscription.name === subscription);
  }

  /** The findings about a database itself: its other slots, its settings, and what this role cannot see. */
  serverFindings(connection: string): Finding[] {
    const { snapshot, error } = this.server(connection) ?? {};
    if (!snapshot || error) return [];
    // By the slot and not by the pairing, which may be open, or name another connection to the same database.
    const readers = this.subscriptions().filter(({ view }) => slotOf(view.subscription, snapshot));
    return serverFindings(
      snapshot,
      readers.map(({ view }) => view),
    );
  }

  /** Every error and warning in a few words. A server that cannot be read is one. */
  problems(): string[] {
    return [...this.members].flatMap(([name, { poller }]) => {
      if (poller.error) return `${name}: not reachable`;
      const titles = (findings: Finding[], owner: string): string[] =>
        findings.filter(isProblem).map(({ title }) => `${owner}: ${title}`);
      return [
        ...titles(this.serverFindings(name), name),
        ...this.subscriptions(name).flatMap(({ findings, view }) => titles(findings, view.subscription.name)),
      ];
    });
  }

  /** The connections that replication joins to this one, in either direction, and itself. */
  joinedTo(connection: string): string[] {
    const pairs = this.subscriptions().flatMap(({ connection: name, pairing }) =>
      pairing.state === 'paired' ? [[name, pairing.publisher]] : [],
    );
    return [...closure([connection], (name) => pairs.filter((pair) => pair.includes(name)).flat())];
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
    this.onChange();
  }

  /** Makes every inspection due. */
  outdate(): void {
    this.inspector.outdate();
  }

  /** Inspects in the background whatever is due. */
  inspect(): void {
    this.inspector.forgetAllBut(
      new Set(this.subscriptions().map(({ connection, view }) => keyOf(connection, view.subscription))),
    );
    this.inspector.advance(() =>
      this.subscriptions().flatMap(({ connection, view, pairing, health }): Subject[] => {
        const [own, source] = [connection, pairing.state === 'paired' ? pairing.publisher : ''].map((name) =>
          this.members.get(name),
        );
        const { publisher, subscription } = view;
        if (!own || !source || !publisher || own.poller.error || source.poller.error) return [];
        const pair = { publisher: source.endpoint, subscriber: own.endpoint };
        return [
          { key: keyOf(connection, subscription), pair, view: { ...view, publisher }, health, ignored: own.ignored },
        ];
      }),
    );
  }

  subscribersOf(connection: string, publication: string): Watched[] {
    return this.subscriptions().filter(
      ({ pairing, view }) =>
        pairing.state === 'paired' &&
        pairing.publisher === connection &&
        view.subscription.publications.includes(publication),
    );
  }

  /** The publication's subscribers, and theirs in turn where they republish its tables. */
  downstreamOf(connection: string, publication: string): Watched[] {
    const next = ({ connection: name, view }: Watched): Watched[] => {
      const received = new Set(view.subscription.relations.map(qualify));
      const republishing = view.subscriber.publications.filter(({ tables }) =>
        tables.some((table) => received.has(qualify(table))),
      );
      return republishing.flatMap((each) => this.subscribersOf(name, each.name));
    };
    return [...closure(this.subscribersOf(connection, publication), next)];
  }

  async poll(force = false): Promise<void> {
    await Promise.all(
      [...this.members.values()].map(async ({ poller }) => {
        await poller.poll(force);
        this.digest();
        this.onChange();
      }),
    );
  }

  rest(): void {
    this.inspector.rest();
    for (const { poller } of this.members.values()) poller.rest();
  }

  private digest(): void {
    const current = new Map(
      [...this.members].flatMap(([name, { poller }]) =>
        poller.snapshot && !poller.error ? [[name, poller.snapshot] as const] : [],
      ),
    );
    for (const [connection, subscriber] of current) {
      const earlier = this.watched.get(connection);
      const entries = subscriber.subscriptions.map((subscription) => {
        const before = earlier?.get(subscription.oid);
        const pairing = this.pair(connection, subscription, before?.pairing, current);
        const view = {
          subscription,
          subscriber,
          publisher: pairing.state === 'paired' ? current.get(pairing.publisher) : undefined,
        };
        const {
          tracker = new HealthTracker(),
          history = new History(),
          damage = new Map<string, string>(),
        } = before ?? {};
        const isNew = before?.view.subscriber !== subscriber;
        const health = isNew ? tracker.observe(view) : tracker.withPublisher(before.health, view);
        const { appliedLsn, lagBytes } = health;
        if (isNew && appliedLsn !== undefined && lagBytes !== undefined)
          history.add({ time: subscriber.takenAt, appliedLsn, lagBytes });
        const inspection = view.publisher && this.inspector.get(keyOf(connection, subscription));
        return [
          subscription.oid,
          withFindings({ connection, view, pairing, health, history, tracker, inspection, damage }),
        ] as const;
      });
      this.watched.set(connection, new Map(entries));
    }
  }

  private pair(
    connection: string,
    subscription: Subscription,
    before: Pairing | undefined,
    servers: Map<string, Snapshot>,
  ): Pairing {
    const answers = this.members.get(connection)?.publishers ?? {};
    const answer = Object.hasOwn(answers, subscription.name) ? answers[subscription.name] : undefined;
    if (answer !== undefined && this.members.has(answer)) return { state: 'paired', publisher: answer };
    const found = pairSubscription(subscription, servers);
    if (found.state === 'paired' || before?.state !== 'paired' || !this.members.has(before.publisher)) return found;
    // A publisher that is down or has lost the slot is still the publisher. But a rival that turns up reopens the question.
    const known = servers.get(before.publisher);
    return known &&
      slotOf(subscription, known) &&
      found.state === 'ambiguous' &&
      found.candidates.length > 1 &&
      !subscription.enabled
      ? found
      : before;
  }
}
