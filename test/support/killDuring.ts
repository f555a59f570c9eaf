import { execute } from '../../src/engine/plan/runner';
import { resyncing } from '../../src/engine/resync/run';
import { Checklist } from '../../src/engine/workflows/cutover/checklist';
import { cuttingOver } from '../../src/engine/workflows/cutover/run';
import { settingUp } from '../../src/engine/workflows/setup/run';

// Runs an operation, and kills itself when step N + 1 is about to start. From outside, a signal would always come late.

const [operation, link, request, step] = JSON.parse(process.argv[2]);
let begun = 0;
const task = { onStep: () => ++begun > step && process.kill(process.pid, 'SIGKILL') };
void execute(
  {
    resync: () => resyncing(link, request),
    setup: () => settingUp(link, request, async () => undefined),
    cutover: () => cuttingOver(link, request, new Checklist()),
  }[operation](),
  task,
);
