import { closure } from '../../core/collections';
import { qualify } from '../../core/names';
import type { Endpoint } from '../connection/endpoint';
import { type Finding, findingsFor } from '../diagnose/findings';
import { type Health, HealthTracker } from '../topology/health';
import { History } from '../topology/history';
import type { SubscriptionView } from '../topology/link';
import { type Pairing, pairSubscription } from '../topology/pairing';
import { Poller } from '../topology/poller';
import { slotOf, type Snapshot, type Subscription } from '../topology/snapshot';

export interface Member {
  name: string;
  endpoint: Endpoint;
  /** The user's own answers, by subscription name. */
  publishers: Readonly<Record<string, string>>;
}

export interface Watched {
  /** The name of the subscriber's connection. */
  connection: string;
  view: SubscriptionView;
  pairing: Pairing;
  health: Health;
  findings: Finding[];
  history: History;
}

/** All of the user's connections, and the subscriptions between them. Each is read on its own, so a slow one holds up no other. */
export class Fleet {
  private members = new Map<string, Member & { poller: Poller }>();
  private watched = new Map<string, Map<number, Watched & { tracker: HealthTracker }>>();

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
        const { tracker = new HealthTracker(), history = new History() } = before ?? {};
        const isNew = before?.view.subscriber !== subscriber;
        const health = isNew ? tracker.observe(view) : tracker.withPublisher(before.health, view);
        const { appliedLsn, lagBytes } = health;
        if (isNew && appliedLsn !== undefined && lagBytes !== undefined)
          history.add({ time: subscriber.takenAt, appliedLsn, lagBytes });
        return [
          subscription.oid,
          { connection, view, pairing, health, findings: findingsFor(view, health), history, tracker },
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
