import { type Blocker, explainStuck } from '../../engine/stepping/blocker';
import { planTrial, runTrial } from '../../engine/stepping/trial';
import {
  describeBlocker,
  describeUnblocked,
  previewRemoveLocalRow,
  previewSkip,
  type WayOut,
  waysOut,
} from '../../engine/stepping/waysOut';
import type { Command, Services } from '../services';
import { type Chosen, type Target, targetOf } from '../targets';

const WAYS: Record<WayOut, [label: string, command: string]> = {
  'mend schema': ['Catch Up with DDL', 'catchUp'],
  'remove local row': ['Remove Local Row', 'removeLocalRow'],
  resync: ['Resync Table', 'resyncTable'],
  trial: ['Try and Roll Back', 'trial'],
  skip: ['Skip Transaction...', 'skip'],
};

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
    const watched = await services.targets.subscription(title, target);
    const link = await services.targets.linkOf(watched);
    const blocker = await services.feedback.progress(
      `Looking at the next transaction of ${link.subscription}`,
      (task) => explainStuck(link, task),
    );
    await (blocker ? act(services, link, blocker) : services.feedback.tell(describeUnblocked(watched.health.state)));
  };
}

export const stuckCommands: Record<string, Command> = {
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
};
