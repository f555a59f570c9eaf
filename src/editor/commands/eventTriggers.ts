import { capitalise } from '../../core/text';
import { type EventTrigger, previewEventTrigger } from '../../engine/workflows/eventTriggers';
import type { Command } from '../services';

function change(trigger: EventTrigger, action: 'install' | 'remove', name: string): Command {
  return async ({ targets, plans, feedback }, target) => {
    const verb = capitalise(action);
    const publisher = await targets.publisher(`${verb} ${name}`, target);
    const { plan, done } = await previewEventTrigger(trigger, action, publisher);
    if (!plan.steps.length) return feedback.tell(done);
    await plans.propose({ ...plans.ofSql(plan, { publisher }, verb, done), summary: plan.notes });
  };
}

export const eventTriggerCommands: Record<string, Command> = {
  installMarkers: change('markers', 'install', 'DDL Markers'),
  removeMarkers: change('markers', 'remove', 'DDL Markers'),
  installGuard: change('guard', 'install', 'Replica Identity Guard'),
  removeGuard: change('guard', 'remove', 'Replica Identity Guard'),
};
