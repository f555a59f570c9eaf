import * as vscode from 'vscode';
import { listSome } from '../../core/names';
import type { SyncRequest } from '../../engine/sequences/plan';
import { describeSync, followSequences, previewSync, runSync } from '../../engine/sequences/sync';
import { choose } from '../feedback';
import type { Command } from '../services';

const FOLLOW_SECONDS = 5;

export function marginSetting(): bigint {
  return BigInt(
    Math.max(0, Math.trunc(vscode.workspace.getConfiguration('replicaLens').get('sequenceMargin', 0)) || 0),
  );
}

function sync(title: string, follow: boolean): Command {
  return async ({ targets, plans, feedback }, target) => {
    const link = await targets.link(title, target);
    const request: SyncRequest = { margin: marginSetting() };
    const preview = (): Thenable<Awaited<ReturnType<typeof previewSync>>> =>
      feedback.progress('Reading the sequences', (task) => previewSync(link, request, task));
    let previewed = await preview();
    const cycling = previewed.drifts.sequences.filter(({ state }) => state === 'cycling').map(({ name }) => name);
    if (cycling.length) {
      request.cycling = await choose(`${listSome(cycling)} wraps around. Copy it too?`, [
        { label: 'Leave it', value: false },
        { label: "Copy the publisher's value", description: 'even if that moves it back', value: true },
      ]);
      previewed = await preview();
    }
    const { plan } = previewed;
    if (!plan.steps.length && !follow)
      return feedback.tell(['No sequence can or needs to move.', ...plan.notes.slice(1, 4)].join(' '), {
        warn: plan.left.length > 0,
      });
    const following = `Keep the sequences of ${link.subscription} following, every ${FOLLOW_SECONDS} s until cancelled`;
    await plans.propose({
      plan: follow ? { ...plan, title: following } : plan,
      pair: link,
      changes: [link.subscriber],
      verb: follow ? 'Follow' : 'Sync',
      async run(task) {
        const result = await (follow
          ? followSequences(link, request, FOLLOW_SECONDS, task)
          : runSync(link, request, task));
        feedback.tell([describeSync(result), ...result.plan.notes.slice(1, 4)].join(' '), {
          warn: result.plan.left.length > 0,
        });
      },
    });
  };
}

export const sequenceCommands: Record<string, Command> = {
  syncSequences: sync('Sync Sequences', false),
  followSequences: sync('Follow Sequences', true),
};
