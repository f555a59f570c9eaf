import { listSome } from '../../core/names';
import { describeEndpoint } from '../../engine/connection/endpoint';
import type { Prepared } from '../../engine/plan/runner';
import type { SyncRequest } from '../../engine/sequences/plan';
import {
  describeSync,
  FOLLOW_SECONDS,
  followSequences,
  type Sync,
  syncing,
  syncProblems,
} from '../../engine/sequences/sync';
import { choose } from '../feedback';
import type { Command } from '../services';
import { marginSetting } from '../settings';

function sync(title: string, follow: boolean): Command {
  return async ({ targets, plans, feedback }, target) => {
    const link = await targets.link(title, target);
    const request: SyncRequest = { margin: marginSetting() };
    const preview = (): Promise<Prepared<Sync>> => plans.prepare(syncing(link, request), 'Reading the sequences');
    let prepared = await preview();
    const cycling = prepared.plan.drifts.sequences.filter(({ state }) => state === 'cycling').map(({ name }) => name);
    if (cycling.length) {
      request.cycling = await choose(`${listSome(cycling)} wraps around. Copy it too?`, [
        { label: 'Leave it', value: false },
        { label: "Copy the publisher's value", description: 'even if that moves it back', value: true },
      ]);
      prepared = await preview();
    }
    const { plan } = prepared;
    const tell = (outcome: string, problems: string[]): void =>
      feedback.tell([outcome, ...problems.slice(0, 3)].join(' '), { warn: problems.length > 0 });
    if (!plan.steps.length && !follow) return tell('No sequence can or needs to move.', syncProblems(plan));
    const following = `Keep the sequences of ${link.subscription} following, every ${FOLLOW_SECONDS} s until cancelled`;
    const summary = [`This changes the subscriber, ${describeEndpoint(link.subscriber)}.`];
    await plans.propose({
      prepared,
      ...(follow && { title: following, verb: 'Follow', summary: plan.steps.length ? [] : summary }),
      async report({ plan: first }, task) {
        const last = follow ? await followSequences(link, request, FOLLOW_SECONDS, task) : first;
        tell(describeSync(last), syncProblems(last));
      },
    });
  };
}

export const sequenceCommands: Record<string, Command> = {
  syncSequences: sync('Sync Sequences', false),
  followSequences: sync('Follow Sequences', true),
};
