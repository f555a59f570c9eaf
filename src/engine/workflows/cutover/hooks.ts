import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { LensError, messageOf } from '../../../core/error';
import type { Sessions } from '../../connection/sessions';

export type HookEvent = 'block' | 'switch' | 'abort';

/** The user's own shell commands, by when they run. */
export interface Hooks extends Partial<Record<HookEvent, string>> {
  directory?: string;
}

const LONGEST = 120_000;
const SHOWN_OUTPUT = 300;

/** Names reach a command as variables, never as text in it. No password does. */
export function detailsOf({ publisher, subscriber }: Partial<Sessions>, subscription: string): Record<string, string> {
  const sides = Object.entries({ OLD: publisher?.address, NEW: subscriber?.address }).flatMap(([side, address]) =>
    address
      ? Object.entries({ HOST: address.host, PORT: String(address.port), DATABASE: address.dbname }).map(
          ([name, value]) => [`${side}_${name}`, value] as const,
        )
      : [],
  );
  return { SUBSCRIPTION: subscription, ...Object.fromEntries(sides) };
}

/** It fails unless the command exits with 0. `stop` ends the command, with all that it has started. */
export async function runHook(
  hooks: Hooks | undefined,
  event: HookEvent,
  details: Record<string, string>,
  stop = AbortSignal.timeout(LONGEST),
): Promise<void> {
  const command = hooks?.[event];
  if (!command?.trim()) return;
  const variables = Object.entries({ ...details, EVENT: event }).map(
    ([name, value]) => [`REPLICA_LENS_${name}`, value] as const,
  );
  const hasGroups = process.platform !== 'win32';
  const child = spawn(command, {
    shell: true,
    cwd: hooks?.directory,
    env: { ...process.env, ...Object.fromEntries(variables) },
    stdio: ['ignore', 'ignore', 'pipe'],
    detached: hasGroups,
    windowsHide: true,
  });
  let output = '';
  child.stderr.setEncoding('utf8').on('data', (text: string) => (output = (output + text).slice(-SHOWN_OUTPUT)));
  const end = (): void => void (hasGroups && child.pid ? process.kill(-child.pid, 'SIGKILL') : child.kill());
  stop.addEventListener('abort', end);
  // Not 'close', which would wait for a daemon that it has started.
  const outcome = await once(child, 'exit').then(
    ([code]) => code !== 0 && (stop.aborted ? 'was stopped, as it took too long' : `ended with code ${String(code)}`),
    (error: unknown) => `could not be started (${messageOf(error)})`,
  );
  stop.removeEventListener('abort', end);
  (child.stderr as unknown as { unref(): void }).unref();
  if (!outcome) return;
  await new Promise(setImmediate);
  throw new LensError(
    'refused',
    `The on-${event} command ${outcome}${output.trim() && `: ${output.trim().replace(/\s+/g, ' ')}`}.`,
  );
}
