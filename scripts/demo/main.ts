import { execFileSync, spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { messageOf } from '../../src/core/error';
import { formatConninfo } from '../../src/engine/connection/conninfo';
import { Cluster, freePort } from '../tools/cluster';
import { makeProfile, type RunningEditor, startCodeServer, supervise, VSIX } from '../tools/editor';
import { isRoot, onPath } from '../tools/install';
import { findPostgres } from '../tools/postgres';
import { openBranches, openShop } from './shop';

const cleanUps: (() => unknown)[] = [];
const interrupted = new AbortController();
const stopped = new Promise((resolve) => interrupted.signal.addEventListener('abort', resolve));
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => interrupted.abort());

function startDesktop(code: string, directory: string, settings: object): RunningEditor {
  const flags = [...makeProfile(directory, settings), ...(isRoot ? ['--no-sandbox'] : [])];
  const shell = process.platform === 'win32';
  execFileSync(code, [...flags, '--install-extension', VSIX], { stdio: 'ignore', shell });
  const editor = supervise(
    spawn(code, [...flags, '--new-window', '--wait', join(directory, 'workspace')], {
      stdio: 'ignore',
      detached: true,
      shell,
    }),
  );
  const stop = async (): Promise<void> => {
    // The command only launches the window, whose process id is in the profile's lock file.
    try {
      process.kill(Number(readFileSync(join(directory, 'user', 'code.lock'), 'utf8')));
    } catch {
      // The window is already closed.
    }
    await editor.stop();
  };
  return { ...editor, stop };
}

async function demo(): Promise<void> {
  const bin = findPostgres();
  const directory = mkdtempSync(join(tmpdir(), 'replica-lens-demo-'));
  cleanUps.push(() => rmSync(directory, { recursive: true, force: true, maxRetries: 5 }));
  const password = randomBytes(12).toString('hex');
  const clusters: Cluster[] = [];
  for (let i = 0; i < 2; i++) {
    const cluster = new Cluster(bin, await freePort(), password);
    cleanUps.push(() => cluster.remove());
    await cluster.create({ wal_retrieve_retry_interval: '1s', wal_receiver_status_interval: '1s' });
    clusters.push(cluster);
  }
  const [publisher, subscriber] = clusters as [Cluster, Cluster];
  let writing = true;
  cleanUps.push(await openShop(publisher, subscriber, () => writing));
  await openBranches(publisher, subscriber);
  if (interrupted.signal.aborted) return;

  const passfile = join(directory, 'pgpass');
  writeFileSync(passfile, `127.0.0.1:*:*:postgres:${password}\n`, { mode: 0o600 });
  const connection = ({ port }: Cluster, dbname = 'shop'): string =>
    formatConninfo({ host: '127.0.0.1', port: String(port), dbname, user: 'postgres', passfile });
  const settings = {
    'replicaLens.connections': [
      { name: 'shop', connection: connection(publisher) },
      { name: 'replica', connection: connection(subscriber) },
      { name: 'reports', connection: connection(publisher, 'reports') },
      { name: 'search', connection: connection(subscriber, 'search') },
      { name: 'empty', connection: connection(subscriber, 'postgres') },
    ],
  };
  const code = onPath('code');
  const editor = code ? startDesktop(code, directory, settings) : await startCodeServer(directory, { settings });
  cleanUps.push(() => editor.stop());
  console.log(`
Publisher:   ${connection(publisher)}
Subscriber:  ${connection(subscriber)}
Password:    ${password}
${editor.url ? `Editor:      ${editor.url}\n` : ''}
Open Replica Lens in the activity bar, then Show Overview.
One subscription is stuck, one table is not subscribed, a column rounds
its values, and three customers are damaged. Connection "empty" is there to set up a replica in.
Enter stops the shop's writes, as a cutover needs, and starts them again. Ctrl-C removes everything.`);
  process.stdin.on('data', () => {
    writing = !writing;
    console.log(writing ? 'The shop writes again.' : 'The shop has stopped writing.');
  });
  cleanUps.push(() => process.stdin.destroy());
  await Promise.race([stopped, editor.exited]);
}

async function main(): Promise<void> {
  try {
    await demo();
  } catch (error) {
    if (!interrupted.signal.aborted) console.error(messageOf(error));
    process.exitCode = interrupted.signal.aborted ? 0 : 1;
  }
  for (const cleanUp of cleanUps.reverse()) await Promise.resolve().then(cleanUp).catch(console.error);
}

void main();
