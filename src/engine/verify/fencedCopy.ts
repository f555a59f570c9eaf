import { hasCode, LensError } from '../../core/error';
import { quoteIdent, textArray } from '../../core/names';
import type { Task } from '../../core/task';
import { closing, type Session } from '../connection/session';
import type { Sessions } from '../connection/sessions';
import { type Hazard, LOCK_TIMEOUT } from '../plan/plan';
import { barrier } from '../subscription/barrier';
import type { LinkView } from '../topology/link';
import { mend, type Mended, type MendScope, STAGING } from './mend';
import { readPassage } from './passage';
import { columnList, type TablePair } from './tablePair';
import { beginTransfer, transferRows } from './transfer';

// For a moment, the publisher's table is closed to writers. Once the subscriber has applied all that came before, it
// locks its own table and the publisher takes a snapshot: the two now stand at the same point of the stream. Writers go
// on, and their changes wait in the apply worker until the copy has committed. It is one transaction, so a kill at any
// point changes nothing.

const FENCE_SECONDS = 5;

export function fenceHazards(table: string): Hazard[] {
  return [
    {
      kind: 'long-lock',
      message: `Writers to ${table} on the publisher wait, usually for milliseconds and at most ${FENCE_SECONDS + 2} s.`,
    },
    {
      kind: 'long-lock',
      message: `Apply waits while ${table} is copied; readers go on, and see the old rows until it commits.`,
    },
  ];
}

export async function requireFence(publisher: Session, view: LinkView, pair: TablePair): Promise<void> {
  if (view.publisher.server.inRecovery) {
    throw new LensError(
      'refused',
      'The publisher is a standby, where writers cannot be held back; resync by the stand-in swap instead.',
    );
  }
  const { oid } = pair.tables.publisher;
  const [may] = await publisher.read<{ read: boolean; lock: boolean; hidden: boolean }>(
    `SELECT has_table_privilege(${oid}::oid, 'UPDATE, DELETE, TRUNCATE') AS lock, row_security_active(${oid}::oid) AS hidden,
       true = ALL (SELECT has_column_privilege(${oid}::oid, name, 'SELECT') FROM unnest(${textArray(pair.columns.map((column) => column.publisher.name))}) name) AS read`,
  );
  const user = quoteIdent(publisher.address.user);
  if (!may?.read)
    throw new LensError(
      'privilege',
      `Role ${user} cannot read ${pair.name} on the publisher; run GRANT SELECT ON ${pair.name} TO ${user} there.`,
    );
  if (!may.lock)
    throw new LensError(
      'privilege',
      `Locking ${pair.name} on the publisher needs a write privilege; run GRANT UPDATE ON ${pair.name} TO ${user} there.`,
    );
  if (may.hidden)
    throw new LensError(
      'privilege',
      `Row security would hide rows of ${pair.name} from ${user} on the publisher; use a role with BYPASSRLS.`,
    );
}

export interface CopyScope extends Omit<MendScope, 'where' | 'settings'> {
  /** Narrows each side's rows further, to the same set. */
  narrow?: Record<keyof Sessions, string>;
}

/** One transaction on the subscriber. The publisher is read by the given `snapshot`, or by one that is taken just before `onSnapshot`. */
export async function copyAndMend(
  sessions: Sessions,
  view: LinkView,
  pair: TablePair,
  scope: CopyScope & { snapshot?: string; onSnapshot?: () => Promise<unknown> },
  task: Task,
): Promise<Mended> {
  const { publisher, subscriber } = sessions;
  const where = (side: keyof Sessions): string => `${pair.where[side]} AND ${scope.narrow?.[side] ?? 'true'}`;
  const { TimeZone } = (await readPassage(sessions, view)).worker;
  return subscriber.transaction(async () => {
    await publisher.transaction(
      async () => {
        await scope.onSnapshot?.();
        await subscriber.query(
          `CREATE TEMP TABLE replica_lens_rows ON COMMIT DROP AS SELECT ${columnList(pair)} FROM ${pair.name} WITH NO DATA`,
        );
        const total = scope.narrow ? 0 : pair.tables.publisher.estimatedRows;
        await transferRows(sessions, pair, { where: where('publisher'), into: STAGING, total }, task);
        await subscriber.query(`ANALYZE ${STAGING}`);
      },
      beginTransfer(pair, scope.snapshot),
    );
    task.progress?.(`${pair.name}: writing the rows that differ`);
    return mend(subscriber, pair, { ...scope, where: where('subscriber'), settings: { TimeZone } });
  }, `BEGIN; SET LOCAL ${LOCK_TIMEOUT}; SET LOCAL row_security = off; SET LOCAL work_mem = '64MB'; LOCK TABLE ${pair.tables.subscriber.only} IN EXCLUSIVE MODE`);
}

export async function fencedCopy(
  sessions: Sessions,
  view: LinkView,
  pair: TablePair,
  scope: CopyScope,
  task: Task,
): Promise<Mended> {
  // It is kept once read, and should not be read behind the fence.
  await readPassage(sessions, view);
  await barrier(sessions, view);
  return closing(sessions.publisher.another(), async (fence) => {
    // If this client hangs, the server ends the session, and with it the fence.
    await fence.query(`BEGIN; SET LOCAL lock_timeout = '2s'; SET LOCAL idle_in_transaction_session_timeout = '${FENCE_SECONDS}s';
      LOCK TABLE ${pair.tables.publisher.only} IN SHARE MODE`);
    await barrier(sessions, view, 1000 * (FENCE_SECONDS - 1));
    const onSnapshot = (): Promise<unknown> =>
      fence.query('COMMIT').catch((error) => {
        throw hasCode(error, 'connect')
          ? new LensError(
              'timeout',
              `The lock on ${pair.name} on the publisher ran out, so nothing was changed; try again.`,
            )
          : error;
      });
    return copyAndMend(sessions, view, pair, { ...scope, onSnapshot }, task);
  });
}
