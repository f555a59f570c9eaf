import { formatLsn, type Lsn } from '../../core/lsn';
import type { Task } from '../../core/task';
import { count } from '../../core/units';
import type { LinkRequest } from '../connection/endpoint';
import { type Sessions, withSessions } from '../connection/sessions';
import { type LinkView, requireSlot } from '../topology/link';
import { examineLink } from '../topology/observe';
import { Backlog, type PendingTransaction } from './backlog';
import { type Change, forEachChange, showChange } from './changes';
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

/** Needs no pause, and changes nothing. */
export async function readPending(
  sessions: Sessions,
  subscription: string | undefined,
  limit = Infinity,
): Promise<Pending> {
  const view = await examineLink(sessions, subscription);
  requireSlot(view);
  const position = pendingFrom(view);
  const backlog = new Backlog(view.subscription, position);
  const enough = (): boolean => backlog.transactions.length > limit;
  await backlog.extend(sessions, view.publisher.server.lsn, limit < Infinity ? enough : undefined);
  return {
    view,
    position,
    exact: view.subscriber.server.canReadOrigins,
    backlog,
    transactions: backlog.transactions.slice(0, limit),
    more: enough(),
  };
}

export interface PendingRequest {
  limit: number;
  /** Also read this many changes of each transaction. */
  rows?: number;
}

export type ListedPending = Pending & { rows: Map<PendingTransaction, Change[]> };

export function listPending(
  link: LinkRequest,
  { limit, rows = 0 }: PendingRequest,
  task: Task = {},
): Promise<ListedPending> {
  return withSessions(link, { ...task, direct: true }, async (sessions) => {
    const pending = await readPending(sessions, link.subscription, limit);
    const changes = new Map<PendingTransaction, Change[]>();
    const collect = (batch: Change[], transaction: PendingTransaction): void =>
      void changes.set(transaction, [...(changes.get(transaction) ?? []), ...batch]);
    if (rows)
      await forEachChange(sessions.publisher, pending.view.subscription, pending.transactions, collect, {
        count: rows,
      });
    return { ...pending, rows: changes };
  });
}

export function describePending({ position, exact, backlog, transactions, more, rows }: ListedPending): string[] {
  const notes = annotations(backlog);
  return [
    `-- ${more ? 'The first ' : ''}${count(transactions.length, 'pending transaction')} after ${formatLsn(position)}.`,
    ...(exact ? [] : ["-- This role cannot read the subscriber's origin, so the first few may already be applied."]),
    ...(transactions.length ? [TRANSACTION_HEADING] : []),
    ...transactions.flatMap((transaction) => [
      ...(notes.get(transaction) ?? []).map((note) => `-- ${note}`),
      summariseTransaction(transaction),
      ...(rows.get(transaction) ?? []).map((change) => `    ${showChange(change)}`),
    ]),
  ];
}
