import { setTimeout as sleep } from 'node:timers/promises';
import { LensError } from '../../../core/error';
import { formatLsn, optionalLsn } from '../../../core/lsn';
import { listSome } from '../../../core/names';
import type { Task } from '../../../core/task';
import { slotOf } from '../../catalog/snapshot';
import type { Conninfo } from '../../connection/conninfo';
import type { LinkRequest } from '../../connection/endpoint';
import { Session } from '../../connection/session';
import { type Sessions, withSessions } from '../../connection/sessions';
import { claimSubscription } from '../../plan/claim';
import { makePlan, type Plan, type Step, subscriberStep } from '../../plan/plan';
import { refuseStale, runSteps } from '../../plan/run';
import { syncOnSessions } from '../../sequences/sync';
import { barrier } from '../../subscription/barrier';
import { alterSubscription, planResume, workersStopped } from '../../subscription/control';
import { dropStoppedSteps } from '../../subscription/drop';
import { writeJournal } from '../../subscription/record';
import { probeSource, runWithSource } from '../../subscription/subscribe';
import { type LinkView, readLink, requireSlot } from '../../topology/link';
import { examineLink } from '../../topology/observe';
import { verifyOnSessions } from '../../verify/verify';
import { type Checklist, type ChecklistRequest, CHECKS, describeWrites, finalSync } from './checklist';
import { NO_REVERSE, planReverse, reverseName, type ReverseOperation, undoReverse } from './reverse';
import { hasWrites, WriteWatch } from './writes';
export interface CutoverRequest extends ChecklistRequest {
  /** Drop the subscription, and not only disable it. */
  drop?: boolean;
  /** Subscribe the old publisher to the new one. That drops the subscription, which would send each change round again. */
  reverse?: boolean;
  /** For the way back: the subscriber's address as the publisher reaches it. */
  source?: Conninfo;
  /** Keep checking for so long while only the writes or the lag are in the way. */
  waitSeconds?: number;
  /** The plan that the user agreed to. */
  previewed?: CutoverPlan;
}

type Operation =
  ReverseOperation | { kind: 'sequences' | 'late writes' | 'verify back' } | { kind: 'switch'; publish: string[] };

export interface CutoverPlan extends Plan<Operation> {
  /** What to tell the user once it has run. */
  done: string;
}

const step = subscriberStep<Operation>;

async function planCutover(sessions: Sessions, view: LinkView, request: CutoverRequest): Promise<CutoverPlan> {
  const { name, journal } = view.subscription;
  const switched = journal.cutover;
  const reverse = Boolean(request.reverse || switched?.reverse);
  const drop = Boolean(reverse || request.drop || switched?.drop);
  if (switched && reverse && !switched.reverse) {
    const message = `Subscription "${name}" was cut over without a way back, which would now miss the writes since; set one up as a new replica.`;
    throw new LensError('refused', message);
  }
  const back = reverse ? await planReverse(sessions, view, request.source) : NO_REVERSE;
  const switching: Step<Operation>[] = [
    step('Switch, if there has still been no write', [], {
      operation: { kind: 'switch', publish: back.publish },
      shows: [alterSubscription(name, 'DISABLE'), ...back.publish],
    }),
  ];
  const steps = [
    ...back.checks,
    step("Move the sequences past the publisher's, and past every row", [], { operation: { kind: 'sequences' } }),
    ...(switched ? [] : switching),
    step('Check that no write came after the switch', [], {
      precondition: workersStopped(view.subscription),
      operation: { kind: 'late writes' },
    }),
    ...back.steps,
    ...(drop ? dropStoppedSteps(view) : []),
    // The application may have come while the cutover stood interrupted, and before there was a slot.
    ...(switched && reverse ? [step('Verify the way back', [], { operation: { kind: 'verify back' } })] : []),
  ];
  // The checks have shown that nothing is left to apply.
  for (const each of steps) each.hazards = each.hazards.filter(({ kind }) => kind !== 'data-loss');
  const after = reverse
    ? `The old publisher follows through subscription ${reverseName(name)}.`
    : drop
      ? 'The subscription and its slot are dropped.'
      : 'The subscription is disabled, and the publisher keeps WAL for its slot until it is dropped.';
  const notes = [`Nothing stops writers from coming back to the publisher; keep them off it.`, after];
  return {
    ...makePlan(`Cut over from the publisher of ${name}`, steps, { subscription: name, notes }),
    done: `Cut over: point the application at the subscriber. ${after}`,
  };
}

/** The checks, on sessions of their own. Each round watches anew, so that earlier writes no longer count. */
class Attempt {
  private session?: Session;
  watch?: WriteWatch;

  constructor(
    readonly sessions: Sessions,
    readonly view: LinkView,
  ) {}

  async startWatch(): Promise<WriteWatch> {
    const { endpoint, signal } = this.sessions.publisher;
    await this.close();
    this.session = await Session.openDirect(endpoint, signal);
    const from = optionalLsn(this.view.subscription.journal.cutover?.lsn);
    return (this.watch = await WriteWatch.start(this.session, this.view, from));
  }

  async check(checklist: Checklist, { waitSeconds = 0 }: CutoverRequest, task: Task): Promise<void> {
    requireSlot(this.view);
    const deadline = Date.now() + 1000 * waitSeconds;
    do await checklist.evaluate(this.sessions, this.view.subscription.name, () => this.startWatch(), task);
    while (!checklist.isReady && checklist.isWorthWaiting && Date.now() < deadline && (await sleep(500, true)));
  }

  async close(): Promise<void> {
    await this.session?.close();
  }
}

function withAttempt<T>(link: LinkRequest, { signal }: Task, work: (attempt: Attempt) => Promise<T>): Promise<T> {
  return withSessions(link, { signal, direct: true }, async (sessions) => {
    const attempt = new Attempt(sessions, await examineLink(sessions, link.subscription));
    return work(attempt).finally(() => attempt.close());
  });
}

/** Fills in the checklist, unless the switch has been made already. It changes nothing. */
export function checkCutover(
  link: LinkRequest,
  request: CutoverRequest,
  checklist: Checklist,
  task: Task = {},
): Promise<void> {
  return withAttempt(link, task, async (attempt) => {
    if (!attempt.view.subscription.journal.cutover) await attempt.check(checklist, request, task);
  });
}

export function previewCutover(link: LinkRequest, request: CutoverRequest, task: Task = {}): Promise<CutoverPlan> {
  return withAttempt(link, task, ({ sessions, view }) => planCutover(sessions, view, request));
}

async function perform(attempt: Attempt, operation: Operation, request: CutoverRequest): Promise<void> {
  const { sessions, view } = attempt;
  const { name, journal } = view.subscription;
  switch (operation.kind) {
    case 'probe':
      return probeSource(sessions.publisher, operation.source);
    case 'subscribe':
      return runWithSource(sessions.publisher, operation, 'COMMIT');
    case 'sequences': {
      // After the switch the subscriber's own values are the newer ones.
      const { left } = (await syncOnSessions(sessions, view, { ...finalSync(request), cycling: !journal.cutover }, {}))
        .plan;
      if (journal.cutover) return;
      if (left.length)
        throw new LensError('refused', `${listSome(left.map(({ sequence }) => sequence))} could not be moved.`);
      return;
    }
    case 'switch': {
      const watch = attempt.watch ?? (await attempt.startWatch());
      await barrier(sessions, view);
      const writes = await watch.writes();
      if (hasWrites(writes)) throw new LensError('refused', describeWrites(writes));
      const reverse = request.reverse ?? false;
      const cutover = { lsn: formatLsn(watch.position), drop: reverse || (request.drop ?? false), reverse };
      return void (await sessions.subscriber.batch([
        alterSubscription(name, 'DISABLE'),
        ...operation.publish,
        writeJournal(name, { ...journal, cutover }),
      ]));
    }
    case 'verify back': {
      const swapped = { publisher: sessions.subscriber, subscriber: sessions.publisher };
      const results = await verifyOnSessions(swapped, await readLink(swapped, reverseName(name)), { tables: [] }, {});
      const unequal = results
        .filter(({ state }) => state !== 'equal' && state !== 'changing')
        .map(({ table }) => table);
      if (!unequal.length) return;
      throw new LensError(
        'refused',
        `The cutover is done, but the old publisher differs in ${listSome(unequal)}; repair subscription ${reverseName(name)}.`,
      );
    }
    case 'late writes': {
      // An interrupted drop has passed this check already.
      if (!slotOf(view.subscription, view.publisher)) return;
      const writes = await (attempt.watch ?? (await attempt.startWatch())).writes();
      if (!hasWrites(writes) || view.publisher.subscriptions.some((each) => each.name === reverseName(name))) return;
      const { subscription } = await readLink(sessions, name);
      const record = subscription.journal.cutover;
      const undone = { ...subscription.journal, cutover: record && { ...record, drop: false, reverse: false } };
      await sessions.subscriber.batch([...(record?.reverse ? undoReverse(name) : []), writeJournal(name, undone)]);
      if (journal.cutover) {
        const tables = listSome(writes.tables.length ? writes.tables : writes.writers);
        throw new LensError(
          'refused',
          `The publisher has taken writes since the cutover (${tables}), which the subscriber lacks; resume the subscription to apply them, then cut over again.`,
        );
      }
      await runSteps(planResume({ ...subscription, journal: undone }), sessions, {});
      throw new LensError('refused', `${describeWrites(writes)} The subscription is running again.`);
    }
  }
}

export function runCutover(
  link: LinkRequest,
  request: CutoverRequest,
  checklist: Checklist,
  task: Task = {},
): Promise<CutoverPlan> {
  return withAttempt(link, task, async (attempt) => {
    const { sessions, view } = attempt;
    await claimSubscription(sessions.subscriber, view.subscription.name);
    const plan = await planCutover(sessions, view, request);
    if (request.previewed) refuseStale(request.previewed, plan);
    if (!view.subscription.journal.cutover) {
      await attempt.check(checklist, request, task);
      const open = checklist.items.filter(({ state }) => state !== 'ok');
      const reasons = open.map(({ id, detail }) => `Not yet "${CHECKS[id]}": ${detail}`);
      if (open.length) throw new LensError('refused', `Nothing was changed. ${reasons.join(' ')}`);
    }
    await runSteps(plan, sessions, task, (operation) => perform(attempt, operation, request));
    return plan;
  });
}
