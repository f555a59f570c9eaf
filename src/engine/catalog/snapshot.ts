import type { Lsn } from '../../core/lsn';
import { qualify, type QualifiedName } from '../../core/names';
import type { Journal } from './journal';
import type { WriteBlock } from './writeBlocks';

/** What one database showed at one moment. */
export interface Snapshot {
  /** When the read began and ended, by the client's clock, in milliseconds. */
  askedAt: number;
  takenAt: number;
  server: Server;
  publications: Publication[];
  slots: Slot[];
  subscriptions: Subscription[];
  writeBlocks: WriteBlock[];
  /** Of the cluster's open transactions that have written, the oldest. */
  oldestWriter?: Writer;
  /** The subscriptions of the cluster's other databases, as far as the shared catalog shows them. */
  neighbours: { database: string; name: string; slotName: string | null }[];
}

export interface Writer {
  pid?: number;
  /** A prepared transaction has this in place of a process. */
  gid?: string;
  user?: string;
  database?: string;
  application?: string;
  /** Seconds since it began, or was prepared. Hidden without pg_monitor. */
  openFor?: number;
}

export interface Server {
  version: number;
  database: string;
  user: string;
  superuser: boolean;
  systemIdentifier: string;
  startedAt: string;
  inRecovery: boolean;
  walLevel: string;
  lsn: Lsn;
  /** It goes up with each promotion. Not known of a standby. */
  timeline: number | null;
  /** max_wal_size in bytes. */
  maxWalSize: number;
  /** The physical slots that failover slots wait for, from 17. */
  synchronizedStandbySlots: string[];
  /** wal_retrieve_retry_interval in milliseconds: how long a failed worker stays away. */
  retryInterval: number;
  canReadOrigins: boolean;
  /** It may see other roles' sessions and their progress. */
  canMonitor: boolean;
  /** autovacuum_freeze_max_age. */
  freezeMaxAge: number;
  eventTriggers: string[];
  encoding: string;
  synchronousStandbyNames: string;
  /** The application names of its walsenders, by process. */
  senders: Record<number, string>;
  /** idle_replication_slot_timeout in seconds, or 0. */
  idleSlotTimeout: number;
  capacity: Capacity;
}

export interface Capacity extends Record<
  'slots' | 'senders' | 'workers' | 'processes' | 'origins',
  { setting: string; max: number; used: number }
> {
  syncWorkers: number;
  /** The lock table, which all sessions share, has so many entries for each of so many processes. */
  locks: { each: number; processes: number };
}

export type PublishedOperation = 'insert' | 'update' | 'delete' | 'truncate';

export interface Publication {
  name: string;
  operations: PublishedOperation[];
  allTables: boolean;
  schemas: string[];
  viaPartitionRoot: boolean;
  publishesGenerated: boolean;
  /** From 19. */
  allSequences: boolean;
  /** In transactions, how long ago its catalog row was written. */
  age: number;
  /** This role may alter it. */
  isOwned: boolean;
  /** On 13 and 14: its partitions that were attached since any publication last changed. */
  lateAttached?: string[];
  /** As pg_publication_tables lists them. */
  tables: PublishedTable[];
}

export interface PublishedTable extends QualifiedName {
  oid: number;
  partitioned: boolean;
  /** The tables that it is a partition of. */
  ancestors: number[];
  /** Not above 0 until it has been analyzed. */
  estimatedRows?: number;
  /** The column list, if it has one. */
  columns?: string[];
  rowFilter?: string;
  /** It has a row filter, which a lock on the table kept us from reading. */
  rowFilterLocked?: boolean;
}

export interface Slot {
  name: string;
  type: 'logical' | 'physical';
  database?: string;
  plugin?: string;
  temporary: boolean;
  active: boolean;
  activePid?: number;
  /** Seconds since it was last in use, from 17. */
  idleFor?: number;
  restartLsn?: Lsn;
  confirmedFlushLsn?: Lsn;
  /** Absent before 13. */
  walStatus?: 'reserved' | 'extended' | 'unreserved' | 'lost';
  /** Bytes that can still be written before the slot is lost; absent when there is no limit. */
  safeWalSize?: number;
  invalidationReason?: string;
  /** In transactions, how far back it makes vacuum keep rows. */
  xminAge?: number;
  /** A standby's copy of a failover slot, from 17. */
  synced?: boolean;
  /** The walsender's position; absent without pg_monitor. */
  sentLsn?: Lsn;
  /** It is to be copied to standbys, from 17. */
  failover?: boolean;
  /** How much decoding has written to disk, from 14. */
  spillBytes?: number;
  consumer?: Consumer;
}

/** What reads a slot through a walsender. Most of it is hidden without pg_monitor. */
export interface Consumer {
  application?: string;
  user?: string;
  address?: string;
  /** In seconds. */
  connectedFor?: number;
  /** By the consumer's own clock, which may be far off. */
  repliedAt?: string;
  /** Seconds since then, unless that clock is plainly wrong. */
  silentFor?: number;
  waitsForStandby?: boolean;
}

export interface Subscription {
  oid: number;
  name: string;
  enabled: boolean;
  slotName?: string;
  publications: string[];
  binary: boolean;
  /** Apply runs as the subscription's owner, to whom no policy applies. */
  bypassesRowSecurity?: boolean;
  streaming: 'off' | 'on' | 'parallel';
  twoPhase: boolean;
  disableOnError: boolean;
  failover: boolean;
  synchronousCommit: string;
  origin: 'any' | 'none';
  skipLsn?: Lsn;
  /** The end of the last transaction that changed a row here; absent if none has, or without the privilege. */
  originLsn?: Lsn;
  /** Absent before 15. */
  errors?: { apply: number; sync: number };
  /** By conflict type; empty before 18. */
  conflicts: Record<string, number>;
  workers: Worker[];
  relations: SubscribedRelation[];
  journal: Journal;
  /** One of our operations is working on it, from any machine. */
  claimed: boolean;
  /** Another subscription whose unfinished resync has put a stand-in in place of one of this one's tables. */
  heldBy?: string;
}

export interface Worker {
  pid: number;
  type: 'apply' | 'parallel apply' | 'synchronization';
  relation?: number;
  receivedLsn?: Lsn;
  latestEndLsn?: Lsn;
  /** In milliseconds. It is hidden from a role without pg_read_all_stats. */
  age?: number;
  inTransaction: boolean;
  /** The sessions that hold a lock which it waits for, in words. Other workers of the subscription do not count. */
  blockedBy: string[];
}

export const RELATION_STATES = {
  i: 'waiting to copy',
  d: 'copying',
  f: 'copied, catching up',
  s: 'synchronized',
  r: 'ready',
} as const;

export interface SubscribedRelation extends QualifiedName {
  oid: number;
  /** The tables that it is a partition of. */
  ancestors: number[];
  /** Version 19 subscribes to sequences too. */
  sequence: boolean;
  state: keyof typeof RELATION_STATES;
  /** Where on the publisher its copy ended. */
  copiedAt?: Lsn;
  /** Progress of a running copy, from version 14. */
  rowsCopied?: number;
  /** It is being copied and has dead rows, as an earlier attempt leaves them. */
  rolledBack: boolean;
  /** The phase of an index build that is running on it. */
  indexing?: string;
}

export function applyWorker(subscription: Subscription): Worker | undefined {
  return subscription.workers.find((worker) => worker.type === 'apply');
}

export function subscribedTables(subscription: Subscription): SubscribedRelation[] {
  return subscription.relations.filter((relation) => !relation.sequence);
}

export function slotOf(subscription: Subscription, publisher: Snapshot | undefined): Slot | undefined {
  return publisher?.slots.find(
    (slot) => slot.name === subscription.slotName && slot.database === publisher.server.database,
  );
}

/** The name of a subscription's replication origin, as an SQL literal. */
export function originOf({ oid }: Pick<Subscription, 'oid'>): string {
  return `'pg_${oid}'`;
}

/** Clones share an identifier, but not a start time. */
const clusterOf = ({ server }: Snapshot): string => `${server.systemIdentifier} ${server.startedAt}`;
export const databaseOf = (snapshot: Snapshot): string => `${clusterOf(snapshot)} ${snapshot.server.database}`;
export const isSameCluster = (a: Snapshot, b: Snapshot): boolean => clusterOf(a) === clusterOf(b);
export const isSameDatabase = (a: Snapshot, b: Snapshot): boolean => databaseOf(a) === databaseOf(b);

/** The tables that any subscription of the database writes to. */
export const fedTables = ({ subscriptions }: Snapshot): Set<string> =>
  new Set(subscriptions.flatMap(({ relations }) => relations.map(qualify)));

/** The subscribed tables whose first copy is not done. */
export const syncingTables = (subscription: Subscription): SubscribedRelation[] =>
  subscribedTables(subscription).filter(({ state }) => state !== 'r');

export const readyTables = (subscription: Subscription): Set<string> =>
  new Set(subscription.relations.filter(({ state }) => state === 'r').map(qualify));
