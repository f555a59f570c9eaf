import { formatLsn } from '../../core/lsn';
import { RemovalPlan, removingLocalRow } from '../../engine/stuck/removeLocalRow';
import { skipping } from '../../engine/stuck/skip';
import { explainStuck, isTroubled, Standstill } from '../../engine/stuck/standstill';
import { trying } from '../../engine/stuck/trial';
import { describeStandstill, summariseStandstill, WayOut, waysOut } from '../../engine/stuck/waysOut';
import { Button, REMEDIES } from '../remedies';
import type { Command, Services } from '../services';
import { type Chosen, type Target, targetOf } from '../targets';

const BUTTONS: Record<WayOut, Button> = {
  'mend schema': REMEDIES['catch up'],
  'remove local row': ['Remove Local Row', 'removeLocalRow'],
  resync: ['Resync Table', 'resyncTable'],
  trial: ['Try and Roll Back', 'trial'],
  skip: ['Skip Transaction...', 'skip'],
};

async function showStandstill({ reports, feedback }: Services, link: Chosen, standstill: Standstill): Promise<void> {
  const { blocker, cause } = standstill;
  if (!blocker && !isTroubled(standstill)) return feedback.tell(summariseStandstill(standstill));
  await reports.show(['stuck', link.connection, `${link.subscription} stuck.report`], describeStandstill(standstill), {
    ...link,
    moves: true,
  });
  const ways = waysOut(standstill);
  const actions = Object.fromEntries(
    ways.map((way) => [BUTTONS[way][0], [BUTTONS[way][1], targetOf(link, cause?.table)] as [string, Target]]),
  );
  feedback.tell(
    cause?.table && ways.length
      ? `${link.subscription} is stuck on ${cause.table}. Choose a way out.`
      : summariseStandstill(standstill),
    {
      warn: isTroubled(standstill),
      actions,
    },
  );
}

function withStandstill(
  title: string,
  act: (services: Services, link: Chosen, standstill: Standstill) => Promise<void>,
): Command {
  return async (services, target) => {
    const link = await services.targets.link(title, target);
    await act(
      services,
      link,
      await services.feedback.progress(`Looking at ${link.subscription}`, (task) => explainStuck(link, task)),
    );
  };
}

export const stuckCommands: Record<string, Command> = {
  whyStuck: withStandstill('Why Is It Stuck?', showStandstill),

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

  trial: withStandstill('Try and Roll Back', async (services, link, standstill) => {
    if (!standstill.blocker) return showStandstill(services, link, standstill);
    await services.plans.propose({
      prepared: await services.plans.prepare(trying(link, standstill.blocker)),
      report: ({ result: { cause } }) =>
        cause
          ? showStandstill(services, link, { ...standstill, cause })
          : services.feedback.tell('The trial met no error.'),
    });
  }),

  async skip({ targets, plans, feedback, monitor }, target) {
    const link = await targets.link('Skip Transaction', target);
    const prepared = await plans.prepare(skipping(link), 'Finding the blocking transaction');
    const { xid, endLsn, tables } = prepared.plan.transaction;
    await plans.propose({
      prepared,
      summary: [`Transaction ${xid} ends at LSN ${formatLsn(endLsn)}.`],
      report({ plan }) {
        monitor.fleet.find(link.connection, link.subscription)?.skipped.push(formatLsn(endLsn));
        const reason = `transaction ${xid} was skipped`;
        monitor.fleet.noteRows(
          link,
          tables.filter(({ subscribed }) => subscribed).map(({ table }) => ({ table, reason, isUnchecked: true })),
        );
        feedback.tell(plan.done ?? '', { actions: { Verify: ['verify', targetOf(link)] } });
      },
    });
  },
};
