import { LensError } from '../../core/error';
import { parseLsn } from '../../core/lsn';
import { listSome } from '../../core/names';
import { applyWorker, type Subscription } from '../catalog/snapshot';
import type { LinkRequest } from '../connection/endpoint';
import { isServerError } from '../connection/failures';
import { closing, type Session } from '../connection/session';
import type { Hazard } from '../plan/plan';
import { type Operation, serversOf } from '../plan/runner';
import { type DropPlan, planDrop, runDrop } from '../subscription/drop';
import { hasHeard } from '../topology/evidence';
import { type LinkView, slotProblem } from '../topology/link';
import { PairError } from '../topology/pairing';
import { WriteWatch } from './cutover/writes';

/** After a cutover, the slot alone still holds the writes that came late. */
async function lateWrites(publisher: Session, view: LinkView): Promise<Hazard[]> {
  const { name, journal } = view.subscription;
  if (!journal.cutover || slotProblem(view)) return [];
  const from = parseLsn(journal.cutover.lsn);
  const { tables } = await closing(publisher.another(), async (session) =>
    (await WriteWatch.start(session, view, from)).writes(),
  );
  const message = `The old publisher has taken writes to ${listSome(tables)} since the cutover, and they are lost with the slot; enable ${name} instead to apply them.`;
  return tables.length ? [{ kind: 'data-loss', message }] : [];
}

/** A server that turns us away is there, and so is one that the worker hears from. */
export function mayBeGone(error: LensError | undefined, subscription?: Subscription): boolean {
  const hasAnswered = error && (error.code !== 'connect' || (isServerError(error.cause) && error.sqlstate !== '3D000'));
  return !hasAnswered && !(subscription && hasHeard(applyWorker(subscription)));
}

/** Drops a subscription with its slot. Without a publisher, it keeps the slot. */
export function dropping(link: Partial<LinkRequest>): Operation<DropPlan> {
  return {
    kind: 'drop',
    servers: serversOf(link),
    async plan(run) {
      const { publisher, ...view } = await run.subscription(link.subscription).catch((error: Error) => {
        if (!(error instanceof PairError) || error.contradiction.kind !== 'taken') throw error;
        throw new LensError('refused', `${error.message} A clone's subscription can be dropped, keeping the slot.`, {
          lacks: 'keep slot',
        });
      });
      const plan = planDrop({ ...view, publisher });
      if (publisher)
        plan.steps.at(-1)?.hazards.unshift(...(await lateWrites(run.sessions.publisher, { ...view, publisher })));
      return plan;
    },
    run: runDrop,
  };
}
