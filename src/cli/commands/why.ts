import { Option } from 'commander';
import { runPlan } from '../../engine/plan/run';
import { explainStuck } from '../../engine/stepping/blocker';
import { planTrial, runTrial } from '../../engine/stepping/trial';
import {
  describeBlocker,
  describeUnblocked,
  previewRemoveLocalRow,
  type WayOut,
  waysOut,
} from '../../engine/stepping/waysOut';
import { type CliCommand, dryRun, linkOf, planJson, ran } from '../command';
import { changeJson } from './pending';

const COMMANDS: Record<WayOut, string> = {
  'mend schema': 'catch-up, or ddl',
  'remove local row': 'why --remove-local-row',
  resync: 'resync TABLE',
  trial: 'why --trial',
  skip: 'skip',
};

export const why: CliCommand<{ trial?: boolean; removeLocalRow?: boolean }> = {
  name: 'why',
  summary: 'show the transaction that blocks apply, and the cause',
  changes: true,
  configure: (command) =>
    command
      .addOption(new Option('--trial', "try it as the table's owner, and roll it back").conflicts('removeLocalRow'))
      .option('--remove-local-row', 'delete the row that an incoming one collides with'),
  async run(options, task) {
    const link = linkOf(options);
    const blocker = await explainStuck(link, task);
    if (!blocker) return { text: [describeUnblocked()], json: { transaction: null } };
    if (options.removeLocalRow) {
      const plan = await previewRemoveLocalRow(link, blocker, task);
      if (!options.yes) return dryRun(plan, task);
      await runPlan(plan, link, task);
      return ran(plan, ['Removed the local row.']);
    }
    if (options.trial && !options.yes) return dryRun(planTrial(blocker), task);
    if (options.trial) blocker.cause = await runTrial(link, blocker, task);
    const { transaction, cause } = blocker;
    const ways = waysOut(blocker);
    return {
      problems: cause !== undefined,
      text:
        options.trial && !cause
          ? ['The trial met no error.']
          : [
              ...describeBlocker(blocker),
              '',
              ...ways.map((way) => `To ${way === 'trial' ? 'try it' : way}: ${COMMANDS[way]}`),
            ],
      json: {
        ...(options.trial && { ran: true, plan: planJson(planTrial(blocker)) }),
        transaction: { ...transaction, commitTime: new Date(transaction.commitTime).toISOString() },
        cause: cause && {
          kind: cause.kind,
          table: cause.table,
          message: cause.message,
          change: cause.change && changeJson(cause.change),
          localRow: cause.localRow && Object.fromEntries(cause.localRow),
        },
        waysOut: ways,
      },
    };
  },
};
