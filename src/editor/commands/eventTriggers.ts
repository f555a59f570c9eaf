import { OPERATIONS } from '../../engine/plan/operations';
import { changingEventTrigger, type EventTrigger } from '../../engine/workflows/eventTriggers';
import type { Command } from '../services';

function change(trigger: EventTrigger, action: 'install' | 'remove', name: string): Command {
  return async ({ targets, plans, feedback }, target) => {
    const publisher = await targets.publisher(`${OPERATIONS[action].verb} ${name}`, target);
    const prepared = await plans.prepare(changingEventTrigger(trigger, action, publisher));
    const { steps, notes, done = '' } = prepared.plan;
    await (steps.length ? plans.propose({ prepared, summary: notes }) : feedback.tell(done));
  };
}

export const eventTriggerCommands: Record<string, Command> = {
  installMarkers: change('markers', 'install', 'DDL Markers'),
  removeMarkers: change('markers', 'remove', 'DDL Markers'),
  installGuard: change('guard', 'install', 'Replica Identity Guard'),
  removeGuard: change('guard', 'remove', 'Replica Identity Guard'),
};
