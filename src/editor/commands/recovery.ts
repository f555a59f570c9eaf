import { formatLsn } from '../../core/lsn';
import { type Blocker, explainStuck } from '../../engine/stepping/blocker';
import { planInstallMarkers, planRemoveMarkers } from '../../engine/stepping/markerTrigger';
import { planTrial, runTrial } from '../../engine/stepping/trial';
import {
  describeBlocker,
  NOTHING_PENDING,
  previewRemoveLocalRow,
  previewSkip,
  type WayOut,
  waysOut,
} from '../../engine/stepping/waysOut';
import { describeCatchUp, previewCatchUp, runCatchUp } from '../../engine/workflows/catchUp/run';
import { listMarkers, planReplay, runReplay } from '../../engine/workflows/replay';
import { readServer } from '../../engine/workflows/status';
import { chooseMany } from '../feedback';
import type { Command, Services } from '../services';
import type { Chosen, Target } from '../targets';
import { askDrop, askRenames } from './schema';

const WAYS: Record<WayOut, [label: string, command: string]> = {
  'mend schema': ['Catch Up with DDL', 'catchUp'],
  'remove local row': ['Remove Local Row', 'removeLocalRow'],
  resync: ['Resync Table', 'resyncTable'],
  trial: ['Try and Roll Back', 'trial'],
  skip: ['Skip', 'skip'],
};

const targetOf = ({ connection, subscription }: Chosen, table?: string): Target => ({
  connection,
  subscription,
  table,
});

async function showBlocker({ documents, feedback }: Services, link: Chosen, blocker: Blocker): Promise<void> {
  await documents.show(['stuck', link.connection, `${link.subscription} stuck.report`], describeBlocker(blocker));
  const { cause } = blocker;
  const actions = Object.fromEntries(
    waysOut(blocker).map((way) => [WAYS[way][0], [WAYS[way][1], targetOf(link, cause?.table)] as [string, Target]]),
  );
  feedback.tell(
    cause
      ? `${link.subscription} is stuck on ${cause.table}. Choose a way out.`
      : 'Reading shows nothing wrong with the next transaction.',
    { warn: cause !== undefined, actions },
  );
}

function withBlocker(
  title: string,
  act: (services: Services, link: Chosen, blocker: Blocker) => Promise<void>,
): Command {
  return async (services, target) => {
    const link = await services.targets.link(title, target);
    const blocker = await services.feedback.progress(
      `Looking at the next transaction of ${link.subscription}`,
      (task) => explainStuck(link, task),
    );
    await (blocker ? act(services, link, blocker) : services.feedback.tell(NOTHING_PENDING));
  };
}

function markers(install: boolean): Command {
  return async ({ targets, plans }, target) => {
    const verb = install ? 'Install' : 'Remove';
    const title = `${verb} DDL Markers`;
    const publisher = await targets.publisher(title, target);
    const plan = install ? planInstallMarkers((await readServer(publisher)).server.version) : planRemoveMarkers();
    await plans.propose(
      plans.ofSql(plan, { publisher }, verb, `DDL markers are ${install ? 'installed' : 'removed'}.`),
    );
  };
}

export const recoveryCommands: Record<string, Command> = {
  whyStuck: withBlocker('Why Is It Stuck?', showBlocker),

  removeLocalRow: withBlocker('Remove Local Row', async ({ plans }, link, blocker) =>
    plans.propose(
      plans.ofSql(
        await previewRemoveLocalRow(link, blocker),
        link,
        'Delete Row',
        'Removed the local row. A running subscription tries again by itself.',
      ),
    ),
  ),

  trial: withBlocker('Try and Roll Back', (services, link, blocker) =>
    services.plans.propose({
      plan: planTrial(blocker),
      pair: link,
      verb: 'Try',
      async run(task) {
        const cause = await runTrial(link, blocker, task);
        await (cause
          ? showBlocker(services, link, { ...blocker, cause })
          : services.feedback.tell('The trial met no error.'));
      },
    }),
  ),

  async skip({ targets, plans, feedback }, target) {
    const link = await targets.link('Skip Transaction', target);
    const plan = await feedback.progress('Finding the blocking transaction', (task) => previewSkip(link, task));
    await plans.review(plans.ofSql(plan, link, 'Skip', 'Skipped. Verify the tables that the transaction touched.'));
  },

  async catchUp({ targets, plans, feedback, profiles }, target) {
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
    const drop = plan.keepsSomething && (await askDrop());
    if (drop) plan = await preview({ renames, drop });
    await plans.review({
      plan,
      pair: link,
      verb: 'Catch Up',
      async run(task) {
        const result = await runCatchUp(link, { ignored, renames, drop }, plan, task);
        const [first] = result.needResync;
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

  installMarkers: markers(true),
  removeMarkers: markers(false),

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
    await plans.review({ plan, pair: link, verb: 'Replay', run: (task) => runReplay(link, plan, task).then(done) });
  },
};
