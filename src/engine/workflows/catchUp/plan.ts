import { append, groupBy, unique } from '../../../core/collections';
import { LensError } from '../../../core/error';
import { formatLsn, type Lsn } from '../../../core/lsn';
import { listSome, oidArray, qualify } from '../../../core/names';
import type { CatchUpEntry } from '../../catalog/journal';
import { fedTables } from '../../catalog/snapshot';
import type { Sessions } from '../../connection/sessions';
import { makePlan, type Plan, type Step, subscriberStep } from '../../plan/plan';
import { diffOnSessions, diffWith, type Ignored, type SchemaDiff } from '../../schema/diff';
import { destructible } from '../../schema/difference';
import { DDL_SETTINGS } from '../../schema/migration/migrate';
import { memberKey } from '../../schema/model';
import { applyMove } from '../../schema/move';
import { formatRename, parseRename, type Rename } from '../../schema/rename';
import { familyOf, tableOf } from '../../schema/tables';
import type { Backlog } from '../../stepping/backlog';
import type { Stepper } from '../../stepping/stepper';
import { flushedLsn } from '../../subscription/barrier';
import { allEmpty, alterSubscription, discardedBacklog, planPause } from '../../subscription/control';
import { type LinkView, refreshDelta, tablesReceived } from '../../topology/link';
import { fenceHazards } from '../../verify/fencedCopy';
import { finalSteps } from './finalSteps';
import { findMoves } from './moves';
import { sentColumnsOf } from './shapeEdits';
import { Stages } from './stages';
import { unseenChanges } from './unseen';

export interface CatchUpRequest {
  drop?: boolean;
  /** Confirmed renames, each as `table.old=new`. */
  renames?: readonly string[];
  ignored?: readonly Ignored[];
}

export type CatchUpWork =
  | { kind: 'run to'; lsn: Lsn }
  | { kind: 'record'; entry?: CatchUpEntry }
  | { kind: 'resume' }
  | { kind: 'await copy'; tables: string[] }
  | { kind: 'fill'; tables: string[]; columns: string[] }
  | { kind: 'verify'; tables: string[] };

export interface CatchUpPlan extends Plan<CatchUpWork> {
  subscription: string;
  /** Present once the subscription is paused for the run. */
  stepper?: Stepper;
  possibleRenames: Rename[];
  /** What `drop` would take away as well. */
  destructible: string[];
  /** Says which rules are gone while it runs. */
  meanwhile?: string;
  /** Why it cannot run without `drop`. */
  needsDrop?: string;
  /** False if it would only pause and resume a subscription that is running. */
  hasWork: boolean;
}

const step = subscriberStep<CatchUpWork>;

/** The publisher's schema, and a backlog that ends where that schema holds. */
async function readConsistently(
  sessions: Sessions,
  view: LinkView,
  backlog: Backlog,
  request: CatchUpRequest,
): Promise<SchemaDiff> {
  const { publisher } = sessions;
  const received = tablesReceived(view.subscription, view.publisher).map(({ oid }) => oid);
  const columns = `SELECT count(*) || ' ' || coalesce(sum(hashtextextended(concat_ws(' ', attrelid, attname, atttypid, atttypmod), 0)), 0)
    FROM pg_attribute WHERE attnum > 0 AND attrelid IN (SELECT unnest(${oidArray(received)}))`;
  const before = await publisher.value<string>(columns);
  // DDL that committed without waiting for the disk is visible a moment before it can be decoded.
  await backlog.extend(sessions, await flushedLsn(publisher));
  const inFull = unique([...backlog.shapes.map(({ table }) => table), ...refreshDelta(view).unpublished]);
  const diff = await diffOnSessions(sessions, {
    subscription: view.subscription.name,
    ignored: request.ignored,
    inFull,
  });
  if (before !== (await publisher.value<string>(columns))) {
    throw new LensError('stale', 'A published table changed while the backlog was being read; try again.');
  }
  return diff;
}

/** `backlog` starts at the subscriber's position; it is read to its end here. */
export async function planCatchUp(
  sessions: Sessions,
  view: LinkView,
  backlog: Backlog,
  request: CatchUpRequest,
): Promise<CatchUpPlan> {
  const { name } = view.subscription;
  const read = await readConsistently(sessions, view, backlog, request);
  const moves = await findMoves(sessions.publisher, view, read, backlog.shapes);
  const diff = diffWith(read, moves.reduce(applyMove, read.current), request.ignored);
  for (const { oid } of moves) backlog.subscribe(oid);
  const renames = (request.renames ?? []).map((text) => parseRename(text, diff.current));
  const stages = new Stages(diff, {
    drop: request.drop ?? false,
    renames,
    moves,
    sentColumns: await sentColumnsOf(sessions.publisher, backlog.shapes),
  });
  stages.prepare();
  stages.follow(backlog.shapes);
  stages.finishMoves(backlog.scannedTo);
  const final = finalSteps(diff, stages, request, renames);

  let standing: Lsn | undefined;
  const runTo = (lsn: Lsn | undefined): Step<CatchUpWork>[] => {
    if (lsn === undefined || lsn === standing) return [];
    standing = lsn;
    const last = backlog.transactions[backlog.indexAfter(lsn) - 1];
    return [
      step(
        last
          ? `Run to ${formatLsn(last.endLsn)}, the end of transaction ${last.xid}`
          : 'Check that the subscriber has not moved',
        [],
        { work: { kind: 'run to', lsn } },
      ),
    ];
  };
  const moved = moves.map(({ to }) => to);
  const fresh = refreshDelta(view)
    .unsubscribed.map(qualify)
    .filter((table) => !moved.includes(table));
  const isFresh = new Set(fresh);
  const settled = new Set(
    tablesReceived(view.subscription, view.publisher)
      .map(qualify)
      .filter((table) => !isFresh.has(table)),
  );
  const unseen = await unseenChanges(sessions, view, diff.shunned);
  const unfinished = view.subscription.journal.catchUp;
  for (const { table, columns } of [...unseen, ...(unfinished?.fills ?? [])])
    for (const column of columns) append(stages.added, table, column);
  // A table that is equal on both sides was not read.
  const isPublished = (table: string, column: string): boolean =>
    !tableOf(diff.wanted, table) || diff.wanted.has(memberKey('column', table, column));
  const withHeirs = (table: string): string[] => familyOf(stages.schema, table);
  const added = new Map<string, string[]>();
  for (const [root, columns] of stages.added)
    for (const table of withHeirs(root)) added.set(table, [...(added.get(table) ?? []), ...columns]);
  const fills = [...added]
    .map(([table, columns]) => ({ table, columns: unique(columns).filter((column) => isPublished(table, column)) }))
    .filter(({ table, columns }) => settled.has(table) && columns.length);
  const doubtful = unique([
    ...fills.map(({ table }) => table),
    ...[...stages.doubtful].flatMap(withHeirs),
    ...unseen.map(({ table }) => table),
    ...moved,
    ...(unfinished?.verify ?? []),
  ]).filter((table) => settled.has(table));
  const shared = fedTables(view.subscriber);
  const unshared = fresh.filter((table) => !shared.has(table));
  const steps: Step<CatchUpWork>[] = [
    ...planPause(view).steps,
    ...(doubtful.length
      ? [
          step('Record which tables must be checked afterwards', [], {
            work: { kind: 'record', entry: { fills, verify: doubtful } },
          }),
        ]
      : []),
    ...stages.stages.flatMap((stage) => [...runTo(stage.at), ...stage.steps]),
    ...runTo(backlog.scannedTo),
    ...final['pre-data'],
    step('Resume the subscription', [], {
      work: { kind: 'resume' },
      hazards: view.subscription.relations.length ? [] : discardedBacklog(view),
    }),
    ...(fresh.length
      ? [
          step(`Subscribe to ${listSome(fresh)}`, [alterSubscription(name, 'REFRESH PUBLICATION')], {
            transactional: false,
            precondition: unshared.length ? allEmpty(unshared) : undefined,
          }),
          step('Wait for the copy', [], { work: { kind: 'await copy', tables: fresh } }),
        ]
      : []),
    ...[...groupBy(fills, ({ columns }) => JSON.stringify(columns)).values()].map((alike) => {
      const [tables, columns = []] = [alike.map(({ table }) => table), alike[0]?.columns];
      return step(
        `Where old rows of ${listSome(tables)} differ in ${listSome(columns)}, fetch the publisher's values`,
        [],
        {
          work: { kind: 'fill', tables, columns },
          hazards: fenceHazards(listSome(tables)),
        },
      );
    }),
    ...(doubtful.length
      ? [
          step(`Verify ${listSome(doubtful)}, since DDL can change rows without sending them`, [], {
            work: { kind: 'verify', tables: doubtful },
          }),
        ]
      : []),
    ...(doubtful.length || unfinished ? [step('Record that it is finished', [], { work: { kind: 'record' } })] : []),
    ...final['post-data'],
  ];
  // The plan itself sees to what these warn of.
  for (const each of steps.filter(({ tag }) => tag !== 'pause'))
    each.hazards = each.hazards.filter(({ kind }) => kind !== 'needs-resync' && kind !== 'order');
  const ddl = new Set<unknown>([...stages.stages.flatMap((stage) => stage.steps), ...Object.values(final).flat()]);
  // Without a heading, DDL would read as part of the step before it.
  for (const [i, each] of steps.entries())
    if (ddl.has(each) && !ddl.has(steps[i - 1])) each.title ??= 'Change the schema';
  const needsDrop = stages.inTheWay.size
    ? `The publisher has dropped ${listSome([...stages.inTheWay])}. For lack of a key apply compares every column, so while that stays, updates and deletes are skipped without an error; let the catch-up drop it.`
    : undefined;
  const meanwhile = stages.suspended.length
    ? `Until a catch-up has run to its end, the subscriber may lack ${listSome(stages.suspended)}, which the publisher has changed.`
    : undefined;
  const questions = stages.possibleRenames.map(
    ({ table, from, to }) => `Column ${to} of ${table} is taken to be new. If it is ${from} renamed, say so.`,
  );
  return {
    ...makePlan(`Catch up subscription ${name}`, steps, {
      notes: unique([needsDrop ?? [], meanwhile ?? [], questions, stages.notes].flat()),
      settings: DDL_SETTINGS,
    }),
    subscription: name,
    needsDrop,
    meanwhile,
    possibleRenames: [...new Map(stages.possibleRenames.map((rename) => [formatRename(rename), rename])).values()],
    destructible: destructible(diff.differences),
    hasWork: !view.subscription.enabled || Boolean(unfinished) || ddl.size + fresh.length + doubtful.length > 0,
  };
}
