import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { resolve } from 'node:path';
import pg from 'pg';
import { afterAll, afterEach, beforeAll, expect } from 'vitest';
import { Replica } from './subscribe';
import { Database, run, startCluster, startPair } from './servers';

export { Replica };

/** Long variants of what other tests cover run in CI and the version matrix only, so that `npm test` stays short. */
export const exhaustive = Boolean(process.env.REPLICA_LENS_EXHAUSTIVE);

/** Two servers for a test file, and a way to make subscriptions on them that are removed after each test. */
export function useServers(versions?, settings = {}) {
  const made: Replica[] = [];
  const extra = [];
  const servers = {
    /** A further server, which is removed after the test. */
    async further(starting = startCluster(process.env.REPLICA_LENS_PUBLISHER)) {
      extra.push(await starting);
      return extra.at(-1);
    },
    publisher: undefined,
    subscriber: undefined,
    adopt(replica: Replica) {
      made.push(replica);
      return replica;
    },
    replica: async (options) => servers.adopt(await Replica.create(servers.publisher, servers.subscriber, options)),
    /** Two databases with no subscription between them yet. */
    blank: async (publisherSql, subscriberSql = '') =>
      servers.adopt(
        new Replica(
          await Database.create(servers.publisher, publisherSql),
          await Database.create(servers.subscriber, subscriberSql),
        ),
      ),
  };
  beforeAll(async () => {
    [servers.publisher, servers.subscriber] = await (versions
      ? Promise.all(versions.map((version) => startCluster(version, settings)))
      : startPair(settings));
  });
  afterEach(async () => {
    await Promise.all(extra.splice(0).map((cluster) => cluster.remove()));
    for (const replica of made.splice(0)) await replica.remove();
  });
  afterAll(() => Promise.all([servers.publisher?.remove(), servers.subscriber?.remove()]));
  return servers;
}

/** Runs `sql` over and over, with $n counting up, until it is stopped. It reconnects if the server goes away. */
export function startWriter(database, sql, pause = 3) {
  let running = true;
  let commits = 0;
  const done = (async () => {
    for (let n = 1; running;) {
      const client = new pg.Client(database.uri).on('error', () => undefined);
      try {
        await client.connect();
        for (; running; commits++) await client.query(`${sql.replaceAll('$n', n++)}; SELECT pg_sleep(${pause / 1000})`);
      } catch (error) {
        if (error.severity === 'ERROR') throw error;
        await new Promise((wake) => setTimeout(wake, 50));
      } finally {
        await client.end();
      }
    }
  })();
  return async () => {
    running = false;
    await done;
    expect(commits).toBeGreaterThan(0);
  };
}

/** A session that stays open, for holding locks. */
export async function openSession(database, sql) {
  const client = new pg.Client(database.uri).on('error', () => undefined);
  await client.connect();
  await client.query(sql);
  return client;
}

/** Runs an operation in a process that dies before the next step. Gives false if the operation ended first. */
export async function killAfterStep(operation, link, request, step) {
  const { code, stderr } = await run(process.execPath, [
    'out/killDuring.js',
    JSON.stringify([operation, link, request, step]),
  ]);
  if (code !== 0 && code !== 'SIGKILL') throw new Error(stderr);
  return code !== 0;
}

/** Starts the command line, and sends it `signal` once it has reported something that matches. */
export async function interruptCli(replica, args, when, signal = 'SIGKILL') {
  const child = spawn(process.execPath, [resolve('dist/cli.js'), ...args, ...replica.flags]);
  let stderr = '';
  let sent = false;
  child.stdout.resume();
  child.stderr.on('data', (chunk) => {
    stderr += chunk;
    if (when instanceof RegExp && !sent && when.test(stderr)) sent = child.kill(signal);
  });
  const closed = once(child, 'close');
  if (!(when instanceof RegExp)) await when().then(() => (sent = child.kill(signal)));
  const [code] = await closed;
  return { code, stderr, sent };
}
