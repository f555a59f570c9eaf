import { execFileSync } from 'node:child_process';
import { runProgram } from '../../src/cli/program';
import { LensError } from '../../src/core/error';

/**
 * Runs a command line, and makes it fail as it comes to its nth step. Gives no code if it has fewer. `cut` lists the
 * psql and the address of each server whose connections are to be ended.
 */
export async function failAt(args, step, how, cut = []) {
  let [printed, steps] = ['', 0];
  const print = (text) => (printed += text);
  const onStep = () => {
    if (++steps !== step) return;
    if (how === 'a kill') process.kill(process.pid, 'SIGKILL');
    if (how === 'an error') throw new LensError('server', 'It went wrong.');
    const end = "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE application_name = 'replica-lens'";
    const gone = `DO $$BEGIN WHILE (${end}) > 0 LOOP PERFORM pg_stat_clear_snapshot(), pg_sleep(0.002); END LOOP; END$$`;
    for (const [psql, uri] of cut) execFileSync(psql, ['-Xqc', gone, uri]);
  };
  const code = await runProgram(args, { out: print, err: print, onStep, isTty: false });
  return { code: steps >= step ? code : undefined, printed };
}
