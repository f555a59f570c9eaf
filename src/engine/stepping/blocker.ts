import { groupBy } from '../../core/collections';
import { LensError } from '../../core/error';
import { quoteIdents } from '../../core/names';
import type { Task } from '../../core/task';
import { readLocalTable, unwritableColumns } from '../catalog/localTable';
import type { LinkRequest } from '../connection/endpoint';
import { type Sessions, withSessions } from '../connection/sessions';
import { diffOfLink } from '../schema/diff';
import type { Health } from '../topology/health';
import { type LinkView, readLink } from '../topology/link';
import { examineLink, observeHealth } from '../topology/observe';
import type { PendingTransaction } from './backlog';
import { type Change, forEachChange, identityOf, type Row } from './changes';
import { readPending } from './pending';
import { pendingFrom } from './position';
import { type Cause, readRules, RowChecks } from './rowChecks';
import { changesNothing } from './rowLookup';

export interface Blocker {
  view: LinkView;
  /** The first pending transaction that would write. Those before it change no row, so the worker gets through them. */
  transaction: PendingTransaction;
  /** Absent if reading shows nothing wrong with it. */
  cause?: Cause;
  /** Nothing is pending before it. */
  isFirst: boolean;
  /** The server counted errors of the worker while it stood here. */
  isCounted?: boolean;
}

const MOST_TRANSACTIONS = 200;
const MOST_REMEMBERED = 200_000;

/** The local rows that the transaction itself has already moved or removed, so that they conflict with nothing later. */
class Vacated {
  private readonly rows = new Map<string, number>();
  private readonly identities = new Map<string, string[]>();
  private readonly truncations = new Map<string, number>();

  note(change: Change): void {
    const { type, table, index } = change;
    if (type === 'truncate' && !this.truncations.has(table)) this.truncations.set(table, index);
    if (type !== 'update' && type !== 'delete') return;
    const identity = identityOf(change);
    const key = JSON.stringify([table, ...identity.values()]);
    this.identities.set(table, [...identity.keys()]);
    if (this.rows.size >= MOST_REMEMBERED) this.truncations.set(table, this.truncations.get(table) ?? index);
    else if (!this.rows.has(key)) this.rows.set(key, index);
  }

  has = (row: Row, { table, index }: Change): boolean => {
    const key = JSON.stringify([table, ...(this.identities.get(table) ?? []).map((name) => row.get(name))]);
    return Math.min(this.rows.get(key) ?? Infinity, this.truncations.get(table) ?? Infinity) < index;
  };
}

export async function findCause(
  sessions: Sessions,
  view: LinkView,
  transaction: PendingTransaction,
  considers: (table: string) => boolean = () => true,
): Promise<Cause | undefined> {
  const { subscriber } = sessions;
  const vacated = new Vacated();
  const firstChanges = new Map<string, Change>();
  let cause: Cause | undefined;
  await forEachChange(sessions.publisher, view.subscription, [transaction], async (batch) => {
    if (cause) return;
    for (const change of batch) vacated.note(change);
    const found: Cause[] = [];
    for (const [relation, changes] of groupBy(batch, (change) => change.relation)) {
      const [change] = changes;
      if (!change || !considers(change.table)) continue;
      const { table } = change;
      const local = await readLocalTable(subscriber, relation);
      const missing = local && unwritableColumns(local, relation.columns);
      if (!local || missing?.length) {
        const message = missing
          ? `The subscriber's table has no writable column ${quoteIdents(missing)}, which this change carries.`
          : 'The subscriber lacks the table.';
        found.push({ kind: 'schema', table, message, change });
        continue;
      }
      if (!view.subscription.relations.some(({ oid, state }) => oid === local.oid && (state === 'r' || state === 's')))
        continue;
      const identifying = changes.find(({ type }) => type === 'update' || type === 'delete');
      if (!firstChanges.has(table) || (identifying && firstChanges.get(table)?.type === 'insert'))
        firstChanges.set(table, identifying ?? change);
      const first = await new RowChecks(
        subscriber,
        local,
        await readRules(subscriber, local),
        changes,
        vacated.has,
      ).first();
      if (first) found.push(first);
    }
    [cause] = found.sort((a, b) => (a.change?.index ?? 0) - (b.change?.index ?? 0));
  });
  if (cause ?? !firstChanges.size) return cause;

  // What remains are faults of the table as a whole: its key, row security, triggers, binary formats.
  const { differences, risks } = await diffOfLink(sessions, view);
  for (const { relation = '', verdict, reason, sparesInserts } of [
    ...differences.filter(({ kind, change }) => kind !== 'column' || change === 'changed'),
    ...risks,
  ]) {
    const change = firstChanges.get(relation);
    const applies = change && verdict === 'stops-apply' && (change.type !== 'insert' || !sparesInserts);
    if (applies) return { kind: 'schema', table: relation, message: reason, change };
  }
  return undefined;
}

/** Finds what stops the worker, without the server's log and without writing anything. Undefined if nothing is pending. */
export async function findBlocker(
  sessions: Sessions,
  subscription: string | undefined,
  considers?: (table: string) => boolean,
): Promise<Blocker | undefined> {
  const { view, transactions } = await readPending(sessions, subscription, MOST_TRANSACTIONS);
  const prepared = 'SELECT gid FROM pg_prepared_xacts WHERE database = current_database()';
  const gid = view.subscription.twoPhase ? await sessions.publisher.value<string>(prepared) : undefined;
  if (gid !== undefined) {
    throw new LensError(
      'refused',
      `The blocker may be the prepared transaction "${gid}", which cannot be read until it commits; see the subscriber's log.`,
    );
  }
  for (const transaction of transactions) {
    if (await changesNothing(sessions, view.subscription, transaction)) continue;
    return {
      view,
      transaction,
      isFirst: transaction === transactions[0],
      cause: await findCause(sessions, view, transaction, considers),
    };
  }
  if (transactions.length < MOST_TRANSACTIONS) return undefined;
  throw new LensError(
    'refused',
    `The next ${MOST_TRANSACTIONS} transactions change no row, and those after them were not looked at; step past them, then ask again.`,
  );
}

export interface Standstill {
  view: LinkView;
  health: Health;
  blocker?: Blocker;
}

/** While a worker runs, the row that it has just written would pass for one in its way. So it must be seen to stand first. */
export async function examineStandstill(sessions: Sessions, { subscription }: LinkView): Promise<Standstill> {
  const { view, health } = await observeHealth(sessions, subscription.name);
  const blocker = ['failing', 'disabled', 'paused'].includes(health.state)
    ? await findBlocker(sessions, subscription.name)
    : undefined;
  if (!blocker) return { view, health };
  const now = await readLink(sessions, subscription.name);
  if (pendingFrom(now) >= blocker.transaction.endLsn) return examineStandstill(sessions, now);
  const hasErred = (now.subscription.errors?.apply ?? 0) > (subscription.errors?.apply ?? 0);
  const stood = pendingFrom({ ...now, subscription }) === pendingFrom(now);
  return { view, health, blocker: { ...blocker, isCounted: blocker.isFirst && hasErred && stood } };
}

export function explainStuck(link: LinkRequest, task: Task = {}): Promise<Standstill> {
  return withSessions(link, { ...task, direct: true }, async (sessions) =>
    examineStandstill(sessions, await examineLink(sessions, link.subscription)),
  );
}
