import * as vscode from 'vscode';
import { OPERATIONS } from '../../engine/plan/operations';
import { type Control, controlling } from '../../engine/subscription/control';
import type { Command } from '../services';

function control(kind: Control, only: 'enabled' | 'stopped', whileDebugging?: string): Command {
  return async ({ targets, plans, debug }, target) => {
    const watched = await targets.subscription(OPERATIONS[kind].verb, target, debug.isAttached ? undefined : only);
    const { connection, view, publisher } = watched;
    const subscription = view.subscription.name;
    // The debugger holds the subscription, so the same wish goes through it.
    if (whileDebugging && debug.attachedTo({ connection, subscription }))
      return vscode.commands.executeCommand(whileDebugging);
    const link = {
      subscriber: targets.endpoint(connection),
      publisher: view.publisher && publisher?.endpoint,
      subscription,
    };
    await plans.offer(controlling(kind, link));
  };
}

const DETACH = 'workbench.action.debug.disconnect';

export const controlCommands: Record<string, Command> = {
  enable: control('enable', 'stopped', DETACH),
  disable: control('disable', 'enabled'),
  pause: control('pause', 'enabled', 'workbench.action.debug.pause'),
  resume: control('resume', 'stopped', DETACH),
  async refreshPublication({ targets, plans }, target) {
    await plans.offer(controlling('refresh', await targets.link('Refresh', target)));
  },
};
