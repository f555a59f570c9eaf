import * as vscode from 'vscode';
import { OPERATIONS } from '../../engine/plan/operations';
import { type Control, controlling } from '../../engine/subscription/control';
import type { Command } from '../services';

function control(
  kind: Control,
  only: 'enabled' | 'stopped',
  whileDebugging?: (session: vscode.DebugSession) => Thenable<unknown>,
): Command {
  return async ({ targets, plans, debug }, target) => {
    const watched = await targets.subscription(OPERATIONS[kind].verb, target, debug.isAttached ? undefined : only);
    const { connection, view, publisher } = watched;
    const subscription = view.subscription.name;
    // The debugger holds the subscription, so the same wish goes through it.
    const attached = debug.attachedTo({ connection, subscription });
    if (whileDebugging && attached) return whileDebugging(attached.session);
    const link = {
      subscriber: targets.endpoint(connection),
      publisher: view.publisher && publisher?.endpoint,
      subscription,
    };
    await plans.offer(controlling(kind, link));
  };
}

const DETACH = (session: vscode.DebugSession): Thenable<void> => vscode.debug.stopDebugging(session);

export const controlCommands: Record<string, Command> = {
  enable: control('enable', 'stopped', DETACH),
  disable: control('disable', 'enabled'),
  pause: control('pause', 'enabled', (session) => session.customRequest('pause', { threadId: 1 })),
  resume: control('resume', 'stopped', DETACH),
  async refreshPublication({ targets, plans }, target) {
    await plans.offer(controlling('refresh', await targets.link('Refresh', target)));
  },
};
