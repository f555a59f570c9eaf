import { chunked, sum } from '../../core/collections';
import { LensError } from '../../core/error';
import { qualify } from '../../core/names';
import type { Task } from '../../core/task';
import { count } from '../../core/units';
import { RELATION_STATES, subscribedTables } from '../catalog/snapshot';
import type { LinkRequest } from '../connection/endpoint';
import { type Sessions, withSessions } from '../connection/sessions';
import { describeUnsent, unsentTo } from '../model/unsent';
import { barrier } from '../subscription/barrier';
import { refuseAfterCutover } from '../subscription/control';
import { type LinkView, missingPublications, refreshDelta, requireSlot } from '../topology/link';
import { examineLink } from '../topology/observe';
import { hashesAgree } from './hashing';
import { DEFAULT_JOBS } from './ranges';
import {
  type Candidate,
  describeRows,
  type DifferenceKind,
  expectedKinds,
  findCandidates,
  keyValues,
  recheck,
  type RowDifference,
} from './rows';
import { type Buckets, Scanner } from './scanner';
import { concernsTable, equalSmallTables, type EqualTable } from './smallTables';
import { chooseTables, FanInError, pairTable, type Predicates, predicatesByTable, type TablePair } from './tablePair';

// Each server hashes its rows into buckets by key. Rows of buckets that differ are compared by hash, and those that
// differ are candidates. Under live writes most are merely in flight, so each is checked again behind a barrier.

export interface VerifyRequest {
  /** All that the subscription receives, if empty. */
  tables: readonly string[];
  predicates?: Predicates;
  /** Also find out how many rows a repair would destroy. */
  counts?: boolean;
  /** At most so many connections to each side read a large table. */
  jobs?: number;
  ignored?: readonly { id: string }[];
  /** Told the keys of the rows that never held still. */
  onChanging?: (pair: TablePair, keys: string[]) => void;
}

export interface TableVerification {
  table: string;
  /** `changing`: no difference was found, but some rows never held still. */
  state: 'equal' | 'different' | 'changing' | 'not verified';
  rows?: number;
  differences: RowDifference[];
  /** There are more differences than those listed. */
  more: boolean;
  changing: RowDifference['key'][];
  /** At most this many of the subscriber's rows are not as the publisher has them. */
  doomed?: number;
  /** Why it was not verified, or what was left out. */
  note?: string;
}

const MOST_DIFFERENCES = 1000;
/** Rows whose hashes the client holds at once. */
const CHUNK_ROWS = 100_000;
const RECHECK_BATCH = 5000;
/** Each chunk costs a scan, so beyond these every row of a bucket that differs counts as doomed. */
const COUNTED_CHUNKS = 10;

function* chunks(buckets: Buckets['differing']): Generator<number[]> {
  let [chunk, rows]: [number[], number] = [[], 0];
  for (const next of buckets) {
    if (chunk.length && rows + next.rows > CHUNK_ROWS) {
      yield chunk;
      [chunk, rows] = [[], 0];
    }
    chunk.push(next.bucket);
    rows += next.rows;
  }
  if (chunk.length) yield chunk;
}

async function verifyTable(
  scanner: Scanner,
  { counts, onChanging, jobs = DEFAULT_JOBS }: VerifyRequest,
  progress: (message: string) => void,
): Promise<TableVerification> {
  const { pair } = scanner;
  const expected = expectedKinds(pair);
  const { mask, differing, publisherRows } = await scanner.compareBuckets(jobs);
  const confirmed = new Map<string, DifferenceKind>();
  const changing: RowDifference['key'][] = [];
  let [done, doomed, counted] = [0, 0, 0];
  for (const buckets of chunks(differing)) {
    if (confirmed.size > MOST_DIFFERENCES && !(counts && counted++ < COUNTED_CHUNKS)) break;
    progress(`looking closer, ${Math.round((100 * done) / differing.length)}%`);
    const candidates = (await findCandidates(scanner, mask, buckets)).filter(({ kind }) => !expected.has(kind));
    for (const batch of chunked(candidates, RECHECK_BATCH)) {
      const result =
        confirmed.size > MOST_DIFFERENCES
          ? undefined
          : await recheck(
              scanner,
              batch.map(({ key }) => key),
            );
      const restless = new Set(result?.changing);
      if (restless.size) onChanging?.(pair, [...restless]);
      const isOpen = ({ key }: Candidate): boolean => !result || result.confirmed.has(key) || restless.has(key);
      // A row that was still on its way at the first look may have arrived and be wrong.
      const settled = ({ key, doomed }: Candidate): number =>
        Math.max(doomed, Number((result?.confirmed.get(key) ?? 'missing') !== 'missing' || restless.has(key)));
      doomed += sum(batch.filter(isOpen).map(settled));
      for (const [key, kind] of result?.confirmed ?? []) if (!expected.has(kind)) confirmed.set(key, kind);
      changing.push(...[...restless].slice(0, MOST_DIFFERENCES - changing.length).map((key) => keyValues(pair, key)));
    }
    done += buckets.length;
  }
  doomed += sum(differing.slice(done).map(({ rows }) => rows));
  return {
    table: pair.name,
    state: confirmed.size ? 'different' : changing.length ? 'changing' : 'equal',
    rows: publisherRows,
    differences: await describeRows(scanner, new Map([...confirmed].slice(0, MOST_DIFFERENCES))),
    more: confirmed.size > MOST_DIFFERENCES,
    doomed: counts ? doomed : undefined,
    changing,
    note: noteOf(pair),
  };
}

function noteOf(pair: TablePair): string | undefined {
  const expected = expectedKinds(pair);
  return expected.size
    ? `Only ${pair.published.operations.join(', ')} is published, so ${[...expected].join(' and ')} rows are expected and not reported.`
    : undefined;
}

function foundEqual({ pair, rows }: EqualTable, { counts }: VerifyRequest): TableVerification {
  const doomed = counts ? 0 : undefined;
  return {
    table: pair.name,
    state: 'equal',
    rows,
    differences: [],
    more: false,
    doomed,
    changing: [],
    note: noteOf(pair),
  };
}

export function requireReady({ subscription }: LinkView, pair: TablePair): void {
  const state = subscription.relations.find(({ oid }) => oid === pair.tables.subscriber.oid)?.state;
  if (state === 'r') return;
  const why = state
    ? `is still ${RELATION_STATES[state]}; wait until it is ready`
    : 'is published but not subscribed; refresh the subscription, or resync the table';
  throw new LensError('refused', `${pair.name} ${why}.`);
}

/** Checks that the subscription runs and is this publisher's, without which no comparison means anything. */
export async function requireStreaming(sessions: Sessions, view: LinkView, task: Task): Promise<void> {
  const { name, enabled } = view.subscription;
  requireSlot(view);
  const [missing] = missingPublications(view);
  if (missing !== undefined)
    throw new LensError(
      'refused',
      `The publisher has no publication "${missing}"; create it, or take it off the subscription.`,
    );
  refuseAfterCutover(view.subscription);
  if (!enabled)
    throw new LensError(
      'refused',
      `Subscription "${name}" is disabled, so its rows cannot be compared; resume it first.`,
    );
  task.progress?.('Waiting for the subscriber to catch up');
  await barrier(sessions, view);
}

function notVerified(table: string, note: string): TableVerification {
  return { table, state: 'not verified', differences: [], more: false, changing: [], note };
}

/** Small tables many at a time, then the rest one after another. */
export async function verifyOnSessions(
  sessions: Sessions,
  view: LinkView,
  request: VerifyRequest,
  task: Task,
): Promise<TableVerification[]> {
  const tables = chooseTables(view, request.tables);
  const predicates = predicatesByTable(view, request.predicates);
  await requireStreaming(sessions, view, task);
  const native = await hashesAgree(sessions);
  const equal = await equalSmallTables(sessions, view, tables, { predicates, native }, task);
  const results: TableVerification[] = [];
  for (const [i, table] of tables.entries()) {
    const name = qualify(table);
    const small = equal.get(name);
    if (small) {
      results.push(foundEqual(small, request));
      continue;
    }
    const progress = (message: string): void => task.progress?.(`${i + 1}/${tables.length} ${name}: ${message}`);
    try {
      const pair = await pairTable(sessions, view, table, predicates.get(name));
      requireReady(view, pair);
      progress('hashing');
      results.push(await verifyTable(new Scanner(sessions, view, pair, native), request, progress));
    } catch (error) {
      if (error instanceof FanInError || !concernsTable(error)) throw error;
      results.push(notVerified(name, error.message));
    }
  }
  for (const table of request.tables.length ? [] : refreshDelta(view).unpublished) {
    results.push(
      notVerified(
        table,
        `${table} is subscribed but no longer published, so it gets no changes; publish it again and resync it.`,
      ),
    );
  }
  for (const unsent of await unsentTo(sessions.publisher, view, request.ignored)) {
    const own =
      results.find(({ table }) => table === unsent.table) ?? results.find(({ table }) => table === unsent.partOf);
    if (own) own.note = [own.note, describeUnsent(unsent)].filter(Boolean).join(' ');
    else if (unsent.isPartition && !request.tables.length)
      results.push(notVerified(unsent.table, describeUnsent(unsent)));
  }
  return results;
}

/** `onAllEqual` is told when every table of the subscription was found equal. */
export function verify(
  link: LinkRequest,
  request: VerifyRequest,
  task: Task = {},
  onAllEqual?: (view: LinkView) => Promise<unknown>,
): Promise<TableVerification[]> {
  return withSessions(link, { ...task, direct: true }, async (sessions) => {
    const view = await examineLink(sessions, link.subscription);
    const results = await verifyOnSessions(sessions, view, request, task);
    if (coversAll(view, results)) await onAllEqual?.(view);
    return results;
  });
}

export function summariseVerification({ state, rows = 0, differences, more, changing }: TableVerification): string {
  const restless = changing.length ? `${count(changing.length, 'row')} changing, not verified` : '';
  if (state !== 'different')
    return { equal: `equal, ${count(rows, 'row')}`, changing: restless, 'not verified': 'not verified' }[state];
  const kinds = (['missing', 'extra', 'changed'] as const).map(
    (kind) => [kind, differences.filter((row) => row.kind === kind).length] as const,
  );
  const parts = kinds.filter(([, total]) => total).map(([kind, total]) => `${total} ${kind}`);
  return [`${more ? 'at least ' : ''}${parts.join(', ')}`, restless].filter(Boolean).join('; ');
}

export const isEqual = ({ state }: TableVerification): boolean => state === 'equal';

export function coversAll({ subscription }: LinkView, results: readonly TableVerification[]): boolean {
  const equal = new Set(results.filter(isEqual).map(({ table }) => table));
  return subscribedTables(subscription).every((table) => equal.has(qualify(table)));
}

/** With no table compared at all, the command could not do its job. */
export function requireSomeVerified(tables: TableVerification[]): void {
  if (tables.length && tables.every(({ state }) => state === 'not verified'))
    throw new LensError('refused', tables[0]?.note ?? '');
}
