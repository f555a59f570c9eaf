import type { Task } from '../../core/task';
import type { Endpoint } from '../connection/endpoint';
import { planInstallGuard, planRemoveGuard } from '../diagnose/guard';
import type { Plan } from '../plan/plan';
import { planInstallMarkers, planRemoveMarkers } from '../stepping/markerTrigger';
import { readServer } from '../topology/readOnce';

const EVENT_TRIGGERS = {
  markers: { subject: 'DDL markers are', install: planInstallMarkers, remove: planRemoveMarkers },
  guard: { subject: 'The replica identity guard is', install: planInstallGuard, remove: planRemoveGuard },
};

/** The event triggers that a user may opt into on the publisher. */
export type EventTrigger = keyof typeof EVENT_TRIGGERS;

export async function previewEventTrigger(
  trigger: EventTrigger,
  action: 'install' | 'remove',
  publisher: Endpoint,
  task: Task = {},
): Promise<{ plan: Plan; done: string }> {
  const { subject, install, remove } = EVENT_TRIGGERS[trigger];
  return action === 'install'
    ? { plan: install((await readServer(publisher, task)).server.version), done: `${subject} installed.` }
    : { plan: remove(), done: `${subject} removed.` };
}
