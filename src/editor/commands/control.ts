import * as vscode from 'vscode';
import type { Plan } from '../../engine/plan/plan';
import { planDisable, planPause, planRefresh, planResume } from '../../engine/subscription/control';
import type { SubscriptionView } from '../../engine/topology/link';
import { readLinkView, readSubscription } from '../../engine/topology/readOnce';
import type { Command } from '../services';
function control(
  verb: string,
  done: string,
  only: 'enabled' | 'stopped',
  makePlan: (view: SubscriptionView) => Plan,
  whileDebugging?: string,
): Command {
  return async ({ targets, plans, debug }, target) => {
    const watched = await targets.subscription(verb, target, debug.isAttached ? undefined : only);
    const {
      connection,
      view: {
        subscription: { name },
      },
    } = watched;
    // The debugger holds the subscription, so the same wish goes through it.
    if (whileDebugging && debug.attachedTo({ connection, subscription: name }))
      return vscode.commands.executeCommand(whileDebugging);
    const subscriber = targets.endpoint(connection);
    const view = await readSubscription(subscriber, name);
    await plans.propose(plans.ofSql(makePlan(view), { subscriber }, verb, `${done} ${name}.`));
  };
}

const DETACH = 'workbench.action.debug.disconnect';

export const controlCommands: Record<string, Command> = {
  enable: control(
    'Enable',
    'Enabled',
    'stopped',
    ({ subscription }) => ({ ...planResume(subscription), title: `Enable subscription ${subscription.name}` }),
    DETACH,
  ),
  disable: control('Disable', 'Disabled', 'enabled', ({ subscription }) => planDisable(subscription)),
  pause: control(
    'Pause',
    'Paused',
    'enabled',
    ({ subscription }) => planPause(subscription),
    'workbench.action.debug.pause',
  ),
  resume: control('Resume', 'Resumed', 'stopped', ({ subscription }) => planResume(subscription), DETACH),
  /** It must know what it will copy, to refuse tables that already hold rows. */
  async refreshPublication({ targets, plans }, target) {
    const link = await targets.link('Refresh', target);
    await plans.propose(
      plans.ofSql(planRefresh(await readLinkView(link)), link, 'Refresh', `Refreshed ${link.subscription}.`),
    );
  },
};
