import { LensError, required } from '../../core/error';
import { formatLsn } from '../../core/lsn';
import { quoteIdent } from '../../core/names';
import type { Task } from '../../core/task';
import { alignColumns, oneLine } from '../../core/text';
import { count } from '../../core/units';
import { readLocalTable } from '../catalog/localTable';
import { originOf } from '../catalog/snapshot';
import type { LinkRequest } from '../connection/endpoint';
import { type Sessions, withSessions } from '../connection/sessions';
import { makePlan, type Plan, subscriberStep } from '../plan/plan';
import {
  alterSubscription,
  pausedJournal,
  planPause,
  planResume,
  refuseAfterCutover,
  whileUnchanged,
  workersStopped,
} from '../subscription/control';
import { refuseWriteBack } from '../subscription/republishing';
import { describeShortage, shortages } from '../topology/capacity';
import type { Link } from '../topology/graph';
import type { ApplyState } from '../topology/health';
import { observeHealth } from '../topology/observe';
import { type Blocker, findBlocker } from './blocker';
import { readChanges, showChange, showRow, showValue } from './changes';
import { canAdvanceOrigin, grantAdvice, ORIGIN_ADVANCE, requireOriginAccess } from './position';
import { summariseTables, summariseTransaction, TRANSACTION_HEADING } from './summary';
export type WayOut = 'mend schema' | 'remove local row' | 'resync' | 'trial' | 'skip';

/** What to say when no transaction blocks apply. */
export function describeUnblocked(state?: ApplyState): string {
  const fact = 'No pending transaction is in the way.';
  return state === 'streaming' || state === 'paused' || state === 'disabled'
    ? `${fact} The subscription is ${state}.`
    : `${fact} If apply fails all the same, the worker cannot start or cannot reach the publisher; the subscriber's log says which.`;
}

const LOOKS_SOUND = 'Reading shows nothing wrong with it.';

export function waysOut({ cause }: Blocker): WayOut[] {
  if (!cause) return ['trial', 'skip'];
  return cause.kind === 'duplicate key'
    ? ['remove local row', 'resync', 'skip']
    : cause.kind === 'trial'
      ? ['mend schema', 'resync', 'skip']
      : ['mend schema', 'skip'];
}

export function describeBlocker({ transaction, cause }: Blocker): string[] {
  const lines = ['The next transaction to apply:', TRANSACTION_HEADING, summariseTransaction(transaction), ''];
  if (!cause) return [...lines, `${LOOKS_SOUND} If apply fails on it, a rolled-back trial gives the error.`];
  const { change, localRow } = cause;
  lines.push(`Cause, in ${cause.table}: ${cause.message}`);
  if (change) lines.push('', `Change ${change.index + 1} of ${transaction.changes}:`, showChange(change));
  if (!localRow) return lines.map(oneLine);
  const cells = [...localRow].map(([name, value]) =>
    [
      quoteIdent(name),
      showValue(value, 60),
      change?.new?.has(name) ? showValue(change.new.get(name) ?? null, 60) : '-',
    ].map(oneLine),
  );
  return [...lines.map(oneLine), '', ...alignColumns([['', 'local row', 'incoming row'], ...cells])];
}

/** The row is found by its place and version, so one that has changed since the preview is left alone. */
async function planRemoveLocalRow(
  { subscriber }: Pick<Sessions, 'subscriber'>,
  { view, cause }: Blocker,
): Promise<Plan> {
  if (!cause?.localRow || !cause.localRowWhere)
    throw new LensError('refused', 'No local row is in the way of the next transaction.');
  const { name } = view.subscription;
  const { table, localRow, localRowWhere } = cause;
  refuseWriteBack(view, required(cause.change && (await readLocalTable(subscriber, cause.change.relation)), table));
  const silent = await subscriber.canActAsReplica();
  const cascades = `SELECT FROM pg_constraint WHERE contype = 'f' AND confdeltype IN ('c', 'n', 'd') AND confrelid IN (SELECT tableoid FROM ${table} WHERE ${localRowWhere})`;
  const step = subscriberStep(
    'Remove the local row',
    [
      ...(silent ? ['SET LOCAL session_replication_role = replica'] : []),
      `DELETE FROM ${table} WHERE ${localRowWhere}`,
    ],
    {
      hazards: [{ kind: 'data-loss', message: `Deletes the subscriber's row ${showRow(localRow)} from ${table}.` }],
      precondition: {
        sql: `SELECT EXISTS (SELECT FROM ${table} WHERE ${localRowWhere})${silent ? '' : ` AND NOT EXISTS (${cascades})`}`,
        otherwise: `The local row has changed${silent ? '' : ', or deleting it would cascade for this role'}; ask again why it is stuck, or resync the table.`,
      },
    },
  );
  return makePlan(`Remove the row that blocks subscription ${name}`, [step], { subscription: name });
}

export function previewRemoveLocalRow(link: LinkRequest, blocker: Blocker, { signal }: Task = {}): Promise<Plan> {
  return withSessions(link, { signal, direct: true }, (sessions) => planRemoveLocalRow(sessions, blocker));
}

const MOST_LISTED = 100_000;

/** Why apply's standstill, if it has one, is not the next transaction's fault. */
function notStuck({ view, health: { state } }: Link): string | undefined {
  const [shortage] = state === 'failing' ? shortages(view, 'apply') : [];
  if (shortage) return `The apply worker cannot start, which no skip mends. ${describeShortage(shortage)}`;
  return ['failing', 'disabled', 'paused'].includes(state)
    ? undefined
    : `The subscription is ${state === 'checking' ? 'running' : state}, not failing on a transaction, so there is nothing to skip; pause it first to skip one on purpose.`;
}

/** Discards the blocking transaction, all of it. A subscription that was running runs again afterwards. */
export function previewSkip(link: LinkRequest, { signal }: Task = {}): Promise<Plan> {
  return withSessions(link, { signal, direct: true }, async (sessions) => {
    const refusal = notStuck(await observeHealth(sessions, link.subscription));
    const blocker = refusal ? undefined : await findBlocker(sessions, link.subscription);
    if (!blocker) throw new LensError('refused', refusal ?? 'No transaction is pending, so there is nothing to skip.');
    const { view, transaction } = blocker;
    const { subscription } = view;
    const { name, oid, enabled } = subscription;
    refuseAfterCutover(subscription);
    if (subscription.twoPhase) {
      throw new LensError(
        'refused',
        "With two_phase, the blocker may be a prepared transaction, which cannot be listed; use ALTER SUBSCRIPTION ... SKIP with the LSN from the subscriber's log.",
      );
    }
    const { subscriber } = sessions;
    const advances = await canAdvanceOrigin(subscriber);
    if (advances) requireOriginAccess(view, subscriber);
    else if (subscriber.version < 15)
      throw new LensError(
        'privilege',
        `Skipping on this version moves the origin; ${grantAdvice(subscriber, ORIGIN_ADVANCE)}.`,
      );
    const changes = await readChanges(sessions.publisher, subscription, transaction, { count: MOST_LISTED });
    const unlisted = transaction.changes - changes.length;
    const hazards = [
      {
        kind: 'data-loss',
        message: `Discards transaction ${transaction.xid} for good (${summariseTables(transaction.tables)}).${blocker.cause ? '' : ` ${LOOKS_SOUND} Apply may fail for another reason, such as its login; try it first, or see the subscriber's log.`}`,
      },
      {
        kind: 'needs-resync',
        message: 'Those tables will differ from the publisher; verify and repair them afterwards.',
      },
    ] as const;
    const title = `Skip transaction ${transaction.xid}, which ends at ${formatLsn(transaction.endLsn)}`;
    const end = formatLsn(transaction.endLsn);
    // Moving the origin works on every version, and also when transactions that change nothing come first.
    const advance = subscriberStep(
      title,
      [`SELECT pg_replication_origin_advance(${originOf({ oid })}, '${end}'), txid_current()`],
      {
        hazards: [...hazards],
        precondition: {
          sql: `SELECT (${workersStopped(subscription).sql}) AND coalesce(pg_replication_origin_progress(${originOf({ oid })}, true), '0/0') = '${formatLsn(subscription.originLsn ?? 0n)}'`,
          otherwise:
            'The subscriber has moved on since the preview, so nothing was skipped and it is paused; look again, or resume it.',
        },
      },
    );
    const paused = { ...subscription, journal: pausedJournal(subscription) };
    const steps = advances
      ? [...planPause(subscription).steps, advance, ...(enabled ? planResume(paused).steps : [])]
      : [
          subscriberStep(title, [alterSubscription(name, `SKIP (lsn = '${formatLsn(transaction.commitLsn)}')`)], {
            hazards: [...hazards],
          }),
        ];
    const notes = [
      `It discards ${count(transaction.changes, 'change')}:`,
      ...changes.map((change) => showChange(change)),
      ...(unlisted > 0 ? [`and ${count(unlisted, 'more change')}, too many to list.`] : []),
    ];
    return makePlan(`Skip a transaction of subscription ${name}`, steps, { ...whileUnchanged(subscription), notes });
  });
}
