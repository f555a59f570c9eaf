import { type Blocker, explainStuck } from '../../engine/stepping/blocker';
import { type RemovalPlan, removingLocalRow } from '../../engine/stepping/removeLocalRow';
import { skipping } from '../../engine/stepping/skip';
import { trying } from '../../engine/stepping/trial';
import { describeBlocker, describeUnblocked, type WayOut, waysOut } from '../../engine/stepping/waysOut';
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
    const link = await services.targets.link(title, target);
    const { health, blocker } = await services.feedback.progress(
      `Looking at the next transaction of ${link.subscription}`,
      (task) => explainStuck(link, task),
    );
    await (blocker ? act(services, link, blocker) : services.feedback.tell(describeUnblocked(health)));
  };
}

export const stuckCommands: Record<string, Command> = {
  whyStuck: withBlocker('Why Is It Stuck?', showBlocker),

  async removeLocalRow({ targets, plans, feedback }, target) {
    const link = await targets.link('Remove Local Row', target);
    const prepared = await plans.prepare(
      removingLocalRow(link),
      `Looking at the next transaction of ${link.subscription}`,
    );
    const report = ({ plan: { done = '', needsRepair } }: { plan: RemovalPlan }): void =>
      feedback.tell(
        done,
        needsRepair ? { warn: true, actions: { Repair: ['repair', targetOf(link, needsRepair)] } } : {},
      );
    await (prepared.plan.steps.length ? plans.propose({ prepared, report }) : report(prepared));
  },

  trial: withBlocker('Try and Roll Back', async (services, link, blocker) =>
    services.plans.propose({
      prepared: await services.plans.prepare(trying(link, blocker)),
      report: ({ result }) =>
        result.cause ? showBlocker(services, link, result) : services.feedback.tell('The trial met no error.'),
    }),
  ),

  async skip({ targets, plans }, target) {
    await plans.offer(skipping(await targets.link('Skip Transaction', target)), 'Finding the blocking transaction');
  },
};
