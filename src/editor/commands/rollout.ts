import { basename } from 'node:path';
import { LensError } from '../../core/error';
import { locationOf } from '../../engine/connection/endpoint';
import { readMigrationFiles } from '../../engine/migrations/files';
import { wrappedComment } from '../../engine/plan/render';
import { prepare, type Prepared } from '../../engine/plan/runner';
import { joinedTo } from '../../engine/topology/flow';
import {
  describeStageRun,
  renderRollout,
  rollingOut,
  type RolloutPlan,
  type RolloutRequest,
} from '../../engine/workflows/rollout/run';
import { choose, requireTrust } from '../feedback';
import type { Proposal } from '../plans';
import { askRenames } from '../questions';
import type { Command } from '../services';
import { askSqlFile } from './migrate';

const TITLE = 'Plan Schema Rollout';

export const rolloutCommands: Record<string, Command> = {
  async planRollout({ targets, profiles, monitor, plans, feedback }, target) {
    const { name = '' } = await targets.publisher(TITLE, target);
    await monitor.refresh();
    const members = joinedTo(monitor.fleet.graph, name);
    if (members.length < 2)
      throw new LensError('input', `No connection subscribes to ${name}; add its subscribers first.`);
    const others = profiles.all().filter((profile) => !members.includes(profile.name));
    if (target.wanted !== undefined && !others.some((profile) => profile.name === target.wanted))
      throw new LensError(
        'input',
        'A rollout needs a database that has the wanted schema, and takes no part in the replication; add it as a connection.',
      );
    // Even a lone candidate may be some unrelated database, whose schema would replace this one.
    const connection =
      target.wanted ??
      (target.file === undefined
        ? await choose<string | null>(`${TITLE}: the database that has the wanted schema`, [
            ...others.map(({ name: value }) => ({
              label: value,
              description: locationOf(targets.endpoint(value)),
              value,
            })),
            { label: 'A SQL file...', description: 'such as a dump of the schema', value: null },
          ])
        : null);
    if (connection === null) requireTrust('SQL files cannot be run');
    const path = connection === null ? (target.file ?? (await askSqlFile(`${TITLE}: the wanted schema`)).fsPath) : '';
    const wanted = connection ?? basename(path);
    const request: RolloutRequest = {
      wanted: connection === null ? await readMigrationFiles([path]) : targets.endpoint(connection),
      // The confirmation names all that a stage destroys.
      drop: true,
      members: members.map((member) => ({
        endpoint: targets.endpoint(member),
        ignored: profiles.get(member).ignoredDifferences,
      })),
    };
    const preview = (): Promise<Prepared<RolloutPlan>> =>
      plans.prepare(rollingOut(request), `Comparing every database with ${wanted}`);
    const show = async (prepared: Prepared<RolloutPlan>): Promise<void> => {
      const [stage] = prepared.plan.stages;
      if (!stage) return feedback.tell(`Every database has the schema of ${wanted}.`);
      const proposal: Proposal<RolloutPlan, void> = {
        prepared,
        title: `Run the next stage: ${stage.title}`,
        script: renderRollout(prepared.plan, wrappedComment),
        summary: stage.waitsFor === 'application' ? [`When it is safe: ${stage.when}`] : [],
        async report({ plan }, task) {
          feedback.tell(describeStageRun(plan));
          if (plan.stages.length > 1) await show(await prepare(prepared.operation, task));
        },
      };
      await plans.propose(proposal, `Rollout of ${wanted}`);
    };
    const first = await preview();
    request.renames = await askRenames(first.plan.possibleRenames);
    await show(request.renames.length ? await preview() : first);
  },
};
