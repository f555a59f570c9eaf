import { Option } from 'commander';
import { type Blocker, explainStuck } from '../../engine/stepping/blocker';
import { removingLocalRow } from '../../engine/stepping/removeLocalRow';
import { trying } from '../../engine/stepping/trial';
import { describeBlocker, describeUnblocked, type WayOut, waysOut } from '../../engine/stepping/waysOut';
import { change } from '../change';
import { type CliCommand, linkOf, type Outcome } from '../command';
import { changeJson } from './pending';

const COMMANDS: Record<WayOut, string> = {
  'mend schema': 'catch-up, or ddl',
  'remove local row': 'why --remove-local-row',
  resync: 'resync TABLE',
  trial: 'why --trial',
  skip: 'skip',
};

function report(blocker: Blocker): Outcome {
  const { transaction, cause } = blocker;
  const ways = waysOut(blocker);
  return {
    problems: cause !== undefined || blocker.isCounted,
    text: [
      ...describeBlocker(blocker),
      '',
      ...ways.map((way) => `To ${way === 'trial' ? 'try it' : way}: ${COMMANDS[way]}`),
    ],
    json: {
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
}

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
    if (options.removeLocalRow)
      return change(removingLocalRow(link), options, task, {
        done: ({ plan }) =>
          plan.needsRepair
            ? { text: [plan.done ?? '', `To repair: repair ${plan.needsRepair}`] }
            : plan.steps.length
              ? {}
              : { json: { ran: false, transaction: null } },
      });
    const { health, blocker } = await explainStuck(link, task);
    if (!blocker) return { text: [describeUnblocked(health)], json: { transaction: null } };
    if (!options.trial) return report(blocker);
    return change(trying(link, blocker), options, task, {
      done: ({ result }) => ({ ...report(result), ...(!result.cause && { text: ['The trial met no error.'] }) }),
    });
  },
};
