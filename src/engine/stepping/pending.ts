import { LensError } from '../../core/error';
import { formatLsn, type Lsn } from '../../core/lsn';
import { findNamed, listSome } from '../../core/names';
import type { Task } from '../../core/task';
import { count, formatNumber } from '../../core/units';
import { readSnapshot } from '../catalog/read';
import { isLost } from '../catalog/slots';
import type { Snapshot } from '../catalog/snapshot';
import type { Endpoint, LinkRequest } from '../connection/endpoint';
import { closing, Session } from '../connection/session';
import { type Sessions, withSessions } from '../connection/sessions';
import { findPublication, type LinkView, requireSlot } from '../topology/link';
import { examineLink } from '../topology/observe';
import { Backlog, type PendingTransaction, type Readers } from './backlog';
import { type Change, forEachChange, showChange } from './changes';
import type { Stream } from './peek';
import { mayMatch, namesInBacklog, narrows, type PendingFilter, searchFor } from './pendingFilter';
import { pendingFrom } from './position';
import { annotations, summariseTransaction, TRANSACTION_HEADING } from './summary';
export interface Pending {
  view: LinkView;
  position: Lsn;
  /** False when the origin is hidden from this role, so that the first few may already be applied. */
  exact: boolean;
  backlog: Backlog;
  transactions: PendingTransaction[];
  more: boolean;
}

async function scan(
  sessions: Readers,
  backlog: Backlog,
  to: Lsn,
  limit: number,
): Promise<Omit<Pending, 'view' | 'exact'>> {
  const enough = (): boolean => backlog.transactions.length > limit;
  await backlog.extend(sessions, to, limit < Infinity ? enough : undefined);
  return { position: backlog.start, backlog, transactions: backlog.transactions.slice(0, limit), more: enough() };
}

/** Needs no pause, and changes nothing. */
export async function readPending(
  sessions: Sessions,
  subscription: string | undefined,
  limit = Infinity,
): Promise<Pending> {
  const view = await examineLink(sessions, subscription);
  requireSlot(view);
  const pending = await scan(
    sessions,
    new Backlog(view.subscription, pendingFrom(view)),
    view.publisher.server.lsn,
    limit,
  );
  return { ...pending, view, exact: view.subscriber.server.canReadOrigins };
}

export interface PendingRequest extends PendingFilter {
  limit: number;
  /** Also read this many changes of each transaction. With a filter, they are those that match. */
  rows?: number;
}

export interface ListedPending extends Omit<Pending, 'view'> {
  rows: Map<PendingTransaction, Change[]>;
  /** With a filter: how many of each transaction's changes match. */
  matches?: Map<PendingTransaction, number>;
  /** Where it was read through another consumer's slot. */
  slot?: string;
}

const MATCHING_ROWS = 10;

/** A filter needs the whole backlog. */
const reachOf = (request: PendingRequest): number => (narrows(request) ? Infinity : request.limit);

async function list(
  publisher: Session,
  pending: Omit<Pending, 'view'>,
  request: PendingRequest,
): Promise<ListedPending> {
  const { backlog } = pending;
  const isNarrowed = narrows(request);
  const { limit, tables = [], search, rows: most = isNarrowed ? MATCHING_ROWS : 0 } = request;
  const names = tables.length ? await namesInBacklog(publisher, backlog, tables) : undefined;
  const candidates = pending.transactions.filter(mayMatch(request, names));
  const isFound = search === undefined ? undefined : searchFor(search);
  const [rows, matches] = [new Map<PendingTransaction, Change[]>(), new Map<PendingTransaction, number>()];
  const collect = (batch: Change[], transaction: PendingTransaction): void => {
    if (matches.size > limit && !matches.has(transaction)) return;
    const found = batch.filter((change) => (names?.has(change.table) ?? true) && (isFound?.(change) ?? true));
    if (!found.length) return;
    const before = rows.get(transaction) ?? [];
    rows.set(transaction, [...before, ...found.slice(0, most - before.length)]);
    matches.set(transaction, (matches.get(transaction) ?? 0) + found.length);
  };
  const read = isFound ? candidates : candidates.slice(0, limit);
  if (most) await forEachChange(publisher, backlog.stream, read, collect, { count: isNarrowed ? Infinity : most });
  if (!isNarrowed) return { ...pending, rows };
  const transactions = isFound ? [...matches.keys()] : candidates;
  return { ...pending, rows, matches, transactions: transactions.slice(0, limit), more: transactions.length > limit };
}

export function listPending(link: LinkRequest, request: PendingRequest, task: Task = {}): Promise<ListedPending> {
  return withSessions(link, { ...task, direct: true }, async (sessions) =>
    list(sessions.publisher, await readPending(sessions, link.subscription, reachOf(request)), request),
  );
}

export interface SlotAddress {
  publisher: Endpoint;
  slot: string;
  /** All of the database's, if none is named. */
  publications?: readonly string[];
}

function streamOf(
  snapshot: Snapshot,
  { slot: name, publications = [] }: SlotAddress,
): { stream: Stream; position: Lsn } {
  const { database } = snapshot.server;
  const logical = snapshot.slots.filter(({ type, temporary }) => type === 'logical' && !temporary);
  const slot = findNamed(name, logical);
  if (!slot)
    throw new LensError(
      'input',
      `The publisher has no logical slot "${name}"; choose from ${listSome(logical.map((each) => each.name))}.`,
    );
  if (slot.database !== database)
    throw new LensError(
      'input',
      `Slot "${slot.name}" is in the publisher's database "${slot.database}", not in "${database}"; connect to that one.`,
    );
  if (isLost(slot))
    throw new LensError('refused', `Slot "${slot.name}" is lost, so its changes cannot be read any more.`);
  const names = (
    publications.length ? publications.map((each) => findPublication(snapshot, each)) : snapshot.publications
  ).map((each) => each.name);
  if (!names.length)
    throw new LensError(
      'refused',
      `Database "${database}" has no publication, and changes are read through one. One that is made now shows only later changes.`,
    );
  return {
    stream: { slotName: slot.name, publications: names, origin: 'any' },
    position: slot.confirmedFlushLsn ?? 0n,
  };
}

/** What any consumer has not confirmed, whatever its slot's plugin. */
export function listSlot(address: SlotAddress, request: PendingRequest, { signal }: Task = {}): Promise<ListedPending> {
  return closing(Session.openDirect({ ...address.publisher, side: 'publisher' }, signal), async (publisher) => {
    const snapshot = await readSnapshot(publisher);
    const { stream, position } = streamOf(snapshot, address);
    const pending = await scan({ publisher }, new Backlog(stream, position), snapshot.server.lsn, reachOf(request));
    return { ...(await list(publisher, { ...pending, exact: false }, request)), slot: stream.slotName };
  });
}

export function describePending({
  position,
  exact,
  backlog,
  transactions,
  more,
  rows,
  matches,
  slot,
}: ListedPending): string[] {
  const notes = annotations(backlog);
  const doubt =
    slot === undefined
      ? "This role cannot read the subscriber's origin, so the first few may already be applied."
      : `That is what slot ${slot} has confirmed; its consumer may have received the first few.`;
  const total = `${more ? 'The first ' : ''}${count(transactions.length, `${matches ? 'matching' : 'pending'} transaction`)}`;
  const rest = (transaction: PendingTransaction): number =>
    (matches?.get(transaction) ?? 0) - (rows.get(transaction)?.length ?? 0);
  return [
    `-- ${total}${matches ? ` of the ${formatNumber(backlog.transactions.length)} pending` : ''} after ${formatLsn(position)}.`,
    ...(exact ? [] : [`-- ${doubt}`]),
    ...(matches && !transactions.length
      ? ['-- A DELETE carries only the replica identity, so search for the key of a deleted row.']
      : []),
    ...(transactions.length ? [TRANSACTION_HEADING] : []),
    ...transactions.flatMap((transaction) => [
      ...(notes.get(transaction) ?? []).map((note) => `-- ${note}`),
      summariseTransaction(transaction),
      ...(rows.get(transaction) ?? []).map((change) => `    ${showChange(change)}`),
      ...(rest(transaction) > 0 ? [`    and ${formatNumber(rest(transaction))} more`] : []),
    ]),
  ];
}
