import { type Database, type Graph, isCopyOf, isReachable, isOneDatabase, type Link, type Pairing } from './graph';
import { HealthTracker } from './health';
import type { SubscriptionView } from './link';
import { Matchmaker } from './pairing';
import { SlotTracker } from './slotTracks';

interface Track {
  matchmaker: Matchmaker;
  tracker: HealthTracker;
  link?: Link;
}

/** A slot's name is only a coincidence where another subscription in view accounts for that slot. */
function isCoincidence(link: Link, links: readonly Link[]): boolean {
  const { subscriber, publisher, standing, view } = link;
  return (
    standing === 'contradicted' &&
    subscriber.publisherOf?.(view.subscription, view.subscriber) === undefined &&
    links.some(
      (other) =>
        other.standing !== 'contradicted' &&
        isOneDatabase(other.publisher, publisher) &&
        other.view.subscription.slotName === view.subscription.slotName &&
        !isCopyOf(other.view, view),
    )
  );
}

/** The one place where snapshots become a graph. Pairs and health show only over several readings, so it keeps the last. */
export class Topology {
  private tracks = new Map<string, Map<number, Track>>();
  private readonly slots = new SlotTracker();

  /** The connection is gone, or leads somewhere else now. */
  forget(name: string): void {
    this.tracks.delete(name);
    this.slots.forget(name);
    for (const tracks of this.tracks.values()) for (const { matchmaker } of tracks.values()) matchmaker.forget(name);
  }

  observe(databases: readonly Database[]): Graph {
    const all = databases.flatMap((database) => this.linksInto(database, databases));
    const unpaired = { publisher: undefined, standing: 'unproven', contradiction: undefined } as const;
    const links = all.map((link) => (isCoincidence(link, all) ? { ...link, ...unpaired } : link));
    return { databases, links, slots: this.slots.observe(databases, links) };
  }

  private linksInto(subscriber: Database, databases: readonly Database[]): Link[] {
    const before = this.tracks.get(subscriber.name);
    if (!isReachable(subscriber)) {
      const current = (link: Link): Database | undefined => databases.find(({ name }) => name === link.publisher?.name);
      return [...(before?.values() ?? [])].flatMap(({ link }) =>
        link ? { ...link, subscriber, publisher: current(link), doubtful: false } : [],
      );
    }
    const tracks = new Map<number, Track>();
    this.tracks.set(subscriber.name, tracks);
    return subscriber.snapshot.subscriptions.map((subscription) => {
      const track = before?.get(subscription.oid) ?? { matchmaker: new Matchmaker(), tracker: new HealthTracker() };
      tracks.set(subscription.oid, track);
      return (track.link = this.follow(
        track,
        subscriber,
        { subscription, subscriber: subscriber.snapshot },
        databases,
      ));
    });
  }

  private follow(track: Track, subscriber: Database, own: SubscriptionView, databases: readonly Database[]): Link {
    const pairing = track.matchmaker.pair(subscriber, own, databases);
    const source = ({ publisher, standing }: Pairing): Database | undefined =>
      standing === 'contradicted' ? undefined : publisher;
    const publisher = source(pairing);
    const view = { ...own, publisher: publisher && isReachable(publisher) ? publisher.snapshot : undefined };
    let { link: last } = track;
    // Positions that were read from another server's slot would stay in the health.
    if (last && source(last) && !isOneDatabase(source(last), publisher))
      [track.tracker, last] = [new HealthTracker(), undefined];
    const health =
      last?.view.subscriber === own.subscriber
        ? track.tracker.withPublisher(last.health, view)
        : track.tracker.observe(view);
    return { ...pairing, subscriber, view, health };
  }
}
