import type { LensError } from '../../core/error';
import { isSameDatabase, type Slot, type Snapshot, type Subscription } from '../catalog/snapshot';
import type { Endpoint } from '../connection/endpoint';
import type { Contradiction } from './evidence';
import type { Health } from './health';
import type { History } from './history';
import type { SubscriptionView } from './link';

/** A database that the user has put in view. */
export interface Member {
  name: string;
  endpoint: Endpoint;
  /** The member that the user has named as a subscription's publisher. */
  publisherOf?: (subscription: Subscription, subscriber: Snapshot) => string | undefined;
}

export interface Database extends Member {
  /** The last good reading. It is stale while there is an `error`. */
  snapshot?: Snapshot;
  error?: LensError;
}

/** `remembered`: it was proven earlier, and both databases are still the same ones. */
export type Standing = 'proven' | 'remembered' | 'unproven' | 'contradicted';

export interface Pairing {
  /** It stays while it is unreachable. */
  publisher?: Database;
  standing: Standing;
  contradiction?: Contradiction;
  /** Without a publisher: the databases that it could be, the unreachable ones included. */
  candidates: readonly Database[];
  /** More readings may contradict it. */
  doubtful: boolean;
}

/** A subscription, with its two ends as far as they are known. */
export interface Link extends Pairing {
  subscriber: Database;
  /** It has the publisher's snapshot only while that is reachable and not contradicted. */
  view: SubscriptionView;
  health: Health;
}

/** A logical slot as one member shows it, over time. */
export interface SlotTrack {
  database: Database & { snapshot: Snapshot };
  slot: Slot;
  /** The subscription that reads it, if that is in view. */
  link?: Link;
  history: History;
}

/** What was seen of all members at one moment. */
export interface Graph {
  readonly databases: readonly Database[];
  readonly links: readonly Link[];
  readonly slots: readonly SlotTrack[];
}

export function isReachable(database: Database): database is Database & { snapshot: Snapshot } {
  return database.snapshot !== undefined && database.error === undefined;
}

/** Two connections can lead to one database. */
export function isOneDatabase(a: Database | undefined, b: Database | undefined): boolean {
  if (!a || !b) return false;
  return a.name === b.name || (a.snapshot && b.snapshot ? isSameDatabase(a.snapshot, b.snapshot) : false);
}

/** Of the connections that lead to one database, the first stands for it. */
export function isFirstOf({ databases }: Graph, database: Database): boolean {
  return databases.find((other) => isOneDatabase(other, database)) === database;
}

/** A standby or a clone has its original's subscriptions, down to their OIDs. */
export function isCopyOf(a: SubscriptionView, b: SubscriptionView): boolean {
  const identity = ({ subscriber: { server }, subscription }: SubscriptionView): string =>
    `${server.systemIdentifier} ${server.database} ${subscription.oid} ${subscription.name}`;
  return identity(a) === identity(b) && !isSameDatabase(a.subscriber, b.subscriber);
}

export function isSettled({ doubtful, health }: Link): boolean {
  return !doubtful && health.settled;
}
