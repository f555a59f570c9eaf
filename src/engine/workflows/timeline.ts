import { formatLsn } from '../../core/lsn';
import type { Task } from '../../core/task';
import type { Mark, Transactions } from '../../protocol/timeline';
import type { Subscription } from '../catalog/snapshot';
import type { LinkAddress } from '../connection/endpoint';
import { withSessions } from '../connection/sessions';
import type { Backlog, PendingTransaction } from '../stepping/backlog';
import { readChanges, showChange } from '../stepping/changes';
import { readPending } from '../stepping/pending';
import { annotations, summariseTables, summariseTransaction } from '../stepping/summary';
import { findBlocker } from '../stuck/blocker';
const FIRST_PAGE = 20;
const MOST_TRANSACTIONS = 250_000;
const DETAIL_CHANGES = 100;

function toTimeline(backlog: Backlog, extent: Transactions['extent'], blocker?: Omit<Mark, 'kind'>): Transactions {
  const transactions = backlog.transactions.slice(0, MOST_TRANSACTIONS);
  const lists = new Map<PendingTransaction['tables'], number>();
  const kinds = transactions.map(({ tables }) => lists.get(tables) ?? lists.set(tables, lists.size).size - 1);
  const marks = [...annotations(backlog)].map(([{ commitLsn }, notes]): Mark => ({
    index: backlog.indexAfter(commitLsn),
    kind: 'schema',
    text: notes.join('; '),
  }));
  return {
    type: 'transactions',
    base: formatLsn(backlog.start),
    ends: transactions.map(({ endLsn }) => Number(endLsn - backlog.start)),
    xids: transactions.map(({ xid }) => xid),
    sizes: transactions.map(({ changes }) => changes),
    kinds,
    summaries: [...lists.keys()].map((tables) => ({
      text: summariseTables(tables),
      tables: tables.map(({ table }) => table),
    })),
    marks: [...(blocker ? [{ ...blocker, kind: 'blocker' as const }] : []), ...marks].filter(
      ({ index }) => index < transactions.length,
    ),
    extent,
  };
}

/** Shows the first page at once, then the whole backlog. It needs no pause. */
export function readTimeline(
  link: LinkAddress,
  isStuck: boolean,
  show: (transactions: Transactions, backlog: Backlog) => void,
  { signal }: Task,
): Promise<void> {
  return withSessions(link, { signal, direct: true }, async (sessions) => {
    const { backlog, view, more } = await readPending(sessions, link.subscription, FIRST_PAGE);
    if (more) show(toTimeline(backlog, 'reading'), backlog);
    const found = isStuck ? await findBlocker(sessions, link.subscription).catch(() => undefined) : undefined;
    await backlog.extend(sessions, view.publisher.server.lsn, () => backlog.transactions.length > MOST_TRANSACTIONS);
    const blocker = found?.cause && {
      index: backlog.indexAfter(found.transaction.commitLsn),
      text: found.cause.message,
    };
    show(toTimeline(backlog, backlog.transactions.length > MOST_TRANSACTIONS ? 'cut' : 'complete', blocker), backlog);
  });
}

export function readDetail(
  link: LinkAddress,
  subscription: Subscription,
  transaction: PendingTransaction,
  { signal }: Task,
): Promise<string[]> {
  return withSessions(link, { signal, direct: true }, async ({ publisher }) => {
    const changes = await readChanges(publisher, subscription, transaction, { count: DETAIL_CHANGES });
    const rest = transaction.changes - changes.length;
    const ending = !changes.length
      ? ['The slot has moved past this transaction.']
      : rest > 0
        ? [`and ${rest} more`]
        : [];
    return [summariseTransaction(transaction), ...changes.map((change) => showChange(change)), ...ending];
  });
}
