import { setTimeout as sleep } from 'node:timers/promises';
import { LensError } from '../../../core/error';
import { formatLsn, optionalLsn } from '../../../core/lsn';
import { listSome } from '../../../core/names';
import type { Task } from '../../../core/task';
import { slotOf } from '../../catalog/snapshot';
import type { Conninfo } from '../../connection/conninfo';
import type { LinkRequest } from '../../connection/endpoint';
import type { Session } from '../../connection/session';
import { type Sessions, withSessions } from '../../connection/sessions';
import { makePlan, type Plan, type Step, subscriberStep } from '../../plan/plan';
import type { Run } from '../../plan/run';
import { type Operation, serversOf } from '../../plan/runner';
import { syncWithin } from '../../sequences/sync';
import { barrier } from '../../subscription/barrier';
import { alterSubscription, planResume, workersStopped } from '../../subscription/control';
import { dropStoppedSteps } from '../../subscription/drop';
import { writeJournal } from '../../subscription/record';
import { standstillHazards } from '../../subscription/standstill';
import { probeSource, runWithSource } from '../../subscription/subscribe';
import { type LinkView, readLink, requireSlot } from '../../topology/link';
import { examineLink } from '../../topology/observe';
import { verifyOnSessions } from '../../verify/verify';
import { type Checklist, type ChecklistRequest, CHECKS, describeWrites, finalSync } from './checklist';
import { NO_REVERSE, planReverse, reverseName, type ReverseWork, undoReverse } from './reverse';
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
}

type CutoverWork =
  ReverseWork | { kind: 'sequences' | 'late writes' | 'verify back' } | { kind: 'switch'; publish: string[] };

export interface CutoverPlan extends Plan<CutoverWork> {
  view: LinkView;
  done: string;
}

const step = subscriberStep<CutoverWork>;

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
  const switching: Step<CutoverWork>[] = [
    step('Switch, if there has still been no write', [], {
      work: { kind: 'switch', publish: back.publish },
      shows: [alterSubscription(name, 'DISABLE'), ...back.publish],
      hazards: standstillHazards(view).filter(({ kind }) => kind === 'unavailable'),
      undo: 'Once the switch is made, the application may be writing to the subscriber; run the cutover again to finish it.',
    }),
  ];
  const steps = [
    ...back.checks,
    step("Move the sequences past the publisher's, and past every row", [], { work: { kind: 'sequences' } }),
    ...(switched ? [] : switching),
    step('Check that no write came after the switch', [], {
      precondition: workersStopped(view.subscription),
      work: { kind: 'late writes' },
    }),
    ...back.steps,
    ...(drop ? dropStoppedSteps(view) : []),
    // The application may have come while the cutover stood interrupted, and before there was a slot.
    ...(switched && reverse ? [step('Verify the way back', [], { work: { kind: 'verify back' } })] : []),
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
    ...makePlan(`Cut over from the publisher of ${name}`, steps, { notes }),
    view,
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
    await this.close();
    this.session = await this.sessions.publisher.another();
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

/** Fills in the checklist, unless the switch has been made already. It changes nothing. */
export function checkCutover(
  link: LinkRequest,
  request: CutoverRequest,
  checklist: Checklist,
  task: Task = {},
): Promise<void> {
  return withSessions(link, { ...task, direct: true }, async (sessions) => {
    const attempt = new Attempt(sessions, await examineLink(sessions, link.subscription));
    if (!attempt.view.subscription.journal.cutover)
      await attempt.check(checklist, request, task).finally(() => attempt.close());
  });
}

async function perform(run: Run, attempt: Attempt, work: CutoverWork, request: CutoverRequest): Promise<void> {
  const { sessions, view } = attempt;
  const { name, journal } = view.subscription;
  switch (work.kind) {
    case 'probe':
      return probeSource(sessions.publisher, work.source);
    case 'subscribe':
      return runWithSource(sessions.publisher, work, 'COMMIT');
    case 'sequences': {
      // After the switch the subscriber's own values are the newer ones.
      const { left } = await syncWithin(run, view, { ...finalSync(request), cycling: !journal.cutover });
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
        ...work.publish,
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
      await run.steps(planResume({ ...view, subscription: { ...subscription, journal: undone } }), undefined, {});
      throw new LensError('refused', `${describeWrites(writes)} The subscription is running again.`);
    }
  }
}

export function cuttingOver(link: LinkRequest, request: CutoverRequest, checklist: Checklist): Operation<CutoverPlan> {
  return {
    kind: 'cutover',
    servers: serversOf(link),
    plan: async (run) => planCutover(run.sessions, await run.link(link.subscription), request),
    async run(plan, run) {
      const attempt = new Attempt(run.sessions, plan.view);
      run.defer(() => attempt.close());
      if (!plan.view.subscription.journal.cutover) {
        await attempt.check(checklist, request, run.task);
        const open = checklist.items.filter(({ state }) => state !== 'ok');
        const reasons = open.map(({ id, detail }) => `Not yet "${CHECKS[id]}": ${detail}`);
        if (open.length) throw new LensError('refused', `Nothing was changed. ${reasons.join(' ')}`);
      }
      await run.steps(plan, (work) => perform(run, attempt, work, request));
    },
  };
}
