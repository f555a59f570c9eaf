import { LensError } from '../../core/error';
import type { Task } from '../../core/task';
import { count } from '../../core/units';
import { readLocalTable } from '../catalog/localTable';
import type { LinkRequest } from '../connection/endpoint';
import { type Sessions, withSessions } from '../connection/sessions';
import { claimSubscription } from '../plan/claim';
import { makePlan, type Plan, type Step, subscriberStep } from '../plan/plan';
import { refuseReadOnly, runSteps } from '../plan/run';
import { refuseDuringResync } from '../subscription/control';
import { refuseWriteBack } from '../subscription/republishing';
import { type LinkView, readLink } from '../topology/link';
import { examineLink } from '../topology/observe';
import { fencedCopy, fenceHazards, requireFence } from './fencedCopy';
import { hashesAgree } from './hashing';
import type { Mended } from './mend';
import { describeVerification } from './report';
import { expectedKinds } from './rows';
import { inBuckets, Scanner } from './scanner';
import { chooseTables, pairTable, predicatesByTable, requireCoveringPredicate } from './tablePair';
import {
  requireReady,
  requireStreaming,
  summariseVerification,
  type TableVerification,
  verifyOnSessions,
  type VerifyRequest,
} from './verify';
export interface RepairTable {
  table: string;
  predicate?: string;
  /** Leave the rows that only the subscriber has. */
  keepsExtra?: boolean;
  /** Only update these columns; insert and delete nothing. */
  columns?: readonly string[];
}

export interface RepairPreview {
  subscription: string;
  verification: TableVerification[];
  plan: Plan<RepairTable>;
}

function repairStep(result: TableVerification, predicate: string | undefined): Step<RepairTable> {
  const overwritten = result.differences.filter(({ kind }) => kind !== 'missing').length;
  const loss = `Deletes or overwrites ${result.more ? 'at least ' : ''}${count(overwritten, 'row')} of ${result.table} that the publisher does not have in that form.`;
  return subscriberStep<RepairTable>(`Repair ${result.table}: ${summariseVerification(result)}`, [], {
    operation: { table: result.table, predicate },
    hazards: [
      ...(overwritten || result.more ? [{ kind: 'data-loss', message: loss } as const] : []),
      ...fenceHazards(result.table),
    ],
  });
}

/** Verifies, and plans to mend what differs. */
export function previewRepair(link: LinkRequest, request: VerifyRequest, task: Task = {}): Promise<RepairPreview> {
  return withSessions(link, { signal: task.signal, direct: true }, async (sessions) => {
    const view = await examineLink(sessions, link.subscription);
    const { name } = view.subscription;
    const verification = await verifyOnSessions(sessions, view, request, task);
    const predicates = predicatesByTable(view, request.predicates);
    // Under the fence, a row that never holds still does.
    const steps = verification
      .filter(({ state }) => state === 'different' || state === 'changing')
      .map((result) => repairStep(result, predicates.get(result.table)));
    for (const table of steps.length
      ? chooseTables(
          view,
          steps.map(({ operation }) => operation?.table ?? ''),
        )
      : []) {
      const local = await readLocalTable(sessions.subscriber, table);
      if (local) refuseWriteBack(view, local);
    }
    const notes = verification.filter(({ state }) => state !== 'equal').flatMap(describeVerification);
    return {
      subscription: name,
      verification,
      plan: makePlan(`Repair tables of subscription ${name}`, steps, { subscription: name, notes }),
    };
  });
}

/** Copies only the buckets that differ, behind the fence. */
export async function repairTable(
  sessions: Sessions,
  view: LinkView,
  { table, predicate, columns, keepsExtra }: RepairTable,
  task: Task,
): Promise<Mended> {
  refuseReadOnly(sessions.publisher.endpoint);
  const [published] = chooseTables(view, [table]);
  if (!published) throw new LensError('stale', `${table} is no longer published.`);
  const pair = await pairTable(sessions, view, published, predicate);
  requireReady(view, pair);
  refuseWriteBack(view, pair.tables.subscriber);
  await requireFence(sessions.publisher, view, pair);
  await requireCoveringPredicate(sessions, pair);
  const scanner = new Scanner(sessions, view, pair, await hashesAgree(sessions));
  const { mask, differing } = await scanner.compareBuckets();
  if (!differing.length) return { missing: 0, extra: 0, changed: 0 };
  const buckets = differing.map(({ bucket }) => bucket);
  const expected = expectedKinds(pair);
  const kinds = new Set(
    (columns ? (['changed'] as const) : (['missing', 'extra', 'changed'] as const)).filter(
      (kind) => !expected.has(kind) && !(keepsExtra && kind === 'extra'),
    ),
  );
  const narrow = {
    publisher: inBuckets(scanner.sql.publisher, mask, buckets),
    subscriber: inBuckets(scanner.sql.subscriber, mask, buckets),
  };
  return fencedCopy(
    sessions,
    view,
    pair,
    {
      kinds,
      narrow,
      columns: columns?.filter((name) => pair.columns.some(({ publisher }) => publisher.name === name)),
    },
    task,
  );
}

export interface RepairResult {
  mended: ({ table: string } & Mended)[];
  /** Every table of the preview, with the repaired ones verified again. */
  verification: TableVerification[];
}

export function runRepair(
  link: LinkRequest,
  { plan, subscription, verification }: RepairPreview,
  task: Task = {},
): Promise<RepairResult> {
  return withSessions(link, { signal: task.signal, direct: true }, async (sessions) => {
    await claimSubscription(sessions.subscriber, subscription);
    const view = await readLink(sessions, subscription);
    refuseDuringResync(view.subscription);
    await requireStreaming(sessions, view, task);
    const mended: RepairResult['mended'] = [];
    await runSteps(
      plan,
      sessions,
      task,
      async (operation) =>
        void mended.push({ table: operation.table, ...(await repairTable(sessions, view, operation, task)) }),
    );
    const operations = plan.steps.flatMap(({ operation }) => operation ?? []);
    const predicates = Object.fromEntries(
      operations.flatMap(({ table, predicate }) => (predicate === undefined ? [] : [[table, predicate]])),
    );
    const tables = operations.map(({ table }) => table);
    const again = tables.length ? await verifyOnSessions(sessions, view, { tables, predicates }, task) : [];
    return {
      mended,
      verification: verification.map((before) => again.find(({ table }) => table === before.table) ?? before),
    };
  });
}

export function summariseMended({ table, missing, extra, changed }: RepairResult['mended'][number]): string {
  return `${table}: inserted ${missing}, updated ${changed}, deleted ${extra}`;
}
