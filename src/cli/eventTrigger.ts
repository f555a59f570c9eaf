import type { Task } from '../core/task';
import { runPlan } from '../engine/plan/run';
import { type EventTrigger, previewEventTrigger } from '../engine/workflows/eventTriggers';
import { type CommonOptions, dryRun, type Outcome, ran, requireSide } from './command';

export async function changeEventTrigger(
  trigger: EventTrigger,
  options: CommonOptions & { remove?: boolean },
  task: Task,
): Promise<Outcome> {
  const publisher = requireSide(options, 'publisher');
  const { plan, done } = await previewEventTrigger(trigger, options.remove ? 'remove' : 'install', publisher, task);
  if (!options.yes) return dryRun(plan, task);
  await runPlan(plan, { publisher }, task);
  return ran(plan, [done]);
}
