import { LensError } from '../../core/error';
import { locationOf } from '../../engine/connection/endpoint';
import { wrappedComment } from '../../engine/plan/render';
import { joinedTo } from '../../engine/topology/flow';
import {
  describeStageRun,
  planOfStage,
  previewRollout,
  renderRollout,
  type RolloutPlan,
  type RolloutRequest,
  runNextStage,
} from '../../engine/workflows/rollout/run';
import { choose } from '../feedback';
import { askRenames } from '../questions';
import type { Command } from '../services';
const TITLE = 'Plan Schema Rollout';

export const rolloutCommands: Record<string, Command> = {
  async planRollout({ targets, profiles, monitor, plans, feedback }, target) {
    const { name = '' } = await targets.publisher(TITLE, target);
    await monitor.refresh();
    const members = joinedTo(monitor.fleet.graph, name);
    if (members.length < 2)
      throw new LensError('input', `No connection subscribes to ${name}; add its subscribers first.`);
    const others = profiles.all().filter((profile) => !members.includes(profile.name));
    if (!others.some((profile) => (target.wanted ?? profile.name) === profile.name))
      throw new LensError(
        'input',
        'A rollout needs a database that has the wanted schema, and takes no part in the replication; add it as a connection.',
      );
    // Even a lone candidate may be some unrelated database, whose schema would replace this one.
    const wanted =
      target.wanted ??
      (await choose(
        `${TITLE}: the database that has the wanted schema`,
        others.map(({ name: value }) => ({ label: value, description: locationOf(targets.endpoint(value)), value })),
      ));
    const request: RolloutRequest = {
      wanted: targets.endpoint(wanted),
      members: members.map((member) => ({
        endpoint: targets.endpoint(member),
        ignored: profiles.get(member).ignoredDifferences,
      })),
    };
    const preview = (): Thenable<RolloutPlan> =>
      feedback.progress(`Comparing every database with ${wanted}`, (task) => previewRollout(request, task));
    const show = async (previewed: RolloutPlan): Promise<void> => {
      const [stage] = previewed.stages;
      if (!stage) return feedback.tell(`Every database has the schema of ${wanted}.`);
      const proposal = {
        plan: { ...planOfStage(stage), title: `Run the next stage: ${stage.title}` },
        pair: { publisher: targets.endpoint(name) },
        changes: stage.parts.map(({ endpoint }) => endpoint),
        script: renderRollout(previewed, wrappedComment),
        changesSchema: true,
        summary: stage.waitsFor === 'application' ? [`When it is safe: ${stage.when}`] : [],
        verb: 'Run Stage',
        async run(task: Parameters<typeof runNextStage>[2]) {
          // The confirmation has named all that the stage destroys.
          const done = await runNextStage(request, { previewed, drop: true }, task);
          feedback.tell(describeStageRun(done));
          if (done.stages.length > 1) await show(await previewRollout(request, task));
        },
      };
      await plans.review(proposal, `Rollout of ${wanted}`);
    };
    const first = await preview();
    request.renames = await askRenames(first.possibleRenames);
    await show(request.renames.length ? await preview() : first);
  },
};
