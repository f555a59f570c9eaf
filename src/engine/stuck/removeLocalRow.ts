import { LensError, required } from '../../core/error';
import { formatLsn } from '../../core/lsn';
import { dollarQuote, quoteLiteral } from '../../core/names';
import { readLocalTable } from '../catalog/localTable';
import type { LinkRequest } from '../connection/endpoint';
import type { Session } from '../connection/session';
import { makePlan, type Plan, subscriberStep } from '../plan/plan';
import { type Operation, serversOf } from '../plan/runner';
import { showRow } from '../stepping/changes';
import { grantAdvice, ORIGIN_PROGRESS, requireOriginAccess } from '../stepping/position';
import { alterSubscription } from '../subscription/control';
import { refuseAfterCutover } from '../subscription/refusals';
import { refuseWriteBack } from '../subscription/republishing';
import type { Blocker } from './blocker';
import { examineStandstill, isTroubled } from './standstill';
import { summariseStandstill } from './waysOut';

export interface RemovalPlan extends Plan {
  /** The table in which the removed row's own key will be missing. */
  needsRepair?: string;
}

/** Where the origin is hidden, the transaction may have been applied already, and the row be its own. SKIP refuses such an LSN. */
function stillPending({ view, transaction }: Blocker, subscriber: Session): string[] {
  if (view.subscriber.server.canReadOrigins) return [];
  if (subscriber.version < 16) requireOriginAccess(view, subscriber);
  const skip = alterSubscription(view.subscription.name, `SKIP (lsn = '${formatLsn(transaction.commitLsn)}')`);
  const advice = `This transaction has been applied already, and the exact position is hidden from this role; ${grantAdvice(subscriber, ORIGIN_PROGRESS)}`;
  const body = `BEGIN ${skip}; RAISE SQLSTATE 'RL000'; EXCEPTION WHEN SQLSTATE 'RL000' THEN NULL;
    WHEN invalid_parameter_value THEN RAISE USING MESSAGE = ${quoteLiteral(advice)}; END`;
  return [`DO ${dollarQuote(body)}`];
}

/** The row is found by its place and version, so one that has changed since is left alone. */
async function planRemoval(subscriber: Session, blocker: Blocker): Promise<RemovalPlan> {
  const { view, cause } = blocker;
  if (!cause?.localRow || !cause.localRowWhere || !cause.change)
    throw new LensError('refused', 'No local row is in the way of the next transaction.');
  const { localRow, localRowWhere, change } = cause;
  const { table } = change;
  const local = required(await readLocalTable(subscriber, change.relation), table);
  refuseAfterCutover(view.subscription);
  refuseWriteBack(view, local);
  const silent = await subscriber.canActAsReplica();
  const cascades = `SELECT FROM pg_constraint WHERE contype = 'f' AND confdeltype IN ('c', 'n', 'd') AND confrelid IN (SELECT tableoid FROM ${table} WHERE ${localRowWhere})`;
  const ownKey = new Map([...localRow].filter(([name]) => local.key?.includes(name) ?? true));
  const isReplaced = [...ownKey].every(([name, value]) => change.new?.get(name) === value);
  const missing = `The incoming row has another key, so if the publisher still has the row ${showRow(ownKey)}, it will be missing here; repair ${table} afterwards.`;
  const step = subscriberStep(
    'Remove the local row',
    [
      ...stillPending(blocker, subscriber),
      ...(silent ? ['SET LOCAL session_replication_role = replica'] : []),
      `DELETE FROM ${table} WHERE ${localRowWhere}`,
    ],
    {
      hazards: [
        { kind: 'data-loss', message: `Deletes the subscriber's row ${showRow(localRow)} from ${table}.` },
        ...(isReplaced ? [] : [{ kind: 'needs-resync', message: missing } as const]),
      ],
      precondition: {
        sql: `SELECT EXISTS (SELECT FROM ${table} WHERE ${localRowWhere})${silent ? '' : ` AND NOT EXISTS (${cascades})`}`,
        otherwise: `The local row has changed${silent ? '' : ', or deleting it would cascade for this role'}; ask again why it is stuck, or resync the table.`,
      },
    },
  );
  const done = `Removed the local row.${isReplaced ? '' : ` ${missing}`}`;
  return {
    ...makePlan(`Remove the row that blocks subscription ${view.subscription.name}`, [step], { done }),
    needsRepair: isReplaced ? undefined : table,
  };
}

export function removingLocalRow(link: LinkRequest): Operation<RemovalPlan> {
  return {
    kind: 'removeLocalRow',
    servers: serversOf(link),
    async plan(run) {
      const standstill = await examineStandstill(run.sessions, await run.link(link.subscription));
      const { blocker } = standstill;
      const done = summariseStandstill(standstill);
      if (!blocker && isTroubled(standstill)) throw new LensError('refused', `No local row is in the way. ${done}`);
      if (!blocker) return makePlan('Remove the local row', [], { notes: [done], done });
      return planRemoval(run.sessions.subscriber, blocker);
    },
  };
}
