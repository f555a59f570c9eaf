import { planInstallGuard, planRemoveGuard } from '../../engine/diagnose/guard';
import { runPlan } from '../../engine/plan/run';
import { readServer } from '../../engine/workflows/status';
import { type CliCommand, dryRun, ran, requireSide } from '../command';

export const guard: CliCommand<{ remove?: boolean }> = {
  name: 'guard',
  summary: 'make the publisher reject DDL that leaves a published table without a replica identity',
  changes: true,
  configure: (command) => command.option('--remove', 'take the guard off again'),
  async run(options, task) {
    const publisher = requireSide(options, 'publisher');
    const plan = options.remove
      ? planRemoveGuard()
      : planInstallGuard((await readServer(publisher, task)).server.version);
    if (!options.yes) return dryRun(plan, task);
    await runPlan(plan, { publisher }, task);
    return ran(plan, [`The replica identity guard is ${options.remove ? 'removed' : 'installed'}.`]);
  },
};
