import { renderPlan } from '../../engine/plan/render';
import { describeDrift, type Drift, hasDrifted } from '../../engine/sequences/drift';
import type { SyncRequest } from '../../engine/sequences/plan';
import {
  describeSync,
  FOLLOW_SECONDS,
  followSequences,
  reportDrifts,
  type Sync,
  syncing,
  syncProblems,
} from '../../engine/sequences/sync';
import { nextOf } from '../../engine/sequences/values';
import { change, ran } from '../change';
import { type CliCommand, linkOf, type Outcome, positiveInteger } from '../command';
import { marginOption } from '../options';

function toJson(drift: Drift): object {
  // As text, since a number in JSON loses digits beyond 2^53.
  const [publisherNext, subscriberNext] = [drift.source, drift.target].map(
    (side) => side?.value && String(nextOf(side.value, side)),
  );
  const { name: sequence, state, passedBy } = drift;
  const columnAhead = passedBy && { column: passedBy.column, value: String(passedBy.value) };
  return { sequence, state, publisherNext, subscriberNext, columnAhead, description: describeDrift(drift) };
}

const syncJson = ({ drifts, left }: Sync): object => ({
  lsn: drifts.lsn,
  sequences: drifts.sequences.map(toJson),
  left,
});

function shown(plan: Sync): Partial<Outcome> {
  const lines = reportDrifts(plan.drifts);
  const text = plan.steps.length ? { script: renderPlan({ ...plan, notes: [...lines, ...plan.notes] }) } : lines;
  return { text, json: { ...syncJson(plan) }, problems: plan.drifts.sequences.some(hasDrifted) };
}

function done({ plan }: { plan: Sync }): Partial<Outcome> {
  const problems = syncProblems(plan);
  return {
    text: [describeSync(plan), ...problems],
    json: { ...syncJson(plan), moved: plan.moves },
    problems: problems.length > 0,
  };
}

export const sequences: CliCommand<SyncRequest & { follow?: number | true }> = {
  name: 'sequences',
  summary: "show how far the subscriber's sequences are behind; with --yes, move them forward",
  changes: true,
  configure: (command) =>
    marginOption(command)
      .option('--all', 'also sequences that no table uses')
      .option('--cycling', 'also copy those that wrap around, whichever way that moves them')
      .option(
        '--follow [seconds]',
        `with --yes, do it again every ${FOLLOW_SECONDS} seconds or so many, until Ctrl-C`,
        positiveInteger,
      ),
  async run({ margin, all, cycling, follow, ...options }, task) {
    const [link, request] = [linkOf(options), { margin, all, cycling }];
    if (!options.yes || !follow) return change(syncing(link, request), options, task, { shown, done });
    const plan = await followSequences(link, request, follow === true ? FOLLOW_SECONDS : follow, task);
    return ran(plan, done({ plan }));
  },
};
