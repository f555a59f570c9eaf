import { createServer } from 'node:net';
import { describe, expect, test } from 'vitest';
import { freePort } from '../../scripts/tools/cluster';
import { Fleet } from '../../src/engine/monitor/fleet';
import { readServer } from '../../src/engine/topology/readOnce';
import { openSession, startWriter, useServers } from '../support/replica';
import { Database, PASSWORD, startCluster, until } from '../support/servers';
import { cli, Replica } from '../support/subscribe';

const servers = useServers();
const schema = 'CREATE TABLE t (id int PRIMARY KEY)';

async function status(replica) {
  const {
    code,
    subscriptions: [{ state, pair, findings }],
  } = await replica.json('status');
  const codes = findings.map((finding) => finding.code);
  // Whether a pair proves itself depends on whether WAL happens to be written just then.
  expect(codes.includes('pair-unproven')).toBe(pair === 'unproven');
  return [code, state, ...codes.filter((each) => each !== 'pair-unproven')];
}

test('a publisher whose flushed WAL ends inside a record is no stall', async () => {
  const replica = await servers.replica({ schema });
  const open = await openSession(replica.pub, 'BEGIN');
  await until('the flush position is at the end of a page', async () => {
    await open.query('INSERT INTO t SELECT coalesce(max(id), 0) + generate_series(1, 200) FROM t');
    return (await replica.pub.sql("SELECT (pg_current_wal_flush_lsn() - '0/0') % 8192")) === '0';
  });
  expect(await status(replica)).toEqual([0, 'streaming']);
  await open.end();
});

test('an idle and a busy replica are streaming, and nothing is wrong', async () => {
  const replica = await servers.replica({ schema });
  await replica.caughtUp();
  expect(await status(replica)).toEqual([0, 'streaming']);
  const stop = startWriter(replica.pub, 'INSERT INTO t VALUES ($n)');
  expect(await status(replica)).toEqual([0, 'streaming']);
  expect((await cli('status', '--subscriber', replica.sub.uri)).code).toBe(0);
  expect((await cli('status', '--publisher', replica.pub.uri)).stdout).toMatch(
    /publication p: all tables[^]*active, retains/,
  );
  await stop();
});

test('a crash loop is never called streaming, though every table says ready', async () => {
  const replica = await servers.replica({ schema });
  await replica.sub.sql('INSERT INTO t VALUES (1)');
  await replica.failing(() => replica.pub.sql('INSERT INTO t VALUES (1)'));
  for (let run = 0; run < 3; run++)
    expect(await status(replica)).toEqual([
      1,
      'failing',
      'apply-failing',
      ...(servers.subscriber.version >= 18 ? ['conflicts'] : []),
    ]);
  expect((await cli('status', '--subscriber', replica.sub.uri)).stdout).toMatch(/failing[^]*public.t: ready/);
});

test('a blocked worker, a failing copy, an unsubscribed table and a dropped slot', async () => {
  const replica = await servers.replica({ schema });
  const holder = await openSession(replica.sub, 'BEGIN; LOCK t');
  await replica.pub.sql('INSERT INTO t VALUES (1)');
  await until(
    'the worker waits',
    async () => (await replica.sub.sql('SELECT count(*) FROM pg_locks WHERE NOT granted')) === '1',
  );
  expect((await replica.cli('status')).stdout).toContain(`waits for process ${holder.processID}`);
  await holder.end();
  await Promise.all(
    [replica.pub, replica.sub].map((side) => side.sql('CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)')),
  );
  expect(await status(replica)).toEqual([1, 'streaming', 'not-subscribed']);
  await replica.failing(() => replica.sub.sql(`ALTER SUBSCRIPTION ${replica.name} REFRESH PUBLICATION`));
  expect(await status(replica)).toEqual([1, 'streaming', 'copy-failing']);
  expect([(await replica.cli('resync', 'u', '--yes')).code, await status(replica)]).toEqual([0, [0, 'streaming']]);
  await replica.disable();
  await replica.pub.sql(`SELECT pg_drop_replication_slot('${replica.name}')`);
  expect(await status(replica)).toEqual([1, 'disabled', 'slot-unusable', 'disabled']);
});

test('warns while a paused slot nears its limit, before it is lost', async ({ skip }) => {
  skip(servers.publisher.version < 13);
  const replica = await servers.replica({ schema });
  await replica.cli('pause', '--yes');
  const fill = (segments) => replica.pub.sql('SELECT txid_current(); SELECT pg_switch_wal();'.repeat(segments));
  await replica.pub.sql("ALTER SYSTEM SET max_slot_wal_keep_size = '128MB'; SELECT pg_reload_conf()");
  try {
    expect(await status(replica)).toEqual([1, 'paused', 'paused']);
    await fill(8);
    expect(await status(replica)).toEqual([1, 'paused', 'paused', 'slot-at-risk']);
    await fill(3);
    await replica.pub.sql('CHECKPOINT');
    expect((await replica.cli('step', '--yes')).stderr).toContain('is lost');
  } finally {
    await replica.pub.sql('ALTER SYSTEM RESET max_slot_wal_keep_size; SELECT pg_reload_conf()');
  }
});

test('a running copy shows its progress, and is no problem', async ({ skip }) => {
  skip(servers.subscriber.version < 14);
  const replica = await servers.replica({ schema });
  await replica.pub.sql('CREATE TABLE u AS SELECT generate_series(1, 100) AS id');
  await replica.sub
    .sql(`CREATE TABLE u (id int); CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN IF NEW.id = 51 THEN PERFORM pg_advisory_xact_lock(1); END IF; RETURN NEW; END';
    CREATE TRIGGER hold BEFORE INSERT ON u FOR EACH ROW EXECUTE FUNCTION hold(); ALTER TABLE u ENABLE ALWAYS TRIGGER hold`);
  const holder = await openSession(replica.sub, 'SELECT pg_advisory_lock(1)');
  await replica.sub.sql(`ALTER SUBSCRIPTION ${replica.name} REFRESH PUBLICATION`);
  await until(
    'the copy is held',
    async () => (await replica.sub.sql('SELECT count(*) FROM pg_locks WHERE NOT granted')) === '1',
  );
  expect(await replica.cli('status')).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/note: Copy waits for a lock[^]*public.u: copying, 50 rows so far/),
  });
  await holder.end();
});

test('a snapshot does not wait behind a table lock, and says what it could not read', async ({ skip }) => {
  skip(servers.publisher.version < 15);
  const database = await Database.create(
    servers.publisher,
    `${schema}; CREATE PUBLICATION p FOR TABLE t WHERE (id > 0)`,
  );
  const holder = await openSession(database, 'BEGIN; LOCK t');
  expect((await readServer(database.endpoint())).publications[0].tables).toMatchObject([
    { name: 't', rowFilter: undefined, rowFilterLocked: true },
  ]);
  await holder.end();
});

test('pairs by what the servers show, as a plain role, and asks when two publishers look alike', async () => {
  const replica = await servers.replica({ schema });
  const twinCluster = await startCluster(process.env.REPLICA_LENS_PUBLISHER);
  const silent = createServer(() => undefined).listen(await freePort(), '127.0.0.1');
  const fleet = new Fleet(() => undefined);
  try {
    const twin = await Database.create(
      twinCluster,
      `${schema}; CREATE PUBLICATION p FOR ALL TABLES; SELECT pg_create_logical_replication_slot('${replica.name}', 'pgoutput')`,
    );
    await Promise.all(
      [twin, replica.pub, replica.sub].map((side) => side.sql(`CREATE ROLE looker LOGIN PASSWORD '${PASSWORD}'`)),
    );
    const members = (publishers = {}) => [
      ...Object.entries({ twin, real: replica.pub, replica: replica.sub }).map(([name, database]) => ({
        name,
        endpoint: database.endpoint('looker'),
        publisherOf: ({ name }) => publishers[name],
      })),
      {
        name: 'silent',
        endpoint: { conninfo: { host: '127.0.0.1', port: String(silent.address().port), connect_timeout: '600' } },
      },
    ];
    const pairing = (expected) =>
      until(`the pairing is ${expected}`, async () => {
        void fleet.poll();
        const found = fleet.find('replica', replica.name);
        return (found?.publisher?.name ?? found?.candidates.map(({ name }) => name).join()) === expected;
      });
    await replica.caughtUp();
    fleet.setMembers(members(), () => true);
    await pairing('real');
    await replica.disable();
    fleet.setMembers(members(), () => true);
    await pairing('twin,real,silent');
    fleet.setMembers(members({ [replica.name]: 'real' }), () => false);
    await pairing('real');
    expect(fleet.server('silent').snapshot).toBeUndefined();
  } finally {
    fleet.rest();
    silent.close();
    await twinCluster.remove();
  }
});

describe('bad input gives one line with the cause and the fix, and exit 2', () => {
  async function fails(args, message) {
    const { code, stdout, stderr } = await cli(...args);
    expect([code, stdout, stderr.trim().split('\n')]).toEqual([2, '', [expect.stringMatching(message)]]);
    expect(stderr).not.toContain(PASSWORD);
  }

  test('connections', async () => {
    const { uri, cluster } = await Database.create(servers.publisher);
    await fails(
      ['status', '--publisher', uri.replace(PASSWORD, 'wrong')],
      /publisher at .* rejected the password of user "postgres"; correct/,
    );
    await fails(
      ['status', '--subscriber', uri.replace(cluster.port, await freePort())],
      /subscriber at .* refused the connection; check the host and port/,
    );
    await fails(['status', '--publisher', cluster.uri('nope')], /has no database "nope"; correct/);
    await fails(['status', '--publisher', `host=x password='${PASSWORD}`], /--publisher: .*unclosed quote/);
    await fails(['status', `--publsher=${uri}`], /unknown option/);
    await fails(['diff', '--publisher', uri], /subscriber is needed; give --subscriber/);
  });

  test('wal_level', async () => {
    const cluster = await startCluster(undefined, { wal_level: 'minimal', max_wal_senders: 0 });
    const flags = ['--publisher', cluster.uri('postgres'), '--subscriber', servers.subscriber.uri('postgres')];
    for (const command of ['status', 'pending', 'diff'])
      await fails([command, ...flags], /wal_level = minimal.*set it to logical/).catch((error) =>
        cluster.remove().then(() => Promise.reject(error)),
      );
    await cluster.remove();
  });

  test('arguments and privileges, with nothing changed', async () => {
    const replica = await servers.replica({ schema: `${schema}; CREATE ROLE nobody LOGIN PASSWORD '${PASSWORD}'` });
    await fails(['step', '--yes', '--to', '0-16B', ...replica.flags], /"0-16B" is not an LSN; write/);
    await fails(['step', '--yes', '--count', '0', ...replica.flags], /whole number from 1/);
    await fails(['resync', '--yes', '"T"', ...replica.flags], /no table "T".*did you mean public.t/);
    await fails(
      ['pending', ...new Replica(replica.pub, replica.sub, 'nope').flags],
      /no subscription "nope"; choose from/,
    );
    await fails(['pending', ...new Replica(replica.sub, replica.pub).flags], /not swapped/);
    const nobody = [
      '--publisher',
      servers.publisher.uri(replica.pub.name, 'nobody'),
      '--subscriber',
      servers.subscriber.uri(replica.sub.name, 'nobody'),
    ];
    await replica.disable();
    await replica.pub.sql('INSERT INTO t VALUES (1)');
    await fails(['pending', ...nobody], /ALTER ROLE nobody REPLICATION/);
    await replica.enable();
    await fails(['resync', 't', '--yes', ...nobody], /role "nobody" must .*own table public.t/);
    expect((await cli('pause', '--yes', ...nobody)).stderr).toMatch(
      /too few privileges on the subscriber \(must be owner/,
    );
    for (const command of ['pause', 'step']) expect((await replica.cli(command)).stdout).toContain('DISABLE;');
    expect(await replica.property("subenabled, obj_description(oid, 'pg_subscription')")).toBe('t|');
  });
});
