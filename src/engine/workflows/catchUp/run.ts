import { hasCode, LensError } from '../../../core/error';
import { listSome } from '../../../core/names';
import type { Task } from '../../../core/task';
import type { LinkRequest } from '../../connection/endpoint';
import { withSessions } from '../../connection/sessions';
import type { AnyPlan } from '../../plan/plan';
import { refuseStale, runSteps } from '../../plan/run';
import { awaitCopy } from '../../resync/awaitCopy';
import { Backlog } from '../../stepping/backlog';
import { pendingFrom, requireSteppable } from '../../stepping/position';
import { type Stepper, withStepper } from '../../stepping/stepper';
import { planPause } from '../../subscription/control';
import { writeJournal } from '../../subscription/record';
import { examineLink } from '../../topology/observe';
import { repairTable } from '../../verify/repair';
import { chooseTables } from '../../verify/tablePair';
import { summariseVerification, verifyOnSessions } from '../../verify/verify';
import { type CatchUpOperation, type CatchUpPlan, type CatchUpRequest, planCatchUp } from './plan';
export function previewCatchUp(
  link: LinkRequest,
  request: CatchUpRequest,
  { signal }: Task = {},
): Promise<CatchUpPlan> {
  return withSessions(link, { signal, direct: true }, async (sessions) => {
    const view = await examineLink(sessions, link.subscription);
    requireSteppable(view, sessions.subscriber);
    return planCatchUp(sessions, view, new Backlog(view.subscription, pendingFrom(view)), request);
  });
}

export interface CatchUpResult {
  plan: CatchUpPlan;
  /** Tables whose rows differ, or could not be shown equal, each with the reason. */
  needResync: { table: string; reason: string }[];
}

async function perform(
  stepper: Stepper,
  operation: CatchUpOperation,
  result: CatchUpResult,
  task: Task,
): Promise<void> {
  const { sessions } = stepper;
  if (operation.kind === 'run to') return stepper.standAt(operation.lsn, task);
  if (operation.kind === 'resume') {
    await stepper.resume();
    // No gate is held from here on, so a cancellation can simply stop what is running.
    sessions.subscriber.signal = task.signal;
    return;
  }
  const view = await stepper.reread();
  const doubt = (tables: string[]) => (error: unknown) => {
    if (!hasCode(error, 'refused', 'privilege', 'locked', 'timeout', 'server')) throw error;
    result.needResync.push(...tables.map((table) => ({ table, reason: `it could not be checked: ${error.message}` })));
  };
  switch (operation.kind) {
    case 'record':
      await sessions.subscriber.query(
        writeJournal(view.subscription.name, { ...view.subscription.journal, catchUp: operation.entry }),
      );
      return void (await stepper.reread());
    case 'await copy':
      return awaitCopy(sessions, view.subscription.name, chooseTables(view, operation.tables), task);
    case 'fill': {
      const [verified] = await verifyOnSessions(sessions, view, { tables: [operation.table] }, task).catch(() => []);
      // The fence holds up the publisher's writers, so it is only used where it is needed. What fails here shows in the verification.
      if (verified?.state === 'different') await repairTable(sessions, view, operation, task).catch(doubt([]));
      return;
    }
    case 'verify':
      for (const name of operation.tables) {
        const [table] = (await verifyOnSessions(sessions, view, { tables: [name] }, task).catch(doubt([name]))) ?? [];
        if (table && table.state !== 'equal' && table.state !== 'changing')
          result.needResync.push({ table: name, reason: table.note ?? summariseVerification(table) });
      }
  }
}

/** The DDL of a plan. Its LSNs move on while the subscription runs, so a preview is held to this. */
const ddlOf = (plan: AnyPlan): AnyPlan => ({
  ...plan,
  steps: plan.steps.filter(
    ({ statements }) => statements.length && !statements.some((sql) => sql.endsWith(' DISABLE')),
  ),
});

export function runCatchUp(
  link: LinkRequest,
  request: CatchUpRequest,
  previewed: CatchUpPlan | undefined,
  task: Task = {},
): Promise<CatchUpResult> {
  return withStepper(link, task, async (stepper) => {
    const wasRunning = stepper.subscription.enabled;
    await stepper.pause(task);
    let plan: CatchUpPlan;
    try {
      task.progress?.('Reading the backlog');
      plan = await planCatchUp(stepper.sessions, stepper.view, stepper.backlog, request);
      if (previewed) refuseStale(ddlOf(previewed), ddlOf(plan));
    } catch (error) {
      stepper.sessions.publisher.signal = undefined;
      if (wasRunning) await stepper.resume().catch(() => undefined);
      throw error;
    }
    const result: CatchUpResult = { plan, needResync: [] };
    const steps = plan.steps.slice(planPause(stepper.subscription).steps.length);
    try {
      await runSteps({ ...plan, steps }, stepper.sessions, task, (operation) =>
        perform(stepper, operation, result, task),
      );
    } catch (error) {
      // A constraint that fails on such a table is a symptom; the cause is what the user needs.
      if (!(error instanceof LensError) || !result.needResync.length) throw error;
      throw new LensError(
        error.code,
        `${listSome(result.needResync.map(({ table }) => table))} needs a resync. ${error.message}`,
        error,
      );
    }
    return result;
  });
}

export function describeCatchUp({ plan, needResync }: CatchUpResult): string {
  const tables = needResync.map(({ table, reason }) => ` ${table} needs a resync (${reason}).`);
  return `Subscription ${plan.subscription} has caught up and is running.${tables.join('')}`;
}
