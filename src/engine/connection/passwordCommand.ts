import { exec } from 'node:child_process';
import { homedir } from 'node:os';
import { LensError } from '../../core/error';
import type { Address } from './address';

const TIMEOUT_SECONDS = 30;

/** Runs the user's own command, such as one that prints a cloud token. The address reaches it as variables, never as text in it. */
export function runPasswordCommand(command: string, { host, port, user, dbname }: Address): Promise<string> {
  const env = { ...process.env, PGHOST: host, PGPORT: String(port), PGUSER: user, PGDATABASE: dbname };
  // Not in the workspace, whose files could otherwise stand in for the program.
  const options = { env, cwd: homedir(), timeout: 1000 * TIMEOUT_SECONDS, windowsHide: true };
  return new Promise((resolve, reject) => {
    exec(command, options, (error, stdout) => {
      const password = stdout.trim();
      if (!error && password) return resolve(password);
      // Neither its text nor its output is repeated, since both may hold a secret.
      const outcome = !error
        ? 'printed nothing'
        : error.killed
          ? `took more than ${TIMEOUT_SECONDS} s`
          : `ended with code ${error.code}`;
      reject(new LensError('password', `The password command ${outcome}; try it in a terminal.`));
    }).stdin?.end();
  });
}
