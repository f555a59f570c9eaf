import * as vscode from 'vscode';
import { formatLsn, isLsn, parseLsn } from '../../core/lsn';
import { prepare } from '../../engine/plan/runner';
import { describePending, listPending } from '../../engine/stepping/pending';
import { describeStop, type Goal, stepping, type StepPlan, foreseeStep } from '../../engine/stepping/step';
import type { Stop } from '../../engine/stepping/stepper';
import { DEBUG_TYPE } from '../debugger';
import { SCHEME } from '../documents';
import { answered, validateBy } from '../feedback';
import type { Proposal } from '../plans';
import type { Command, Services } from '../services';
import type { Chosen } from '../targets';
import { LISTED, pendingPath } from './pending';

async function advance(
  { plans, feedback, debug, documents, reports }: Services,
  link: Chosen,
  goal: Goal,
): Promise<void> {
  const attached = debug.attachedTo(link);
  if (attached)
    return void (await attached.session.customRequest(
      'lsn' in goal ? 'runTo' : 'next',
      'lsn' in goal ? { lsn: formatLsn(goal.lsn) } : { threadId: 1 },
    ));
  const prepared = await prepare(stepping(link, goal));
  const target = { connection: link.connection, subscription: link.subscription };
  const proposal: Proposal<StepPlan, Stop> = {
    prepared,
    verb: 'lsn' in goal ? 'Run' : undefined,
    async report({ result: stop }, task) {
      const actions = stop.reason === 'failed' ? { 'Why?': 'whyStuck' } : { Step: 'step', Resume: 'resume' };
      feedback.tell(describeStop(stop), {
        warn: stop.reason !== 'reached',
        actions: Object.fromEntries(Object.entries(actions).map(([label, command]) => [label, [command, target]])),
      });
      if (documents.isOpen(pendingPath(link)) && !task.signal?.aborted)
        await reports.put(pendingPath(link), describePending(await listPending(link, LISTED, task)), {
          ...link,
          moves: true,
        });
    },
  };
  // Whoever paused it for stepping has agreed to steps.
  const { enabled, journal } = prepared.plan.view.subscription;
  if ('count' in goal && journal.stepping && !enabled) return plans.run(proposal);
  const summary = await feedback.progress(`Reading what is pending for ${link.subscription}`, (task) =>
    foreseeStep(link, goal, task),
  );
  await plans.propose({ ...proposal, summary: [summary] });
}

/** The LSN that begins the cursor's line in a list of pending transactions. */
function lsnAtCursor(): string | undefined {
  const editor = vscode.window.activeTextEditor;
  const [word = ''] =
    editor?.document.uri.scheme === SCHEME ? editor.document.lineAt(editor.selection.active).text.split(' ') : [];
  return isLsn(word) ? word : undefined;
}

export const steppingCommands: Record<string, Command> = {
  async step(services, target) {
    await advance(services, await services.targets.link('Step', target), { count: 1 });
  },

  async runToLsn(services, target) {
    const link = await services.targets.link('Run to LSN', target);
    // A node's own LSN is where it stands, not where to go.
    const given = 'key' in target ? undefined : target.lsn;
    const prompt = 'Applies every transaction that ends at or before this LSN, then stays paused';
    const text =
      given ??
      (await answered(
        vscode.window.showInputBox({
          title: 'Run to LSN',
          prompt,
          value: lsnAtCursor(),
          placeHolder: '0/16B3748',
          ignoreFocusOut: true,
          validateInput: validateBy(parseLsn),
        }),
      ));
    await advance(services, link, { lsn: parseLsn(text) });
  },

  async debugCatchUp(_services, { connection, subscription }) {
    await vscode.debug.startDebugging(undefined, {
      type: DEBUG_TYPE,
      request: 'attach',
      name: 'Debug Catch-up',
      connection,
      subscription,
    });
  },

  async showTimeline({ targets, timelines }, target) {
    const { connection, view } = await targets.subscription('Show Timeline', target);
    timelines.show({ connection, subscription: view.subscription.name });
  },
};
