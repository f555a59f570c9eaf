import { unique } from '../../core/collections';
import { LensError, required } from '../../core/error';
import { listSome, qualify } from '../../core/names';
import type { ResyncEntry } from '../catalog/journal';
import { readLocalTable } from '../catalog/localTable';
import type { Sessions } from '../connection/sessions';
import { makePlan, type Plan, subscriberStep } from '../plan/plan';
import { alterSubscription, refuseAfterCutover, refuseWhileHeld } from '../subscription/control';
import { writeJournal } from '../subscription/record';
import { refuseWriteBack, republishing } from '../subscription/republishing';
import { type LinkView, refreshDelta, requireSlot } from '../topology/link';
import { fenceHazards, requireFence } from '../verify/fencedCopy';
import {
  chooseTables,
  enclose,
  pairTable,
  type Predicates,
  predicatesByTable,
  requireCoveringPredicate,
  type TablePair,
} from '../verify/tablePair';
import { requireReady, requireStreaming } from '../verify/verify';
import { readReferencingKeys, type ReferencingKey } from './foreignKeys';
import { requireOwnership, requireSameTables, requireSwap } from './preflight';
import { heldName, type ResyncOperation, type SwapStage, swapSteps, type SwapTable } from './swap';
export interface ResyncRequest {
  /** With none, and without `all`, it finishes an interrupted resync. */
  tables: readonly string[];
  all?: boolean;
  predicates?: Predicates;
  /** Chosen to fit, if absent. */
  method?: ResyncEntry['method'];
}

export interface ResyncPlan extends Plan<ResyncOperation> {
  subscription: string;
  method: ResyncEntry['method'];
  tables: string[];
}

const keysFor = (sessions: Sessions, tables: readonly SwapTable[]): Promise<ReferencingKey[]> =>
  readReferencingKeys(
    sessions.subscriber,
    tables.filter(({ where }) => !where).map(({ oid }) => oid),
    tables.filter(({ where }) => where).map(({ oid }) => oid),
  );

function toPlan(view: LinkView, entry: ResyncEntry, notes: string[], steps: ResyncPlan['steps']): ResyncPlan {
  const { name } = view.subscription;
  const tables = entry.tables.map(qualify);
  return {
    ...makePlan(`Resync ${listSome(tables)} of subscription ${name}`, steps, { notes }),
    subscription: name,
    method: entry.method,
    tables,
  };
}

export const ALREADY_COPIED =
  'An interrupted resync had already copied the rows, so this only finishes that one; run it again for a fresh copy.';

function isReady({ subscription }: LinkView, table: string): boolean {
  return subscription.relations.some((relation) => relation.state === 'r' && qualify(relation) === table);
}

/** Reads from the catalog how far an interrupted swap got. */
async function continueSwap(sessions: Sessions, view: LinkView, entry: ResyncEntry): Promise<ResyncPlan> {
  const tables: SwapTable[] = [];
  let isHeld = false;
  for (const table of entry.tables) {
    const held = await readLocalTable(sessions.subscriber, { schema: table.schema, name: heldName(table) });
    const local = held ?? (await readLocalTable(sessions.subscriber, table));
    isHeld ||= held !== undefined;
    if (local)
      tables.push({
        ...local,
        ...table,
        where: table.predicate === undefined ? undefined : await enclose(table.predicate),
      });
  }
  const subscribed = new Set(view.subscription.relations.map(qualify));
  const stage: SwapStage = !isHeld ? 4 : tables.every((table) => subscribed.has(qualify(table))) ? 3 : 2;
  const copied = !isHeld && tables.every((table) => isReady(view, qualify(table)));
  const steps = swapSteps(view, entry, tables, isHeld ? await keysFor(sessions, tables) : [], stage, false);
  return toPlan(view, entry, [copied ? ALREADY_COPIED : 'This finishes a resync that was interrupted.'], steps);
}

/** Why the swap cannot be used, if it cannot. */
function swapObstacle({ subscription, subscriber }: LinkView, keys: readonly ReferencingKey[]): string | undefined {
  if (subscription.twoPhase) return 'a subscription with two_phase cannot start a copy';
  const partitioned = subscriber.server.version < 18 && keys.find(({ onPartitioned }) => onPartitioned);
  return partitioned
    ? `the foreign key from the partitioned table ${partitioned.table} cannot be lifted before version 18`
    : undefined;
}

async function planFenced(
  sessions: Sessions,
  view: LinkView,
  entry: ResyncEntry,
  pairs: TablePair[],
  reason: string,
): Promise<ResyncPlan> {
  const { name, journal } = view.subscription;
  const unsubscribed = new Set(refreshDelta(view).unsubscribed.map(qualify));
  const subscribes = pairs.find((pair) => unsubscribed.has(pair.name));
  if (subscribes) requireSameTables(view, new Set(pairs.map((pair) => pair.name)));
  await requireStreaming(sessions, view, {});
  for (const pair of pairs) {
    if (!unsubscribed.has(pair.name)) requireReady(view, pair);
    await requireFence(sessions.publisher, view, pair);
  }
  const step = subscriberStep<ResyncOperation>;
  const refresh = alterSubscription(name, 'REFRESH PUBLICATION WITH (copy_data = false)');
  const steps = [
    step('Record the resync', [writeJournal(name, { ...journal, resync: { ...entry, phase: 'copying' } })]),
    ...(subscribes
      ? [
          step('Subscribe to the new tables', [refresh], { transactional: false }),
          step('Note any other table that came with them', [], {
            operation: { kind: 'note newcomers', subscribedWith: subscribes.name },
          }),
        ]
      : []),
    ...pairs.map(({ name: table, predicate }) =>
      step(`Copy ${table} behind a fence`, [], {
        operation: { kind: 'fenced copy', table, predicate },
        hazards: [
          {
            kind: 'data-loss',
            message: `Deletes or overwrites the rows of ${table} that the publisher does not have in that form.`,
          },
          ...fenceHazards(table),
        ],
      }),
    ),
    step('Record that it is finished', [], { operation: { kind: 'finish' } }),
  ];
  const how = `Method: fenced copy, because ${reason}. The rows pass through this machine, and readers never see an empty table.`;
  return toPlan(view, entry, [how], steps);
}

export async function planResync(sessions: Sessions, view: LinkView, request: ResyncRequest): Promise<ResyncPlan> {
  const { subscription } = view;
  const { resync: unfinished, stepping } = subscription.journal;
  requireSlot(view);
  refuseWhileHeld(subscription);
  refuseAfterCutover(subscription);
  if (stepping)
    throw new LensError('refused', `Subscription "${subscription.name}" is paused for stepping; resume it first.`);
  const recorded = new Set(unfinished?.tables.map(qualify));
  const asked = request.all || request.tables.length ? chooseTables(view, request.tables).map(qualify) : [];
  if (!asked.length && !unfinished)
    throw new LensError('input', 'There is nothing to resync; name the tables, or ask for all.');
  const more = asked.filter((name) => !recorded.has(name));
  if (unfinished?.method === 'swap' && unfinished.phase !== 'preparing') {
    if (!more.length) return continueSwap(sessions, view, unfinished);
    if (unfinished.phase === 'swapped') {
      throw new LensError(
        'refused',
        `The resync of ${listSome([...recorded])} is unfinished; run it again to finish it first.`,
      );
    }
  }

  // Tables that the server is still copying need nothing more from us.
  const carried = unfinished?.method === 'swap' && unfinished.phase === 'copying' ? [] : (unfinished?.tables ?? []);
  const predicates = new Map([
    ...carried.map((table) => [qualify(table), table.predicate] as const),
    ...predicatesByTable(view, request.predicates),
  ]);
  const pairs: TablePair[] = [];
  for (const table of chooseTables(
    view,
    unique([
      ...carried.map(qualify),
      ...asked.filter((name) => carried.length || more.includes(name) || isReady(view, name)),
    ]),
  )) {
    const pair = await pairTable(sessions, view, table, predicates.get(qualify(table)));
    refuseWriteBack(view, pair.tables.subscriber);
    await requireCoveringPredicate(sessions, pair);
    pairs.push(pair);
  }
  const tables = pairs.map(({ published: { schema, name }, tables: { subscriber }, predicate, where }): SwapTable => ({
    ...subscriber,
    schema,
    name,
    predicate,
    where: predicate === undefined ? undefined : where.subscriber,
  }));
  const keys = await keysFor(sessions, tables);
  const obstacle = swapObstacle(view, keys);
  if (obstacle && request.method === 'swap')
    throw new LensError('refused', `The stand-in swap cannot be used, because ${obstacle}; use the fenced copy.`);
  const method = obstacle
    ? 'fenced'
    : (request.method ?? (carried.length ? required(unfinished, 'a record').method : 'swap'));
  const running = (name: string): boolean =>
    view.subscriber.subscriptions.some((other) => other.name === name && other.enabled);
  const entry: ResyncEntry = {
    method,
    phase: 'preparing',
    tables: tables.map(({ oid, schema, name, predicate }) => ({ oid, schema, name, predicate })),
    newcomers: unfinished?.newcomers ?? [],
    validate: [
      ...(unfinished?.validate ?? []),
      ...keys.filter(({ valid }) => valid && method === 'swap').map(({ table, constraint }) => ({ table, constraint })),
    ],
    paused:
      method === 'swap'
        ? unique([
            ...(carried.length ? (unfinished?.paused ?? []) : []),
            ...pairs.flatMap(({ otherSources }) => otherSources).filter(running),
          ])
        : [],
    disableOnError: subscription.disableOnError || (unfinished?.disableOnError ?? false),
  };
  if (method === 'fenced') {
    await requireOwnership(sessions.subscriber, [subscription.name], [], []);
    return planFenced(sessions, view, entry, pairs, obstacle ?? 'it was asked for');
  }
  requireSameTables(view, new Set(pairs.map(({ name }) => name)));
  await requireOwnership(sessions.subscriber, [subscription.name, ...entry.paused], pairs, keys);
  await requireSwap(sessions, view, pairs);
  const notes = [
    'Method: stand-in swap. The subscriber copies the rows itself, and other tables keep replicating.',
    ...pairs
      .filter(({ tables }) => republishing(view, tables.subscriber).length)
      .map(
        ({ name }) => `The subscriber republishes ${name}, so its own subscribers see the emptying and the reload too.`,
      ),
    ...(subscription.enabled ? [] : ['The subscription is disabled, and ends up enabled.']),
    ...pairs
      .filter(({ published }) => published.operations.length < 4)
      .map(
        ({ name }) =>
          `Not every operation on ${name} is published, so rows that the subscriber kept on purpose go too.`,
      ),
  ];
  const probe = subscription.enabled && !refreshDelta(view).unsubscribed.length;
  return toPlan(view, entry, notes, swapSteps(view, entry, tables, keys, 0, probe));
}
