// A worker that takes long to reach its error outlives the samples by which a crash loop is told.
import { expect, test } from 'vitest';
import { readSnapshot } from '../../src/engine/catalog/read';
import { closing, Session } from '../../src/engine/connection/session';
import { Observer } from '../../src/engine/topology/observe';
import { openSession, useServers } from '../support/replica';
import { until } from '../support/servers';
import { cli } from '../support/subscribe';

const servers = useServers();
const schema = 'CREATE TABLE t (id int PRIMARY KEY, v text)';
const WORKER = 'pg_stat_subscription JOIN pg_stat_activity USING (pid) WHERE datname = current_database()';

/** The worker is held in a trigger on another table, just before it inserts row 1. */
async function heldInTransaction(onSubscriber = '') {
  const replica = await servers.replica({ schema: `${schema}; CREATE TABLE slow (id int PRIMARY KEY)` });
  await replica.sub.sql(`${onSubscriber}; CREATE TABLE held AS SELECT;
    CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS
      $$BEGIN WHILE EXISTS (SELECT FROM public.held) LOOP PERFORM pg_sleep(0.05); END LOOP; RETURN NEW; END$$;
    CREATE TRIGGER hold BEFORE INSERT ON slow FOR EACH ROW EXECUTE FUNCTION hold(); ALTER TABLE slow ENABLE REPLICA TRIGGER hold`);
  const open = await openSession(
    replica.pub,
    "BEGIN; INSERT INTO slow VALUES (1); INSERT INTO t VALUES (1, 'incoming')",
  );
  // A keepalive passes these changes before their commit, so receiving them moves no position.
  await replica.caughtUp();
  await open.query('COMMIT');
  await open.end();
  await until(
    'the worker is held',
    async () => (await replica.sub.sql(`SELECT wait_event FROM ${WORKER}`)) === 'PgSleep',
  );
  return { replica, release: () => replica.sub.sql('DELETE FROM held') };
}

test('why names the fault that the worker has yet to reach, and the row in its way can be removed', async () => {
  const { replica, release } = await heldInTransaction("INSERT INTO t VALUES (1, 'local')");
  expect(await replica.json('why')).toMatchObject({ code: 1, cause: { kind: 'duplicate key', table: 'public.t' } });
  expect((await replica.cli('skip')).stdout).toContain('It discards 2 changes');
  expect((await replica.cli('why', '--remove-local-row', '--yes')).code).toBe(0);
  await release();
  expect(await replica.differing('t', 'slow')).toEqual([]);
});

test('a sound transaction that takes long is not called streaming, and cannot be discarded', async () => {
  const { replica, release } = await heldInTransaction();
  const alone = await cli('status', '--subscriber', replica.sub.uri);
  expect([alone.code, alone.stdout]).toEqual([1, expect.stringContaining('Apply makes no progress')]);
  expect(await replica.json('why')).toMatchObject({ code: 1, transaction: null, waysOut: [] });
  expect((await replica.cli('skip', '--yes')).stderr).toContain('nothing to skip');
  await release();
  expect(await replica.differing('t', 'slow')).toEqual([]);
});

test('from the subscriber alone, a new worker that waits for the failing change is not called streaming', async () => {
  const replica = await servers.replica({ schema });
  await replica.sub.sql("INSERT INTO t VALUES (1, 'local')");
  await replica.failing(() => replica.pub.sql("INSERT INTO t VALUES (1, 'incoming')"));
  // The next walsender stops where it looks up the table's publications, as if it had much to decode.
  const lock = await openSession(replica.pub, 'BEGIN; LOCK pg_publication_rel');
  const waiting = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'walsender' AND wait_event_type = 'Lock'";
  await until('a walsender waits', async () => (await replica.pub.sql(waiting)) === '1');
  // However slow this machine is, the worker stays new.
  const configure = (setting) => replica.sub.sql(`ALTER SYSTEM ${setting}; SELECT pg_reload_conf()`);
  await configure("SET wal_retrieve_retry_interval = '1h'");
  await until('it is in force', async () => (await replica.sub.sql('SHOW wal_retrieve_retry_interval')) === '1h');

  const endpoint = replica.sub.endpoint();
  const states = await closing(Session.open(endpoint), async (session) => {
    const observer = new Observer([
      { name: 's', endpoint, read: async () => ({ snapshot: await readSnapshot(session) }) },
    ]);
    return [await observer.sample(), await observer.sample()].map(({ links }) => links[0].health.state);
  });
  await configure('RESET wal_retrieve_retry_interval');
  await lock.end();
  expect(states).toEqual(['checking', 'checking']);
});
