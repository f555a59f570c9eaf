import { setTimeout as sleep } from 'node:timers/promises';
import { LensError, required, type Side } from '../../core/error';
import { readSnapshot } from '../catalog/read';
import type { Snapshot } from '../catalog/snapshot';
import type { Sessions } from '../connection/sessions';
import { type Database, type Graph, isSettled, type Link, type Member } from './graph';
import { findSubscription, type LinkView, requireLogicalWal } from './link';
import { PairError } from './pairing';
import { Topology } from './topology';

const SAMPLE_INTERVAL = 200;

/** A member, and the way to read it now. */
export interface ReadableMember extends Member {
  read: () => Promise<Pick<Database, 'snapshot' | 'error'>>;
}

/** Reads the sources again and again, for a command that looks once and ends. */
export class Observer {
  private readonly topology = new Topology();

  constructor(private readonly sources: readonly ReadableMember[]) {}

  /** The publisher is read last, so that its subscriber never seems to be ahead. */
  async sample(): Promise<Graph> {
    const readings = new Map<ReadableMember, Database>();
    for (const last of [false, true]) {
      const turn = this.sources.filter(({ endpoint }) => (endpoint.side === 'publisher') === last);
      await Promise.all(turn.map(async (source) => readings.set(source, { ...source, ...(await source.read()) })));
    }
    return this.topology.observe(this.sources.flatMap((source) => readings.get(source) ?? []));
  }

  /** That is one or two samples for a sound link, and longer for one that fails. It gives up after two tries of a worker. */
  async until(isClear: (graph: Graph) => boolean): Promise<Graph> {
    let graph = await this.sample();
    const retryInterval = Math.max(0, ...graph.links.map(({ view }) => view.subscriber.server.retryInterval));
    const deadline = Date.now() + 2 * retryInterval + 5000;
    while (!isClear(graph) && Date.now() < deadline) {
      await sleep(SAMPLE_INTERVAL);
      graph = await this.sample();
    }
    return graph;
  }
}

/** A link between two databases that are both at hand. */
export type PairedLink = Link & { view: LinkView };

/** Watches one subscription against the server that it was given as its publisher. */
export class LinkObserver {
  private readonly observer: Observer;

  constructor(
    private readonly sessions: Sessions,
    private readonly name: string | undefined,
  ) {
    const source = (side: Side): ReadableMember => ({
      name: side,
      endpoint: { ...sessions[side].endpoint, side },
      publisherOf: () => (side === 'subscriber' ? 'publisher' : undefined),
      read: async () => ({ snapshot: await readSnapshot(sessions[side]) }),
    });
    this.observer = new Observer([source('subscriber'), source('publisher')]);
  }

  /** Refuses a contradicted pair. */
  private linkIn({ databases, links }: Graph): PairedLink {
    const [subscriber, publisher] = databases.map(({ snapshot }) => required(snapshot, 'a reading')) as [
      Snapshot,
      Snapshot,
    ];
    if (!subscriber.subscriptions.length) requireLogicalWal(publisher);
    const subscription = findSubscription(subscriber, this.name);
    const link = required(
      links.find(({ view }) => view.subscription === subscription),
      'the link',
    );
    const sibling = publisher.slots.find(({ name }) => name === subscription.slotName)?.database;
    if (sibling !== undefined && sibling !== publisher.server.database) {
      const message = `Slot "${subscription.slotName}" is in the publisher's database "${sibling}", not in "${publisher.server.database}"; connect to that one.`;
      throw new LensError('refused', message, { side: 'publisher' });
    }
    if (link.contradiction) throw new PairError(link.view, this.sessions.publisher.endpoint, link.contradiction);
    return { ...link, view: { ...link.view, publisher } };
  }

  async sample(): Promise<PairedLink> {
    return this.linkIn(await this.observer.sample());
  }

  /** Until nothing speaks against the pair, and if asked until its health is clear too. */
  async settle(what: 'pair' | 'health' = 'pair'): Promise<PairedLink> {
    const isClear = (link: Link): boolean => (what === 'pair' ? !link.doubtful : isSettled(link));
    return this.linkIn(await this.observer.until((graph) => isClear(this.linkIn(graph))));
  }
}

/** How a command that only looks first reads its subscription. It refuses a contradicted pair. */
export async function examineLink(sessions: Sessions, name: string | undefined): Promise<LinkView> {
  return (await new LinkObserver(sessions, name).settle()).view;
}

export function observeHealth(sessions: Sessions, name: string | undefined): Promise<PairedLink> {
  return new LinkObserver(sessions, name).settle('health');
}
