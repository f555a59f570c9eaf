import { execFileSync } from 'node:child_process';
import { runProgram } from '../../src/cli/program';
import { LensError } from '../../src/core/error';

const STEP = /^\d+\/\d+ (?!public\.)/;

/**
 * Runs a command line, and makes it fail as it comes to its nth step. Gives no code if it has fewer. `cut` lists the
 * psql and the address of each server whose connections are to be ended.
 */
export async function failAt(args, step, how, cut = []) {
  let [printed, steps, lines] = ['', 0, 0];
  const err = (line) => {
    printed += line;
    // After the plan's title comes its first step, which has no number if it is the only one.
    const counts = (!line.startsWith('Hazard') && ++lines === 2) || STEP.test(line);
    if (!counts || ++steps !== step) return;
    if (how === 'a kill') process.kill(process.pid, 'SIGKILL');
    if (how === 'an error') throw new LensError('server', 'It went wrong.');
    const end = "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE application_name = 'replica-lens'";
    const gone = `DO $$BEGIN WHILE (${end}) > 0 LOOP PERFORM pg_stat_clear_snapshot(), pg_sleep(0.002); END LOOP; END$$`;
    for (const [psql, uri] of cut) execFileSync(psql, ['-Xqc', gone, uri]);
  };
  const code = await runProgram(args, { out: (text) => (printed += text), err, isTty: false });
  return { code: steps >= step ? code : undefined, printed };
}
