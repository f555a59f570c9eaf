import { describe, expect, test } from 'vitest';
import { Fleet } from '../../src/engine/monitor/fleet';
import { execute, prepare } from '../../src/engine/plan/runner';
import { resyncing } from '../../src/engine/resync/run';
import { controlling } from '../../src/engine/subscription/control';
import { exhaustive, interruptCli, killAfterStep, openSession, startWriter, useServers } from '../support/replica';
import { Database, until } from '../support/servers';
import { cli, Replica } from '../support/subscribe';

const servers = useServers(undefined, { max_prepared_transactions: 5 });
// The keyless table shows a change that is applied twice.
const schema = 'CREATE TABLE t (id int PRIMARY KEY, a int); CREATE TABLE o (n int)';
const rows = 'INSERT INTO t SELECT n, 0 FROM generate_series(1, 5000) n';
const CHURN =
  'INSERT INTO t VALUES (100000 + $n, 0); UPDATE t SET a = a + 1 WHERE id = 1000 + $n % 500; DELETE FROM t WHERE id = 99995 + $n; INSERT INTO o VALUES ($n)';
const DAMAGE = 'DELETE FROM t WHERE id < 100; UPDATE t SET a = -1 WHERE id = 200; INSERT INTO t VALUES (-1, 0)';
const oldest = () => Math.min(servers.publisher.version, servers.subscriber.version);

async function resyncs(replica, ...args) {
  const { code, stdout, stderr } = await replica.cli('resync', '--yes', ...args);
  expect(code, stdout + stderr).toBe(0);
  return stdout;
}

async function expectClean(replica, tables = ['t', 'o']) {
  expect(await replica.differing(...tables)).toEqual([]);
  expect(
    await replica.property(
      "subenabled, obj_description(oid, 'pg_subscription'), (SELECT count(*) FROM pg_class WHERE relname LIKE 'replica_lens%' OR relpersistence = 'u')",
    ),
  ).toBe('t||0');
  const slots =
    "SELECT count(*) FROM pg_replication_slots WHERE database = current_database() AND slot_name !~ '^s\\d+$'";
  await until('no other slot is left', async () => (await replica.pub.sql(slots)) === '0');
}

test('a stuck subscription, under writes, leaving views, grants and a second subscriber as they were', async () => {
  const replica = await servers.replica({
    schema,
    rows,
    options: servers.subscriber.version >= 15 ? 'disable_on_error' : '',
  });
  const second = new Replica(replica.pub, await Database.create(servers.subscriber, schema));
  await second.subscribe();
  await replica.sub.sql(
    `${DAMAGE}; INSERT INTO t VALUES (100003, 0); CREATE VIEW v AS TABLE t; GRANT SELECT ON t TO PUBLIC; CREATE INDEX ON t (a)`,
  );
  const [dump, options] = [
    await replica.sub.dump(['-s']),
    servers.subscriber.version >= 15 ? 'subdisableonerr' : 'true',
  ];
  let stop;
  await replica.failing(() => (stop = startWriter(replica.pub, CHURN)));
  expect((await replica.cli('resync', 'T')).stdout).toMatch(/stand-in swap[^]*Readers see public.t/);
  await resyncs(replica, 'T');
  await stop();
  await expectClean(replica);

  expect([await replica.sub.dump(['-s']), await second.differing('t', 'o'), await replica.property(options)]).toEqual([
    dump,
    [],
    't',
  ]);
  await second.remove();
});

test('referencing foreign keys, partitions, all tables, and a table that is not yet subscribed', async () => {
  const more = `${schema}; CREATE TABLE child (id int PRIMARY KEY, t int REFERENCES t ON DELETE CASCADE); COMMENT ON CONSTRAINT child_t_fkey ON child IS 'kept';
    CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p DEFAULT`;
  const replica = await servers.replica({
    schema: more,
    rows: `${rows}; INSERT INTO child VALUES (1, 300); INSERT INTO p VALUES (1)`,
  });
  const stop = startWriter(replica.pub, CHURN);
  await replica.sub.sql(`${DAMAGE}; DELETE FROM p`);
  await resyncs(replica, 't', 'p1');
  expect(
    await replica.sub.sql(
      "SELECT convalidated, obj_description(oid), (SELECT count(*) FROM child) FROM pg_constraint WHERE contype = 'f'",
    ),
  ).toBe('t|kept|1');
  const late = 'CREATE TABLE "Late One" (n int); INSERT INTO "Late One" VALUES (1)';
  await Promise.all([replica.pub.sql(late), replica.sub.sql(late)]);
  expect(await replica.cli('resync', 't', '--yes')).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('"Late One" is published but not yet subscribed'),
  });
  await resyncs(replica, '--all');
  await stop();
  await expectClean(replica, ['t', 'o', 'child', 'p', '"Late One"']);
});

test('a row filter and column list on a partition root, without a superuser', async ({ skip }) => {
  skip(oldest() < 15 || servers.subscriber.version < 16);
  const login = `CREATE ROLE app LOGIN PASSWORD '${servers.publisher.password}'`;
  const table =
    'CREATE TABLE t (id int PRIMARY KEY, a int, secret int) PARTITION BY RANGE (id); CREATE TABLE t1 PARTITION OF t DEFAULT';
  const [pub, sub] = await Promise.all([
    Database.create(
      servers.publisher,
      `${login}; ${table}; ${rows}; UPDATE t SET secret = 1; CREATE PUBLICATION p FOR TABLE t (id, a) WHERE (id % 2 = 0) WITH (publish_via_partition_root)`,
    ),
    Database.create(
      servers.subscriber,
      `${login} IN ROLE pg_create_subscription; GRANT CREATE ON SCHEMA public TO app; SET ROLE app; ${table}`,
    ),
  ]);
  await sub.sql(`GRANT CREATE ON DATABASE ${sub.name} TO app`);
  const replica = new Replica(pub, sub);
  await replica.subscribe('', 'p', 'app');
  await sub.sql(DAMAGE);
  const { code, stderr } = await cli(
    'resync',
    't',
    '--yes',
    '--publisher',
    servers.publisher.uri(pub.name, 'app'),
    '--subscriber',
    servers.subscriber.uri(sub.name, 'app'),
  );
  expect(code, stderr).toBe(0);
  expect(await sub.checksum('t')).toBe(
    await pub.checksum('(SELECT id, a, NULL::int AS secret FROM t WHERE id % 2 = 0)'),
  );
  await replica.remove();
});

test('two_phase takes the fenced copy, also for a table that is not yet subscribed', async ({ skip }) => {
  skip(oldest() < 15);
  const replica = await servers.replica({ schema, rows, options: 'two_phase' });
  const stop = startWriter(replica.pub, CHURN);
  await replica.pub.sql(
    "BEGIN; INSERT INTO o VALUES (-1); PREPARE TRANSACTION 'in flight'; CREATE TABLE u AS SELECT 1 AS n",
  );
  await replica.sub.sql(`${DAMAGE}; CREATE TABLE u (n int)`);
  expect(await resyncs(replica, 't', 'u')).toContain('by the fenced copy');
  await replica.pub.sql("COMMIT PREPARED 'in flight'");
  await stop();
  await expectClean(replica, ['t', 'o', 'u']);
});

test('a subscriber that republishes passes the resync on, and the fleet sees the chain', async () => {
  const replica = await servers.replica({ schema, rows });
  await replica.sub.sql('CREATE PUBLICATION p FOR ALL TABLES');
  const onward = new Replica(replica.sub, await Database.create(servers.publisher, schema));
  await onward.subscribe();
  const stop = startWriter(replica.pub, CHURN);
  await replica.sub.sql(DAMAGE);
  await resyncs(replica, 't');
  await stop();
  expect([await replica.differing('t', 'o'), await onward.differing('t', 'o')]).toEqual([[], []]);
  const fleet = new Fleet(() => undefined);
  fleet.setMembers(
    Object.entries({ top: replica.pub, middle: replica.sub, end: onward.sub }).map(([name, database]) => ({
      name,
      endpoint: database.endpoint(),
    })),
    () => true,
  );
  await fleet.poll();
  fleet.rest();
  expect(fleet.subscribersOf('top', 'p', 'downstream').map(({ connection }) => connection)).toEqual(['middle', 'end']);
  await onward.remove();
});

test('in a two-way setup, resync and repair refuse, since their changes would reach the publisher', async ({
  skip,
}) => {
  skip(oldest() < 16);
  const replica = await servers.replica({ schema, rows, options: 'origin = none' });
  await replica.sub.sql(`${DAMAGE}; CREATE PUBLICATION p FOR ALL TABLES`);
  const back = new Replica(replica.sub, replica.pub);
  await back.subscribe('origin = none, copy_data = false');
  for (const command of ['resync', 'repair']) {
    expect(await replica.cli(command, 't', '--yes')).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('back to the publisher'),
    });
  }
  await back.caughtUp();
  expect(await replica.pub.sql('SELECT count(*) FROM t')).toBe('5000');
  await back.remove();
});

test('a partition that is republished under its root is not swapped, since its TRUNCATE would not be sent on', async ({
  skip,
}) => {
  skip(oldest() < 13);
  const replica = await servers.replica({
    rows: 'INSERT INTO t VALUES (1)',
    schema: 'CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE t1 PARTITION OF t DEFAULT',
  });
  await replica.sub.sql('CREATE PUBLICATION onward FOR TABLE t WITH (publish_via_partition_root)');
  expect(await replica.cli('resync', 't1', '--yes', '--method', 'swap')).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('Use the fenced copy'),
  });
  await replica.sub.sql('DELETE FROM t');
  expect([(await replica.json('resync', 't1', '--yes')).method, await replica.differing('t')]).toEqual(['fenced', []]);
});

test('a table that is published in the middle of a resync is not left empty and ready', async () => {
  const replica = await servers.replica({
    schema: `${schema}; CREATE TABLE u (n int)`,
    rows: `${rows}; INSERT INTO u VALUES (1)`,
    publication: 'FOR TABLE t, o',
  });
  const reader = await openSession(replica.sub, 'BEGIN; TABLE t');
  const running = execute(resyncing(replica.link, { tables: ['t'], method: 'swap' }));
  await until(
    'the swap waits',
    async () => (await replica.sub.sql('SELECT count(*) FROM pg_locks WHERE NOT granted')) === '1',
  );
  await replica.pub.sql('ALTER PUBLICATION p ADD TABLE u');
  await reader.end();
  expect((await running).result.warnings).toEqual([expect.stringContaining('public.u was published meanwhile')]);
  expect((await replica.cli('status')).code).toBe(1);
  await resyncs(replica);
  await expectClean(replica, ['t', 'u']);
});

test('nor is one that is published while a fenced copy waits to subscribe', async () => {
  const replica = await servers.replica({
    schema: `${schema}; CREATE TABLE u (id int PRIMARY KEY); CREATE TABLE w (id int PRIMARY KEY)`,
    rows: `${rows}; INSERT INTO u VALUES (1); INSERT INTO w VALUES (1)`,
    publication: 'FOR TABLE t, o',
  });
  await replica.pub.sql('ALTER PUBLICATION p ADD TABLE u');
  const holder = await openSession(replica.sub, 'BEGIN; LOCK o');
  await replica.pub.sql('INSERT INTO o VALUES (0)');
  const running = execute(resyncing(replica.link, { tables: ['u'], method: 'fenced' }));
  await until('it waits for apply', async () =>
    replica.sub.sql("SELECT 1 FROM pg_stat_activity WHERE application_name = 'replica-lens' AND query ~ ' AS origin'"),
  );
  await replica.pub.sql('ALTER PUBLICATION p ADD TABLE w');
  await holder.end();
  expect((await running).result.warnings).toEqual([expect.stringMatching(/^public.w was published meanwhile/)]);
  await resyncs(replica);
  await expectClean(replica, ['u', 'w']);
});

test('another subscription that feeds the table is held while a resync is unfinished', async () => {
  const replica = await servers.replica({ schema, rows });
  const second = new Replica(
    await Database.create(servers.publisher, `${schema}; CREATE PUBLICATION p FOR TABLE t`),
    replica.sub,
  );
  await second.subscribe();
  const request = { tables: ['t'], predicates: { t: 'id < 10000' } };
  const held = async () => (await second.json('check')).findings.some(({ code }) => code === 'held');
  for (let step = 1; !(await held()); step++) {
    await until('its sessions have gone', () =>
      replica.sub.sql("SELECT 1 WHERE NOT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory')"),
    );
    expect(await killAfterStep('resync', replica.link, request, step)).toBe(true);
  }
  expect(await second.cli('resume', '--yes')).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('would lose rows'),
  });
  await resyncs(replica);
  await second.pub.sql('INSERT INTO t VALUES (20000, 1)');
  await second.caughtUp();
  expect(await replica.sub.sql('SELECT count(*) FROM t')).toBe('5001');
});

test('a plan that was read while a resync began does not overwrite its record', async () => {
  const replica = await servers.replica({ schema, rows });
  const plans = await Promise.all(['pause', 'resume'].map((kind) => prepare(controlling(kind, replica.link))));
  expect(await killAfterStep('resync', replica.link, { tables: ['t'] }, 5)).toBe(true);
  await until('its sessions have gone', async () =>
    replica.sub.sql("SELECT 1 WHERE NOT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory')"),
  );
  for (const plan of plans) await expect(execute(plan)).rejects.toThrow('has an unfinished resync');
  await resyncs(replica);
  await expectClean(replica);
});

test.for([
  ['an unknown table', {}, 'nope', /no table nope.*choose from public.o, public.t/],
  ['a missing column', { sub: 'ALTER TABLE t DROP a' }, 't', /cannot take the published column a/],
  [
    'a table that is no longer published',
    { pub: 'ALTER PUBLICATION p DROP TABLE o' },
    't',
    /public.o is subscribed but no longer published/,
  ],
  [
    'apply stuck on another table',
    { sub: 'ALTER TABLE o ADD CHECK (n > 0)', pub: 'INSERT INTO o VALUES (0)', fails: true },
    't',
    /stuck on public.o/,
  ],

  [
    'no free slot',
    {
      hog: "SELECT pg_create_physical_replication_slot('hog' || n, false, true) FROM generate_series(1, 40 - (SELECT count(*) FROM pg_replication_slots)) n",
    },
    't',
    /raise max_replication_slots/,
  ],
])(
  'refuses %s, and leaves everything as it was',
  async ([, { sub = '', pub = '', fails, hog = '' }, table, message]) => {
    const replica = await servers.replica({ schema, rows, publication: 'FOR TABLE t, o' });
    await replica.sub.sql(sub);
    await (fails ? replica.failing(() => replica.pub.sql(pub)) : replica.pub.sql(pub));
    const session = await openSession(replica.pub, hog);
    const { code, stderr } = await replica.cli('resync', table, '--yes', '--method', 'swap');
    await session.end();
    expect([code, stderr]).toEqual([2, expect.stringMatching(message)]);
    expect(
      await replica.property("subenabled, obj_description(oid, 'pg_subscription'), (SELECT count(*) FROM t)"),
    ).toBe('t||5000');
  },
);

test("refuses where row security would shorten the copy, as the subscription's own role", async () => {
  const replica = await servers.replica({
    schema,
    rows: `${rows}; CREATE ROLE sender LOGIN REPLICATION PASSWORD '${servers.publisher.password}'; GRANT SELECT ON t TO sender; ALTER TABLE t ENABLE ROW LEVEL SECURITY`,
  });
  await replica.sub.sql(
    `ALTER SUBSCRIPTION ${replica.name} CONNECTION '${servers.publisher.uri(replica.pub.name, 'sender')}'`,
  );
  await until(
    'it has reconnected',
    async () => (await replica.pub.sql("SELECT count(*) FROM pg_stat_replication WHERE usename = 'sender'")) === '1',
  );
  expect((await replica.cli('resync', 't', '--yes', '--method', 'swap')).stderr).toMatch(
    /Row security .* may hide rows from sender/,
  );
});

describe('interruptions, under writes', () => {
  async function expectUnfinished(replica) {
    const { code, subscriptions } = await replica.json('status');
    expect([code, subscriptions[0].findings.map((finding) => finding.code)]).toEqual([
      1,
      expect.arrayContaining(['resync-unfinished']),
    ]);
  }

  test.for(['swap', 'fenced'])('the client is killed after each step of the %s', async (method) => {
    const replica = await servers.replica({
      schema: `${schema}; CREATE TABLE child (id int PRIMARY KEY REFERENCES t)`,
      rows: `${rows}; INSERT INTO child VALUES (300)`,
    });
    const stop = startWriter(replica.pub, CHURN);
    const { steps } = (await prepare(resyncing(replica.link, { tables: ['t'], method }))).plan;
    for (let step = 1; step < steps.length; step += exhaustive ? 1 : 3) {
      await replica.sub.sql(DAMAGE);
      expect(await killAfterStep('resync', replica.link, { tables: ['t'], method }, step)).toBe(true);
      // The swap's first step only looks.
      if (step > 1 || method === 'fenced') await expectUnfinished(replica);
      await resyncs(replica, 't', '--method', method);
      expect(
        await replica.sub.sql(
          "SELECT count(*) FROM t WHERE id < 100; SELECT bool_and(convalidated) FROM pg_constraint WHERE contype = 'f'",
        ),
      ).toBe('99\nt');
    }
    await stop();
    await expectClean(replica, ['t', 'o', 'child']);
  });

  // It lets the swap's trial through, which is made on our own connection.
  const hold = (method) => `CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
    IF NEW.id = 50 AND (inet_client_port() IS NULL) = ${method === 'swap'} THEN PERFORM pg_advisory_xact_lock(1); END IF; RETURN NEW; END$$;
    CREATE TRIGGER hold BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION hold(); ALTER TABLE t ENABLE REPLICA TRIGGER hold`;

  test.for([
    ['swap', 'publisher'],
    ['swap', 'subscriber'],
    ['fenced', 'publisher'],
    ['fenced', 'subscriber'],
    ['repair', 'client'],
  ])('%s: the %s crashes in the middle of the copy', async ([method, victim]) => {
    const replica = await servers.replica({ schema, rows });
    await replica.sub.sql(`${DAMAGE}; ${hold(method)}`);
    const stop = startWriter(replica.pub, CHURN);
    const holder = await openSession(replica.sub, 'SELECT pg_advisory_lock(1)');
    const args = method === 'repair' ? ['repair', 't', '--yes'] : ['resync', 't', '--yes', '--method', method];
    await interruptCli(replica, args, async () => {
      await until(
        'the copy is held',
        async () =>
          (await replica.sub.sql("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted")) === '1',
      );
      await servers[victim]?.stop('immediate');
    });
    await holder.end();
    await servers[victim]?.start();
    if (method !== 'repair') await expectUnfinished(replica);
    const { code, stderr } = await replica.cli(...args);
    expect(code, stderr).toBe(0);
    await stop();
    await expectClean(replica);
  });
});
