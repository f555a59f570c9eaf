import { listSome } from '../../core/names';
import type { SyncRequest } from '../../engine/sequences/plan';
import {
  describeSync,
  FOLLOW_SECONDS,
  followSequences,
  previewSync,
  runSync,
  syncProblems,
} from '../../engine/sequences/sync';
import { choose } from '../feedback';
import type { Command } from '../services';
import { marginSetting } from '../settings';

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
    const tell = (outcome: string, problems: string[]): void =>
      feedback.tell([outcome, ...problems.slice(0, 3)].join(' '), { warn: problems.length > 0 });
    if (!plan.steps.length && !follow) return tell('No sequence can or needs to move.', syncProblems(previewed));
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
        tell(describeSync(result), syncProblems(result));
      },
    });
  };
}

export const sequenceCommands: Record<string, Command> = {
  syncSequences: sync('Sync Sequences', false),
  followSequences: sync('Follow Sequences', true),
};
