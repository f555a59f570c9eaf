import { unique } from '../../core/collections';
import { type Lack, LensError } from '../../core/error';
import { applyWorker, type Slot, slotOf, type Snapshot } from '../catalog/snapshot';
import { describeEndpoint, type Endpoint, locationOf, type Pair } from '../connection/endpoint';
import { type Contradiction, Evidence, hasHeard, matchesRecord } from './evidence';
import { type Database, isOneDatabase, isReachable, type Pairing } from './graph';
import type { LinkView, SubscriptionView } from './link';

// subconninfo is unreadable without a superuser, and names the publisher as the subscriber reaches it, not as we do.

/** Clones share an identifier, but not an address. */
const identityOf = (endpoint: Endpoint, { server }: Snapshot): string =>
  `${server.systemIdentifier} ${locationOf(endpoint)}`;

const keyOf = (endpoint: Endpoint, { subscriber, subscription }: SubscriptionView): string =>
  `${identityOf(endpoint, subscriber)} ${subscription.oid} ${subscription.slotName}`;

export function rememberProof({ publisher, subscriber }: Pair, view: LinkView): void {
  const [key, identity] = [keyOf(subscriber, view), identityOf(publisher, view.publisher)];
  if (subscriber.proofs?.get(key) !== identity) subscriber.proofs?.set(key, identity);
}

/** A database that has not answered yet can only be known by its address. */
function hasIdentity({ endpoint, snapshot }: Database, identity: string): boolean {
  if (snapshot) return identityOf(endpoint, snapshot) === identity;
  try {
    return locationOf(endpoint) === identity.slice(identity.indexOf(' ') + 1);
  } catch {
    // Its address cannot be read, which its own error says.
    return false;
  }
}

/** Finds one subscription's publisher among the databases in view, reading after reading. */
export class Matchmaker {
  private readonly evidence = new Map<string, Evidence>();
  /** Those that were once contradicted. It tells twins apart while the subscription is disabled. */
  private readonly refuted = new Set<string>();
  private earlier?: string;

  /** The connection leads somewhere else now. */
  forget(name: string): void {
    this.evidence.delete(name);
    this.refuted.delete(name);
    if (this.earlier === name) this.earlier = undefined;
  }

  pair(subscriber: Database, view: SubscriptionView, databases: readonly Database[]): Pairing {
    const { subscription } = view;
    const others = databases.filter((database) => !isOneDatabase(database, subscriber));
    const answer = subscriber.publisherOf?.(subscription, view.subscriber);
    const named = databases.find(({ name }) => name === answer);
    const proof = subscriber.endpoint.proofs?.get(keyOf(subscriber.endpoint, view));
    const remembered = proof === undefined ? undefined : others.find((database) => hasIdentity(database, proof));
    const earlier = others.find(({ name }) => name === this.earlier);
    const hasSlot = ({ snapshot }: Database): boolean => slotOf(subscription, snapshot) !== undefined;
    // Of two connections to one database, the one that is known already stands for both.
    const weighed = (named ? [named] : [remembered, earlier, ...others.filter(hasSlot)])
      .flatMap((database) => database ?? [])
      .filter((database, i, all) => all.findIndex((other) => isOneDatabase(other, database)) === i)
      .map((database) => this.weigh(database, view, database === remembered));
    const unseen = others.filter((database) => !isReachable(database) && (!database.snapshot || hasSlot(database)));
    const chosen = named ? weighed[0] : this.choose(view, weighed, unseen);
    const doubtful = weighed.some((each) => each.doubtful);
    if (!chosen) {
      const open = weighed.filter(({ standing }) => standing !== 'contradicted').map(({ publisher }) => publisher);
      return { standing: 'unproven', candidates: unique([...open, ...unseen]), doubtful };
    }
    const { publisher, standing } = chosen;
    if (standing === 'proven' && publisher.snapshot)
      rememberProof(
        { publisher: publisher.endpoint, subscriber: subscriber.endpoint },
        { ...view, publisher: publisher.snapshot },
      );
    if (!chosen.doubtful) this.earlier = standing === 'contradicted' ? undefined : publisher.name;
    return { ...chosen, doubtful };
  }

  private weigh(publisher: Database, view: SubscriptionView, isRemembered: boolean): Weighed {
    const pairing = { publisher, candidates: [], doubtful: false };
    if (!isReachable(publisher)) return { ...pairing, standing: isRemembered ? 'remembered' : 'unproven' };
    const evidence = this.evidence.get(publisher.name) ?? new Evidence();
    this.evidence.set(publisher.name, evidence);
    const both = { ...view, publisher: publisher.snapshot };
    const { proven, contradiction, doubtful } = evidence.observe(both);
    if (contradiction) this.refuted.add(publisher.name);
    const known = isRemembered || matchesRecord(both) ? 'remembered' : 'unproven';
    return {
      ...pairing,
      standing: contradiction ? 'contradicted' : proven ? 'proven' : known,
      contradiction,
      doubtful,
    };
  }

  private choose({ subscription }: SubscriptionView, weighed: Weighed[], unseen: Database[]): Weighed | undefined {
    const slotAt = ({ publisher }: Weighed): Slot | undefined =>
      isReachable(publisher) ? slotOf(subscription, publisher.snapshot) : undefined;
    const open = weighed.filter(({ standing }) => standing !== 'contradicted');
    const proven = open.filter(({ standing }) => standing === 'proven');
    if (proven.length === 1) return proven[0];
    // A publisher that is down or has lost the slot is still the publisher, until another is proven.
    const known = open.find((each) => each.standing === 'remembered' || !slotAt(each));
    if (known) return known;
    const isConnected = hasHeard(applyWorker(subscription));
    const feeds = (each: Weighed): boolean => isConnected && Boolean(slotAt(each)?.active) && !each.doubtful;
    const preferences: ((each: Weighed) => boolean)[] = [
      feeds,
      ({ publisher }) => !this.refuted.has(publisher.name),
      ({ publisher }) =>
        subscription.publications.every((name) => publisher.snapshot?.publications.some((each) => each.name === name)),
    ];
    const [first, second] = preferences.reduce((left, test) => (left.some(test) ? left.filter(test) : left), open);
    if (!first) return unseen.length ? undefined : weighed[0];
    const couldBeUnseen = unseen.length > 0 && !feeds(first) && first.publisher.name !== this.earlier;
    return second || couldBeUnseen ? undefined : first;
  }
}

type Weighed = Pairing & { publisher: Database };

const ADVICE: Record<Contradiction['kind'], string> = {
  ahead: 'Check the address. If it is right, the publisher was restored or failed over to an earlier point',
  behind: 'Check the address of the publisher',
  unused: 'Check the address of the publisher, and the network between the two',
  elsewhere: 'Check the address of the publisher',
  taken:
    'Either this is another pair, or the subscriber is a clone whose original has the slot. After a lost connection, the old walsender stays until wal_sender_timeout',
};

export function describeContradiction(
  subscription: string,
  publisher: string,
  { kind, evidence }: Contradiction,
): string {
  return `Subscription "${subscription}" is not fed by ${publisher}: ${evidence}. ${ADVICE[kind]}.`;
}

/** The refusal to work across a contradicted pair. */
export class PairError extends LensError {
  constructor(
    { subscription }: SubscriptionView,
    publisher: Endpoint,
    readonly contradiction: Contradiction,
    lacks?: Lack,
  ) {
    super('refused', describeContradiction(subscription.name, describeEndpoint(publisher), contradiction), { lacks });
  }
}
