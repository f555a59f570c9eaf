import { Option } from 'commander';
import { removingLocalRow } from '../../engine/stuck/removeLocalRow';
import { explainStuck, isTroubled, Standstill } from '../../engine/stuck/standstill';
import { trying } from '../../engine/stuck/trial';
import { describeStandstill, WayOut, waysOut } from '../../engine/stuck/waysOut';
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

function report(standstill: Standstill): Outcome {
  const { blocker, cause, logged } = standstill;
  const ways = waysOut(standstill);
  const transaction = blocker && {
    ...blocker.transaction,
    commitTime: new Date(blocker.transaction.commitTime).toISOString(),
  };
  return {
    problems: isTroubled(standstill),
    text: [
      ...describeStandstill(standstill),
      ...(ways.length ? [''] : []),
      ...ways.map((way) => `To ${way === 'trial' ? 'try it' : way}: ${COMMANDS[way]}`),
    ],
    json: {
      transaction: transaction ?? null,
      cause: cause && {
        kind: cause.kind,
        table: cause.table,
        message: cause.message,
        change: cause.change && changeJson(cause.change, false),
        localRow: cause.localRow && Object.fromEntries(cause.localRow),
      },
      log: logged,
      waysOut: ways,
    },
  };
}

export const why: CliCommand<{ trial?: boolean; removeLocalRow?: boolean }> = {
  name: 'why',
  summary: 'show why apply or a copy stands still',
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
    const standstill = await explainStuck(link, task);
    if (!options.trial || !standstill.blocker) return report(standstill);
    return change(trying(link, standstill.blocker), options, task, {
      done: ({ result: { cause } }) => {
        const outcome = report({ ...standstill, cause: cause ?? standstill.cause });
        return cause ? outcome : { ...outcome, text: ['The trial met no error.'] };
      },
    });
  },
};
