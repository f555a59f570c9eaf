import { formatLsn } from '../../core/lsn';
import { describeCatchUp, previewCatchUp, runCatchUp } from '../../engine/workflows/catchUp/run';
import { listMarkers, planReplay, runReplay } from '../../engine/workflows/replay';
import { chooseMany } from '../feedback';
import { askDrop, askRenames } from '../questions';
import type { Command } from '../services';
import { targetOf } from '../targets';

export const catchUpCommands: Record<string, Command> = {
  async catchUp({ targets, plans, feedback, profiles, monitor }, target) {
    const link = await targets.link('Catch Up with DDL', target);
    const ignored = profiles.get(link.connection).ignoredDifferences;
    const preview = (more: { drop?: boolean; renames?: string[] }): ReturnType<typeof previewCatchUp> =>
      Promise.resolve(
        feedback.progress(`Reading the backlog of ${link.subscription}`, (task) =>
          previewCatchUp(link, { ignored, ...more }, task),
        ),
      );
    let plan = await preview({});
    const renames = await askRenames(plan.possibleRenames);
    if (renames.length) plan = await preview({ renames });
    const drop = plan.destructible.length > 0 && (await askDrop(plan.destructible));
    if (drop) plan = await preview({ renames, drop });
    if (!plan.hasWork)
      return feedback.tell(`${link.subscription} is running, and has no schema change to carry across.`);
    await plans.review({
      plan,
      pair: link,
      verb: 'Catch Up',
      changesSchema: true,
      async run(task) {
        const result = await runCatchUp(link, { ignored, renames, drop }, plan, task);
        const [first] = result.needResync;
        monitor.fleet.noteRows(link, result.needResync);
        feedback.tell(
          describeCatchUp(result),
          first && {
            warn: true,
            actions: {
              Resync: ['resyncTable', targetOf(link, result.needResync.length > 1 ? undefined : first.table)],
            },
          },
        );
      },
    });
  },

  async replayMarkers({ targets, plans, feedback }, target) {
    const link = await targets.link('Replay DDL Markers', target);
    const found = await feedback.progress(`Reading the backlog of ${link.subscription}`, (task) =>
      listMarkers(link, task),
    );
    if (!found.installed && !found.markers.length)
      return feedback.tell('DDL markers are not installed on the publisher.', {
        actions: { Install: ['installMarkers', targetOf(link)] },
      });
    if (!found.markers.length) return feedback.tell('The backlog holds no DDL marker.');
    const choices = found.markers.map(({ lsn, tag, statement }) => ({
      label: statement.replayable ? statement.sql : tag,
      description: statement.replayable ? formatLsn(lsn) : `cannot be replayed: ${statement.why}`,
      // What destroys data must be asked for.
      picked: statement.replayable && !statement.drops,
      value: lsn,
    }));
    const plan = planReplay(found, await chooseMany('Replay which DDL?', choices));
    const done = (): void =>
      feedback.tell('Replayed. The subscription is paused after the last marker.', {
        actions: { 'Catch Up': ['catchUp', targetOf(link)], Resume: ['resume', targetOf(link)] },
      });
    await plans.review({
      plan,
      pair: link,
      verb: 'Replay',
      changesSchema: true,
      run: (task) => runReplay(link, plan, task).then(done),
    });
  },
};
