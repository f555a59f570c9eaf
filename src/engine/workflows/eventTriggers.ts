import type { Task } from '../../core/task';
import type { Endpoint } from '../connection/endpoint';
import { closing, Session } from '../connection/session';
import { GUARD_INSTALLED, planInstallGuard, planRemoveGuard } from '../diagnose/guard';
import type { Plan } from '../plan/plan';
import { MARKERS_INSTALLED, planInstallMarkers, planRemoveMarkers } from '../stepping/markerTrigger';

const EVENT_TRIGGERS = {
  markers: {
    subject: 'DDL markers are',
    present: MARKERS_INSTALLED,
    install: planInstallMarkers,
    remove: planRemoveMarkers,
  },
  guard: {
    subject: 'The replica identity guard is',
    present: GUARD_INSTALLED,
    install: planInstallGuard,
    remove: planRemoveGuard,
  },
};

/** The event triggers that a user may opt into on the publisher. */
export type EventTrigger = keyof typeof EVENT_TRIGGERS;

export async function previewEventTrigger(
  trigger: EventTrigger,
  action: 'install' | 'remove',
  publisher: Endpoint,
  task: Task = {},
): Promise<{ plan: Plan; done: string }> {
  const { subject, present, install, remove } = EVENT_TRIGGERS[trigger];
  return closing(Session.open(publisher, task.signal), async (session) => {
    if (action === 'install') return { plan: install(session.version), done: `${subject} installed.` };
    const [found] = await session.read<{ installed: boolean }>(present);
    return found?.installed
      ? { plan: remove(), done: `${subject} removed.` }
      : { plan: { ...remove(), steps: [] }, done: `${subject} not installed.` };
  });
}
