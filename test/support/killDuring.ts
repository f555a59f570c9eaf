// Runs an operation, and kills itself when step N + 1 is about to start. From outside, a signal would always come late.
import { runResync } from '../../src/engine/resync/run';
import { Checklist } from '../../src/engine/workflows/cutover/checklist';
import { runCutover } from '../../src/engine/workflows/cutover/run';
import { runSetup } from '../../src/engine/workflows/setup/run';

const [operation, link, request, step] = JSON.parse(process.argv[2]);
const isNext = new RegExp(`^${step + 1}/\\d+ (?!public\\.)`);
const task = { progress: (message) => isNext.test(message) && process.kill(process.pid, 'SIGKILL') };
void {
  resync: () => runResync(link, request, undefined, task),
  setup: () => runSetup(link, request, { consent: async () => undefined }, task),
  cutover: () => runCutover(link, request, new Checklist(request), task),
}[operation]();
