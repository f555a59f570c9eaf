import { renderPlan } from '../../engine/plan/render';
import { Checklist, reportChecklist } from '../../engine/workflows/cutover/checklist';
import { checkCutover, cuttingOver } from '../../engine/workflows/cutover/run';
import { change } from '../change';
import { type CliCommand, conninfoOf, linkOf, positiveInteger } from '../command';
import { ignoredOf, type IgnoreOptions, ignoreOptions, marginOption, predicatesOf, whereOption } from '../options';

interface Options extends IgnoreOptions {
  drop?: boolean;
  reverse?: boolean;
  source?: string;
  quiet?: number;
  wait?: number;
  margin?: bigint;
  where?: string[];
}

export const cutover: CliCommand<Options> = {
  name: 'cutover',
  summary: 'go through the readiness checklist; with --yes, make the subscriber ready for writes and stop replicating',
  changes: true,
  configure: (command) =>
    marginOption(whereOption(ignoreOptions(command)))
      .option('--drop', 'drop the subscription and its slot, and not only disable it')
      .option('--reverse', 'drop it, and subscribe the old publisher to the new one as a way back')
      .option('--source <conn>', "with --reverse, the subscriber's address as the publisher reaches it")
      .option('--quiet <seconds>', 'how long the publisher must be without a write; 3 by default', positiveInteger)
      .option('--wait <seconds>', 'verify first, then wait up to this long for the writes to stop', positiveInteger),
  async run(options, task) {
    const link = linkOf(options);
    const { drop, reverse, margin, quiet: quietSeconds, wait: waitSeconds } = options;
    const request = {
      ...{ drop, reverse, margin, quietSeconds, waitSeconds },
      source: conninfoOf('source', options.source),
      ignored: ignoredOf(options),
      predicates: predicatesOf(options.where, []),
    };
    const checklist = new Checklist(request);
    return change(cuttingOver(link, request, checklist), options, task, {
      async shown(plan) {
        await checkCutover(link, request, checklist, task);
        const { items } = checklist;
        return {
          text: { script: renderPlan({ ...plan, notes: [...reportChecklist(items), ...plan.notes] }) },
          json: { checklist: items },
          problems: items.length > 0 && !checklist.isReady,
        };
      },
      done: ({ plan }) => ({
        text: [...reportChecklist(checklist.items), plan.done],
        json: { checklist: checklist.items },
      }),
    });
  },
};
