import { LensError } from '../../core/error';
import { findTable, listSome, qualify } from '../../core/names';
import type { Task } from '../../core/task';
import { readSnapshot } from '../catalog/read';
import type { Pair } from '../connection/endpoint';
import { type Sessions, withSessions } from '../connection/sessions';
import { Replication, replicationOf } from '../model/route';
import { membershipsOf } from '../model/rules';
import { findPublication, type LinkView, missingPublications } from '../topology/link';
import { examineLink } from '../topology/observe';
import { compare, type Comparison } from './compare';
import { type Difference, severity, type Verdict } from './difference';
import { respell } from './equivalence';
import type { Schema } from './model';
import type { Memory } from './read/memory';
import { probe } from './read/probes';
import { readSchemas } from './read/reading';

/** An intended difference. If it has a verdict, it is reported again once its verdict is worse than that. */
export interface Ignored {
  id: string;
  verdict?: Verdict;
}

export interface DiffRequest {
  /** The scope is the whole database, else the publication's tables, else what the subscription receives. */
  all?: boolean;
  publication?: string;
  subscription?: string;
  /** Narrows the scope to one table, written as in SQL. */
  table?: string;
  /** Compare owners and grants too. */
  privileges?: boolean;
  ignored?: readonly Ignored[];
  /** Read equal tables too, to show them or to plan with them: these, or all of them if they are few. */
  inFull?: readonly string[] | 'if-few';
  memory?: Memory;
}

export interface SchemaDiff extends Comparison {
  /** What was compared, in words. */
  scope: string;
  subscription?: string;
  ignored: Difference[];
  /** The ids that are ignored, be they differences of their own or parts of one. */
  shunned: string[];
  notCompared: string[];
}

const FEW_TABLES = 100;

export interface Scope extends Pick<SchemaDiff, 'scope' | 'subscription'> {
  replication?: Replication;
}

/** Is the scope what one subscription receives, or the database that it is in? */
export function isOfLink({ publication, all, subscription }: DiffRequest): boolean {
  return publication === undefined && !(all && subscription === undefined);
}

async function findScope(sessions: Sessions, request: DiffRequest): Promise<Scope> {
  if (request.all && request.publication !== undefined)
    throw new LensError('input', 'Choose either a publication or the whole database.');
  if (isOfLink(request)) return scopeOf(await examineLink(sessions, request.subscription), request);
  const { subscriptions } = await readSnapshot(sessions.subscriber);
  if (request.all && !subscriptions.length) return { scope: 'the whole database' };
  const publisher = await readSnapshot(sessions.publisher);
  if (request.publication !== undefined) {
    const publication = findPublication(publisher, request.publication);
    const users = subscriptions.filter(({ publications }) => publications.includes(publication.name));
    const replication = replicationOf(publisher.publications, [publication.name], users);
    return { scope: `publication ${publication.name}`, replication };
  }
  const used = subscriptions.flatMap(({ publications }) => publications);
  const replication = replicationOf(publisher.publications, used, subscriptions);
  // Publications that different subscriptions use need not agree.
  return {
    scope: 'the whole database',
    replication: replication.tables.length ? { ...replication, subscribed: [] } : undefined,
  };
}

function scopeOf(view: LinkView, request: DiffRequest): Scope {
  const { subscription, publisher } = view;
  const missing = missingPublications(view);
  if (missing.length) {
    throw new LensError(
      'refused',
      `The publisher has no publication ${listSome(missing)}, which subscription "${subscription.name}" uses; check that it is the right server.`,
    );
  }
  return {
    scope: request.all ? 'the whole database' : `subscription ${subscription.name}`,
    subscription: subscription.name,
    replication: replicationOf(publisher.publications, subscription.publications, [subscription]),
  };
}

export function setAside(
  differences: readonly Difference[],
  ignored: readonly Ignored[] = [],
): Pick<SchemaDiff, 'differences' | 'ignored' | 'shunned'> {
  const limits = new Map(ignored.map(({ id, verdict }) => [id, verdict ? severity(verdict) : Infinity]));
  const isIgnored = ({ id, verdict }: Difference): boolean => severity(verdict) <= (limits.get(id) ?? -Infinity);
  const reported = differences.filter((difference) => !isIgnored(difference));
  const ids = new Set(reported.map(({ id }) => id));
  return {
    differences: reported,
    shunned: [...limits.keys()].filter((id) => !ids.has(id)),
    ignored: differences.filter(isIgnored),
  };
}

/** The diff as it will be once the subscriber has this schema. */
export function diffWith(diff: SchemaDiff, subscriber: Schema, ignored: readonly Ignored[] | undefined): SchemaDiff {
  if (subscriber === diff.current) return diff;
  const comparison = compare({ ...diff.reading, subscriber }, diff.request);
  return { ...diff, ...comparison, ...setAside(comparison.differences, ignored) };
}

/** What a subscription receives, for a caller that has read it. */
export function diffOfLink(sessions: Sessions, view: LinkView, request: DiffRequest = {}): Promise<SchemaDiff> {
  return diffInScope(sessions, scopeOf(view, request), request);
}

export async function diffOnSessions(sessions: Sessions, request: DiffRequest): Promise<SchemaDiff> {
  return diffInScope(sessions, await findScope(sessions, request), request);
}

/** For a caller that knows the tables, which need not be published yet. */
export async function diffInScope(sessions: Sessions, found: Scope, request: DiffRequest): Promise<SchemaDiff> {
  let { scope, replication } = found;
  if (request.table !== undefined) {
    if (!replication)
      throw new LensError(
        'input',
        'One table can only be compared as part of a publication or subscription; name one.',
      );
    const table = findTable(request.table, replication.tables, `the tables of ${scope}`);
    replication = { ...replication, tables: [table] };
    scope = `table ${qualify(table)}`;
  }
  const wholeDatabase = (request.all ?? false) && request.table === undefined;
  const privileges = request.privileges ?? false;
  const tables = replication?.tables ?? [];
  const published = tables.map(qualify);
  const special = [...(replication ? membershipsOf(replication) : [])]
    .filter(([, entries]) => entries.some((entry) => entry.columns ?? entry.rowFilter ?? entry.publishesGenerated))
    .map(([table]) => qualify(table));
  const inFull =
    request.inFull === 'if-few' ? (published.length <= FEW_TABLES ? published : []) : (request.inFull ?? []);
  const read = await readSchemas(sessions, {
    tables: wholeDatabase ? undefined : published,
    inFull: [...special, ...inFull],
    published,
    privileges,
    memory: request.memory,
  });
  const reading = {
    ...read,
    probed: await probe(sessions, read, tables),
    publisher: await respell(read.publisher, read.subscriber, read.versions),
  };
  const comparison = compare(reading, { wholeDatabase, replication, privileges });
  return {
    ...comparison,
    ...setAside(comparison.differences, request.ignored),
    scope,
    subscription: found.subscription,
    notCompared: [
      ...(privileges ? [] : ['owners and grants']),
      ...reading.notCompared.map(({ what, count, side }) => `${what} (${count} on the ${side})`),
      ...comparison.leftOut.map(({ kind, name }) => `${kind} ${name}, which needs something unpublished`),
    ],
  };
}

export function diffSchemas(pair: Pair, request: DiffRequest, task: Task = {}): Promise<SchemaDiff> {
  return withSessions(pair, task, (sessions) => diffOnSessions(sessions, request));
}
