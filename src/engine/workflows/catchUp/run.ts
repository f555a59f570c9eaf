import { hasCode, LensError, required } from '../../../core/error';
import { listSome } from '../../../core/names';
import type { LinkRequest } from '../../connection/endpoint';
import type { Damage } from '../../diagnose/findings';
import type { Run } from '../../plan/run';
import { type Executed, type Operation, serversOf } from '../../plan/runner';
import { awaitCopy } from '../../resync/awaitCopy';
import { Backlog } from '../../stepping/backlog';
import { pendingFrom, requireSteppable } from '../../stepping/position';
import { Stepper } from '../../stepping/stepper';
import { planPause, planResume } from '../../subscription/control';
import { writeJournal } from '../../subscription/record';
import { refuseSynchronousPause } from '../../subscription/standstill';
import { repairTable } from '../../verify/repair';
import { summariseVerification } from '../../verify/report';
import { chooseTables } from '../../verify/tablePair';
import { verifyOnSessions } from '../../verify/verify';
import { TableVerification, isSound } from '../../verify/verifyTable';
import { type CatchUpPlan, type CatchUpRequest, type CatchUpWork, planCatchUp } from './plan';

export interface CatchUpResult {
  /** Tables whose rows differ, or could not be shown equal, each with the reason. */
  needResync: ({ table: string } & Damage)[];
}

async function perform(stepper: Stepper, work: CatchUpWork, result: CatchUpResult, run: Run): Promise<void> {
  const { sessions, task } = run;
  if (work.kind === 'run to') return stepper.standAt(work.lsn, task);
  if (work.kind === 'resume') {
    await run.steps(planResume(await stepper.reread()), undefined, {});
    // No gate is held from here on, so a cancellation can simply stop what is running.
    sessions.subscriber.signal = task.signal;
    return;
  }
  const view = await stepper.reread();
  const doubt = (tables: string[]) => (error: unknown) => {
    if (!hasCode(error, 'refused', 'privilege', 'locked', 'timeout', 'server')) throw error;
    result.needResync.push(
      ...tables.map((table) => ({ table, reason: `it could not be checked: ${error.message}`, isUnchecked: true })),
    );
  };
  /** All at once, which is quick. If that fails, one at a time, to tell which table it is. */
  const verify = async (tables: string[], isFinal: boolean): Promise<TableVerification[]> => {
    const failed = doubt(isFinal && tables.length === 1 ? tables : []);
    const all = await verifyOnSessions(sessions, view, { tables }, task).catch(failed);
    if (all ?? tables.length === 1) return all ?? [];
    const results: TableVerification[] = [];
    for (const table of tables) results.push(...(await verify([table], isFinal)));
    return results;
  };
  switch (work.kind) {
    case 'record':
      await sessions.subscriber.query(
        writeJournal(view.subscription.name, { ...view.subscription.journal, catchUp: work.entry }),
      );
      return void (await stepper.reread());
    case 'await copy':
      return awaitCopy(sessions, view.subscription.name, chooseTables(view, work.tables), task);
    case 'fill':
      // The fence holds up the publisher's writers, so it is only used where it is needed. What fails here shows in the verification.
      for (const { table, state } of await verify(work.tables, false))
        if (state === 'different')
          await repairTable(sessions, view, { table, columns: work.columns }, task).catch(doubt([]));
      return;
    case 'verify':
      for (const each of await verify(work.tables, true))
        if (!isSound(each))
          result.needResync.push({
            table: each.table,
            reason: each.note ?? summariseVerification(each),
            ...(each.state !== 'different' && { isUnchecked: true }),
          });
  }
}

export function catchingUp(link: LinkRequest, request: CatchUpRequest): Operation<CatchUpPlan, CatchUpResult> {
  return {
    kind: 'catchUp',
    servers: serversOf(link),
    async plan(run) {
      const view = await run.link(link.subscription);
      requireSteppable(view, run.sessions.subscriber);
      refuseSynchronousPause(view);
      if (run.task.isPreview)
        return planCatchUp(run.sessions, view, new Backlog(view.subscription, pendingFrom(view)), request);
      // The plan's LSNs hold only while the subscriber stands still.
      const stepper = await Stepper.on(run, view);
      await run.steps(planPause(view), undefined, {});
      await stepper.findPosition();
      run.task.progress?.('Reading the backlog');
      return { ...(await planCatchUp(run.sessions, stepper.view, stepper.backlog, request)), stepper };
    },
    async run(plan, run) {
      if (plan.needsDrop) throw new LensError('refused', plan.needsDrop, { lacks: 'drop' });
      const result: CatchUpResult = { needResync: [] };
      const steps = plan.steps.filter(({ tag }) => tag !== 'pause');
      try {
        await run.steps({ ...plan, steps }, (work) => perform(required(plan.stepper, 'a stepper'), work, result, run));
      } catch (error) {
        // A constraint that fails on such a table is a symptom; the cause is what the user needs.
        if (error instanceof LensError && result.needResync.length)
          error.message = `${listSome(result.needResync.map(({ table }) => table))} needs a resync. ${error.message}`;
        if (error instanceof LensError && plan.meanwhile) error.message += ` ${plan.meanwhile}`;
        throw error;
      }
      return result;
    },
  };
}

export function describeCatchUp({ plan, result: { needResync } }: Executed<CatchUpPlan, CatchUpResult>): string {
  const tables = needResync.map(
    ({ table, reason, isUnchecked }) =>
      ` ${table} ${isUnchecked ? 'was not checked, and may need' : 'needs'} a resync (${reason}).`,
  );
  return `Subscription ${plan.subscription} has caught up and is running.${tables.join('')}`;
}
