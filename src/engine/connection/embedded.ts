import { spawn } from 'node:child_process';
import { createRequire } from 'node:module';
import { Duplex } from 'node:stream';
import { LensError, messageOf, throwIfCancelled } from '../../core/error';
import { type Connected, typesOf } from './connect';

const ADDRESS = { host: 'embedded', dial: 'embedded', port: 0, user: 'postgres', dbname: 'postgres', options: {} };

/** Starts an embedded server with an empty database. It ends when the connection does. */
export async function connectEmbedded(signal?: AbortSignal): Promise<Connected> {
  throwIfCancelled(signal);
  const { Client, types } = (await import('pg')).default;
  // Its work is too short to repay the optimizing compiler.
  const child = spawn(process.execPath, ['--liftoff-only', createRequire(__filename).resolve('#embedded-server')], {
    // The editor's own program can stand in for Node. The server gets nothing else of the user's environment.
    env: { ELECTRON_RUN_AS_NODE: '1', SystemRoot: process.env.SystemRoot },
    stdio: ['pipe', 'pipe', 'ignore'],
    windowsHide: true,
  });
  const pipe = Duplex.from({ readable: child.stdout, writable: child.stdin });
  child.on('error', (error) => pipe.destroy(error));
  // A statement that never ends would keep it from seeing that its input has.
  pipe.once('close', () => child.kill('SIGKILL'));
  const socket = Object.assign(pipe, {
    setNoDelay: () => undefined,
    connect: () => process.nextTick(() => pipe.emit('connect')),
  });
  const { user, dbname: database } = ADDRESS;
  const client = new Client({ user, database, ssl: false, options: ' ', stream: () => socket, types: typesOf(types) });
  client.on('error', () => undefined);
  const stop = (): void => void pipe.destroy();
  signal?.addEventListener('abort', stop);
  try {
    await client.connect();
    const { rows } = await client.query<{ server_version: string }>('SHOW server_version');
    return { client, address: ADDRESS, version: parseInt(rows[0]?.server_version ?? '') };
  } catch (error) {
    stop();
    throwIfCancelled(signal);
    throw new LensError(
      'connect',
      `The embedded PostgreSQL did not start (${messageOf(error)}); it needs about 600 MB of free memory.`,
    );
  } finally {
    signal?.removeEventListener('abort', stop);
  }
}
