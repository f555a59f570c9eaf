import { parseLsn } from '../../../core/lsn';
import { listSome } from '../../../core/names';
import type { Task } from '../../../core/task';
import type { LinkRequest } from '../../connection/endpoint';
import { closing, Session } from '../../connection/session';
import type { Plan } from '../../plan/plan';
import { planDrop } from '../../subscription/drop';
import { slotProblem } from '../../topology/link';
import { readLinkView } from '../../topology/readOnce';
import { WriteWatch } from './writes';
/** Drops a subscription. After a cutover it looks for writes that came late, which the slot alone still holds. */
export async function previewDrop(link: LinkRequest, task: Task = {}): Promise<Plan> {
  const view = await readLinkView(link, task);
  const plan = planDrop(view);
  const { name, journal } = view.subscription;
  if (!journal.cutover || slotProblem(view)) return plan;
  const from = parseLsn(journal.cutover.lsn);
  const { tables } = await closing(Session.openDirect(link.publisher, task.signal), async (session) =>
    (await WriteWatch.start(session, view, from)).writes(),
  );
  const message = `The old publisher has taken writes to ${listSome(tables)} since the cutover, and they are lost with the slot; enable ${name} instead to apply them.`;
  if (tables.length) plan.steps.at(-1)?.hazards.unshift({ kind: 'data-loss', message });
  return plan;
}
