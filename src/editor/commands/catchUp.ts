import { formatLsn } from '../../core/lsn';
import type { Prepared } from '../../engine/plan/runner';
import type { CatchUpPlan } from '../../engine/workflows/catchUp/plan';
import { catchingUp, type CatchUpResult, describeCatchUp } from '../../engine/workflows/catchUp/run';
import { listMarkers, replaying } from '../../engine/workflows/replay';
import { chooseMany } from '../feedback';
import { askDrop, askRenames } from '../questions';
import type { Command } from '../services';
import { targetOf } from '../targets';

export const catchUpCommands: Record<string, Command> = {
  async catchUp({ targets, plans, feedback, profiles, monitor }, target) {
    const link = await targets.link('Catch Up with DDL', target);
    const ignored = profiles.get(link.connection).ignoredDifferences;
    const preview = (more: { drop?: boolean; renames?: string[] }): Promise<Prepared<CatchUpPlan, CatchUpResult>> =>
      plans.prepare(catchingUp(link, { ignored, ...more }), `Reading the backlog of ${link.subscription}`);
    let prepared = await preview({});
    const renames = await askRenames(prepared.plan.possibleRenames);
    if (renames.length) prepared = await preview({ renames });
    const { destructible } = prepared.plan;
    if (destructible.length && (await askDrop(destructible))) prepared = await preview({ renames, drop: true });
    if (!prepared.plan.hasWork)
      return feedback.tell(`${link.subscription} is running, and has no schema change to carry across.`);
    await plans.propose({
      prepared,
      report({ plan, result }) {
        const [first] = result.needResync;
        monitor.fleet.noteRows(link, result.needResync);
        feedback.tell(
          describeCatchUp({ plan, result }),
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
    const choices = found.markers.map(({ lsn, tag, statement, destroys }) => ({
      label: statement.replayable ? statement.sql : tag,
      description: statement.replayable ? formatLsn(lsn) : `cannot be replayed: ${statement.why}`,
      // What destroys data must be asked for.
      picked: statement.replayable && !destroys,
      value: lsn,
    }));
    const chosen = await chooseMany('Replay which DDL?', choices);
    const prepared = await plans.prepare(replaying(link, { chosen, drop: true }));
    const report = (): void =>
      feedback.tell('Replayed. The subscription is paused after the last marker.', {
        actions: { 'Catch Up': ['catchUp', targetOf(link)], Resume: ['resume', targetOf(link)] },
      });
    await plans.propose({ prepared, report });
  },
};
