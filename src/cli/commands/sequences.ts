import { type Drift, describeDrift, hasDrifted } from '../../engine/sequences/drift';
import type { SyncRequest } from '../../engine/sequences/plan';
import {
  describeSync,
  FOLLOW_SECONDS,
  followSequences,
  previewSync,
  reportDrifts,
  runSync,
  syncProblems,
} from '../../engine/sequences/sync';
import { nextOf } from '../../engine/sequences/values';
import { renderPlan } from '../../engine/plan/render';
import { type CliCommand, dryRun, linkOf, positiveInteger, ran } from '../command';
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
    const sync = !options.yes
      ? await previewSync(link, request, task)
      : follow
        ? await followSequences(link, request, follow === true ? FOLLOW_SECONDS : follow, task)
        : await runSync(link, request, task);
    const { drifts, plan } = sync;
    const json = { lsn: drifts.lsn, sequences: drifts.sequences.map(toJson), left: plan.left };
    if (!options.yes) {
      const notes = [...reportDrifts(drifts), ...plan.notes];
      const text = plan.steps.length ? { script: renderPlan({ ...plan, notes }) } : reportDrifts(drifts);
      return dryRun(plan, task, { text, json, problems: drifts.sequences.some(hasDrifted) });
    }
    const problems = syncProblems(sync);
    return ran(plan, [describeSync(sync), ...problems], {
      json: { ...json, moved: plan.moves },
      problems: problems.length > 0,
    });
  },
};
