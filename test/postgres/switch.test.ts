import { afterEach, beforeAll, expect, test } from 'vitest';
import { startApplication } from '../support/application';
import { dumpDifferences } from '../support/dump';
import { failAt } from '../support/failAt';
import { startPgBouncer } from '../support/pgbouncer';
import { exhaustive, openSession, Replica, useServers } from '../support/replica';
import { clientTool, Database, PASSWORD, run, until } from '../support/servers';
import { cli } from '../support/subscribe';

const servers = useServers(undefined, { max_prepared_transactions: 2 });
const schema = `CREATE TABLE orders (id serial PRIMARY KEY, note text); CREATE TABLE total (id int PRIMARY KEY, n int);
  GRANT ALL ON ALL TABLES IN SCHEMA public TO shop; GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO shop`;
const rows = 'INSERT INTO total VALUES (1, 0)';
const ORDER = 'WITH counted AS (UPDATE total SET n = n + 1) INSERT INTO orders DEFAULT VALUES RETURNING id';
const BLOCKING = ['cutover', '--block-writes', '--yes'];

beforeAll(async () => {
  for (const cluster of [servers.publisher, servers.subscriber])
    await new Database(cluster, 'postgres').sql(`CREATE ROLE shop LOGIN PASSWORD '${PASSWORD}'`);
});
const endings = [];
afterEach(async () => {
  for (const end of endings.splice(0)) await end();
});

function application({ pub, sub }, options?, uris = [pub, sub].map(({ cluster, name }) => cluster.uri(name, 'shop'))) {
  const app = startApplication(uris, async (pool) => (await pool.query(ORDER)).rows[0].id, options);
  endings.push(app.stop);
  return app;
}

async function expectNothingLost(app, primary) {
  await app.writes();
  const { acknowledged, errors } = await app.stop();
  expect(errors).toEqual([]);
  expect(await primary.sql('SELECT id FROM orders ORDER BY 1; SELECT n FROM total')).toBe(
    [...acknowledged.sort((a, b) => a - b), acknowledged.length].join('\n'),
  );
}

const wayBack = ({ pub, sub, name }) => servers.adopt(new Replica(sub, pub, `${name}_reverse`));
const psql = ({ cluster, uri }, sql) => `${clientTool(cluster, 'psql')} -Xq '${uri}' -c "${sql}"`;
const ours = (database) =>
  database.query(
    "SELECT (SELECT count(*) FROM pg_namespace WHERE nspname = 'replica_lens') + (SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal)",
  );
const findings = async (...databases) =>
  JSON.parse((await cli('check', '--json', ...databases.flatMap(({ uri }) => ['--db', uri]))).stdout).findings;
const codes = async (...databases) => (await findings(...databases)).map(({ code }) => code);
const WRITE = 'BEGIN; DELETE FROM orders WHERE false; ROLLBACK';

test('switches there and back under writers that never stop, and moves the block along', async () => {
  const replica = await servers.replica({ schema, rows });
  const before = await replica.pub.dump();
  const app = application(replica);
  await app.writes();
  const preview = await replica.json('cutover', '--block-writes');
  expect([preview.code, preview.predictedOutageMs > 0, await ours(replica.pub)]).toEqual([0, true, '0']);

  const done = await replica.json(...BLOCKING, '--reverse', ...app.onSwitch);
  expect(done).toMatchObject({ code: 0, outageMs: expect.any(Number) });
  await app.writes();
  const back = wayBack(replica);
  await expect(replica.pub.sql(WRITE)).rejects.toThrow(/database "\w+" has moved/);
  expect(await findings(replica.pub, replica.sub)).toContainEqual(
    expect.objectContaining({ code: 'database-moved', severity: 'note' }),
  );

  await back.succeeds(...BLOCKING, '--drop', ...app.onSwitch);
  await expectNothingLost(app, replica.pub);
  await expect(replica.sub.sql(WRITE)).rejects.toThrow('has moved');
  expect(dumpDifferences(await replica.pub.dump(), before)).toEqual([]);

  expect((await cli('cutover', '--unblock', '--yes', '--publisher', replica.sub.uri)).stderr).toContain(
    'never arrives there',
  );
  await replica.sub.sql(WRITE);
  expect(await ours(replica.sub)).toBe('0');
});

test('no kind of writer passes, while reads, the way back and our own repairs go on', async () => {
  const replica = await servers.replica({
    schema: `${schema}; CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE p1 PARTITION OF p DEFAULT;
      CREATE UNLOGGED TABLE "odd % 'name" (id int); CREATE VIEW v AS TABLE total`,
    rows,
  });
  const old = await openSession(replica.pub, 'BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM pg_class');
  await replica.succeeds(...BLOCKING, '--reverse');
  await expect(old.query(ORDER).finally(() => old.end())).rejects.toMatchObject({ code: '25006' });
  for (const sql of [
    'SET session_replication_role = replica; UPDATE total SET n = 1',
    'COPY total FROM STDIN;\n2\t2\n\\.',
    'TRUNCATE orders',
    'INSERT INTO p VALUES (1)',
    'INSERT INTO p1 VALUES (1)',
    'DELETE FROM v',
    `INSERT INTO "odd % 'name" VALUES (1)`,
  ])
    await expect(replica.pub.sql(sql), sql).rejects.toThrow('has moved');
  expect(await replica.pub.sql('TABLE v')).toBe('1|0');

  const back = wayBack(replica);
  await replica.sub.sql(`TRUNCATE orders; ${ORDER}; INSERT INTO p VALUES (1)`);
  expect(await back.differing('orders', 'total', 'p')).toEqual([]);
  for (const mending of [['repair'], ['resync', 'total'], ['resync', 'total', '--method', 'fenced']]) {
    await back.disable();
    await replica.sub.sql('UPDATE total SET n = n + 1');
    await replica.sub.sql(`SELECT pg_replication_slot_advance('${back.name}', pg_current_wal_lsn())`);
    await back.enable();
    expect(await back.differing('total')).toEqual(['total']);
    await back.succeeds(...mending, '--yes');
    expect(await back.differing('total')).toEqual([]);
    await expect(replica.pub.sql('DELETE FROM total')).rejects.toThrow('has moved');
  }
  await back.succeeds('check');
});

test('behind PgBouncer, clients see a pause and no error, whether it switches or gives up', async () => {
  const replica = await servers.replica({ schema, rows });
  const pooler = await startPgBouncer(replica.pub);
  endings.push(pooler.stop);
  const admin = (command) =>
    psql(
      { cluster: servers.publisher, uri: pooler.uris[0].replace(/\w+$/, 'pgbouncer') },
      `${command} ${command === 'RELOAD' ? '' : replica.pub.name}`,
    );
  const repoint = `sed -i "s/^\\(${replica.pub.name} =\\).*/\\1 host=$REPLICA_LENS_NEW_HOST port=$REPLICA_LENS_NEW_PORT dbname=$REPLICA_LENS_NEW_DATABASE/" ${pooler.file}`;
  const hooks = [
    '--on-abort',
    admin('RESUME'),
    '--on-switch',
    `${repoint} && ${admin('RELOAD')} && ${admin('RESUME')}`,
  ];
  const app = application(replica, { clients: 4 }, pooler.uris);
  await app.writes();

  const failed = await replica.cli(
    ...BLOCKING,
    ...hooks,
    '--on-block',
    `${admin('PAUSE')} && echo no way >&2 && false`,
  );
  expect([failed.code, failed.stderr]).toEqual([
    2,
    expect.stringContaining('The on-block command ended with code 1: no way'),
  ]);
  await app.writes();
  await replica.succeeds(...BLOCKING, ...hooks, '--on-block', admin('PAUSE'));
  await expectNothingLost(app, replica.sub);
  expect(app.seen.refused).toBe(0);
});

test('past the longest outage the writes go back, with nothing lost or left', async () => {
  const replica = await servers.replica({ schema: `${schema}; CREATE TABLE aborts (reason text PRIMARY KEY)`, rows });
  await replica.sub
    .sql(`CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NEW; END$$;
    CREATE TRIGGER stall BEFORE INSERT ON aborts FOR EACH ROW EXECUTE FUNCTION stall(); ALTER TABLE aborts ENABLE ALWAYS TRIGGER stall`);
  const holder = await openSession(replica.sub, 'SELECT pg_advisory_lock(7)');
  endings.push(() => holder.end());
  const app = application(replica, { pause: 5 });
  const limited = [
    ...BLOCKING,
    '--reverse',
    '--max-outage',
    '2',
    '--ignore',
    'trigger public.aborts.stall',
    '--on-abort',
    psql(replica.pub, "INSERT INTO aborts VALUES ('$REPLICA_LENS_EVENT ' || now())"),
    ...app.onSwitch,
  ];

  const { code, stderr } = await replica.cli(
    ...limited,
    '--on-block',
    psql(replica.pub, "INSERT INTO aborts VALUES ('stall')"),
  );
  expect([code, stderr]).toEqual([
    2,
    expect.stringMatching(/not made within the longest outage allowed, 2 s.*Wait until the subscriber has every write/),
  ]);
  expect([app.seen.refused > 0, app.switches()]).toEqual([true, 0]);
  await holder.query('SELECT pg_advisory_unlock(7)');
  expect((await replica.cli(...limited, '--on-block', 'sleep 600')).stderr).toContain('not made within');

  await expectNothingLost(app, replica.pub);
  expect([
    await replica.differing('orders', 'total'),
    await ours(replica.pub),
    await replica.pub.sql("SELECT count(*) FROM aborts WHERE reason ~ '^abort '"),
  ]).toEqual([[], '0', '2']);
  expect([
    await replica.property("subenabled, obj_description(oid, 'pg_subscription')"),
    await replica.sub.sql('SELECT pubname FROM pg_publication UNION ALL SELECT slot_name FROM pg_replication_slots'),
  ]).toEqual(['t|', '']);
});

test('a transaction under way is waited for and arrives; one that never ends is named, and holds up nobody', async () => {
  const replica = await servers.replica({ schema, rows });
  const prepare = [
    '--on-block',
    psql(replica.pub, "BEGIN; INSERT INTO orders (note) VALUES ('late'); PREPARE TRANSACTION 'late'"),
  ];
  const isWaiting = async () =>
    (await replica.pub.query("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid IS NULL")) === '1';
  const giving = replica.cli(...BLOCKING, '--max-outage', '2', ...prepare);
  await until('it is prepared', isWaiting);
  await replica.pub.sql(ORDER);
  await until(
    'it gives up, and removes its triggers',
    async () => (await replica.pub.query('SELECT count(*) FROM pg_trigger')) === '1',
  );
  await replica.pub.sql("ROLLBACK PREPARED 'late'");
  expect((await giving).stderr).toMatch(/does not end \(a prepared transaction\)/);

  const switching = replica.succeeds(...BLOCKING, '--max-outage', '60', ...prepare);
  await until('it is prepared', isWaiting);
  await replica.pub.sql("COMMIT PREPARED 'late'");
  await switching;
  expect(await replica.sub.sql("SELECT count(*) FROM orders WHERE note = 'late'; SELECT count(*) FROM orders")).toBe(
    '1\n2',
  );
});

test.for([
  ['CREATE TABLE late (id int PRIMARY KEY)', 'schema has changed'],
  ['ALTER TABLE total ALTER n TYPE int USING n + 1', 'schema has changed'],
  ['CREATE UNIQUE INDEX ON orders (note)', 'schema has changed'],
  ['REVOKE SELECT ON orders FROM shop', 'schema has changed'],
  ['TRUNCATE total', 'TRUNCATE is not published'],
  ['ALTER TABLE orders DISABLE TRIGGER USER', 'was disabled or dropped'],
])('%s at the last moment stops the switch', async ([ddl, message]) => {
  const replica = await servers.replica({
    schema,
    rows,
    publication: "FOR ALL TABLES WITH (publish = 'insert, update, delete')",
  });
  const { code, stderr } = await replica.cli(...BLOCKING, '--on-block', psql(replica.pub, ddl));
  expect([code, stderr, await replica.property('subenabled'), await ours(replica.pub)]).toEqual([
    2,
    expect.stringContaining(message),
    't',
    '0',
  ]);
});

test('a row that never holds still is compared while the writes are blocked', async () => {
  const replica = await servers.replica({ schema, rows });
  await replica.sub
    .sql(`CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN NEW.n = -1; RETURN NEW; END$$;
    CREATE TRIGGER spoil BEFORE UPDATE ON total FOR EACH ROW EXECUTE FUNCTION spoil(); ALTER TABLE total ENABLE ALWAYS TRIGGER spoil`);
  const app = application(replica, { clients: 3 });
  await app.writes();
  const { code, stderr } = await replica.cli(...BLOCKING, '--ignore', 'trigger public.total.spoil');
  expect([code, stderr]).toEqual([2, expect.stringMatching(/public.total.*repair/)]);
  await expectNothingLost(app, replica.pub);
});

test('a part of a database is blocked by itself, by an owner who is no superuser', async () => {
  const replica = await servers.replica({
    schema: 'CREATE TABLE t (id serial PRIMARY KEY); ALTER TABLE t OWNER TO shop',
    publication: 'FOR TABLE t',
  });
  await replica.pub.sql('CREATE TABLE stays (id int)');
  const asShop = ['--publisher', servers.publisher.uri(replica.pub.name, 'shop')];
  expect((await replica.cli(...BLOCKING, ...asShop)).stderr).toContain('GRANT CREATE ON DATABASE');
  await replica.pub.sql(`GRANT CREATE ON DATABASE ${replica.pub.name} TO shop; ALTER ROLE shop REPLICATION`);
  endings.push(() => replica.pub.sql('ALTER ROLE shop NOREPLICATION'));
  expect(await replica.succeeds(...BLOCKING, ...asShop)).toContain('a part of the database, without public.stays');
  await expect(replica.pub.sql('INSERT INTO t DEFAULT VALUES')).rejects.toThrow('table "t" has moved');
  await replica.pub.sql('INSERT INTO stays VALUES (1)');

  await replica.succeeds(...BLOCKING, ...asShop);
  expect(await replica.property('subenabled')).toBe('f');
  await replica.succeeds('cutover', '--unblock', '--yes', ...asShop);
  expect(await ours(replica.pub)).toBe('0');
});

test('an on-switch command that fails, or outlives us, is not run again, and the cutover is finished', async () => {
  const replica = await servers.replica({ schema, rows });
  const count = psql(replica.sub, 'UPDATE total SET n = n + 1');
  const killed = await run(process.execPath, [
    'dist/cli.js',
    ...BLOCKING,
    '--reverse',
    ...replica.flags,
    '--on-switch',
    `${count}; kill -9 $PPID`,
  ]);
  expect([killed.code, await codes(replica.pub, replica.sub)]).toEqual([
    'SIGKILL',
    expect.arrayContaining(['cutover-unfinished', 'writes-blocked']),
  ]);
  expect((await replica.cli('cutover', '--unblock', '--yes')).stderr).toContain('run the cutover again');
  await replica.succeeds('cutover', '--yes', '--on-switch', count);
  const back = wayBack(replica);
  expect([await back.differing('total'), await replica.pub.sql('SELECT n FROM total')]).toEqual([[], '1']);

  const { code, stderr } = await back.cli(...BLOCKING, '--drop', '--on-switch', 'exit 3');
  expect([code, stderr, await back.property('1')]).toEqual([
    2,
    expect.stringContaining('The switch is made. The on-switch command ended with code 3'),
    '',
  ]);
  await replica.pub.sql(WRITE);
});

async function killBefore(replica, title, args) {
  const step =
    (await replica.json(...args.filter((arg) => arg !== '--yes'))).plan.steps.findIndex((each) =>
      each.title.startsWith(title),
    ) + 1;
  expect(
    (await run(process.execPath, ['out/killAt.js', JSON.stringify([[...args, ...replica.flags], step])])).code,
  ).toBe('SIGKILL');
}

test('a crash of the publisher neither sets nor lifts the block', async () => {
  const old = await servers.further();
  const replica = await Replica.create(old, servers.subscriber, { schema: 'CREATE TABLE orders (id int PRIMARY KEY)' });
  const crash = () => old.stop('immediate').then(() => old.start());
  await killBefore(replica, 'Block the writes', BLOCKING);
  await replica.pub.sql('INSERT INTO orders VALUES (1)');
  await crash();
  await replica.pub.sql(WRITE);
  await replica.succeeds(...BLOCKING, '--drop');
  await crash();
  await expect(replica.pub.sql(WRITE)).rejects.toThrow('has moved');
});

test('a cutover that was killed in its outage lets the writes go on while it checks again', async () => {
  const replica = await servers.replica({ schema, rows });
  await killBefore(replica, 'Switch', BLOCKING);
  await replica.sub.sql('DELETE FROM total');
  const { stderr } = await replica.cli(
    ...BLOCKING,
    '--on-abort',
    psql(replica.pub, "INSERT INTO orders (note) VALUES ('resumed')"),
  );
  expect([stderr, await replica.pub.sql('SELECT note FROM orders')]).toEqual([
    expect.stringMatching(/takes writes again.*Data is verified/),
    'resumed',
  ]);
});

test('tidying up after an earlier move leaves the block of a later one alone', async () => {
  const first = await servers.replica({ schema, rows });
  await first.succeeds(...BLOCKING);
  await first.sub.sql('CREATE PUBLICATION p FOR ALL TABLES');
  const second = servers.adopt(new Replica(first.sub, await Database.create(servers.publisher, schema)));
  await second.subscribe();
  await second.succeeds(...BLOCKING, '--drop');
  await first.succeeds('cutover', '--drop', '--yes');
  for (let i = 0; i < 2; i++)
    await cli('cutover', '--unblock', '--yes', '--publisher', first.pub.uri, '--subscriber', first.sub.uri);
  await expect(first.sub.sql(WRITE)).rejects.toThrow('has moved');
});

test('undoing an interrupted way back leaves only one side that takes writes', async () => {
  const replica = await servers.replica({ schema, rows });
  await replica.succeeds(...BLOCKING, '--reverse');
  const back = wayBack(replica);
  await killBefore(back, 'Record that the subscriber may take writes', BLOCKING);
  await back.succeeds('cutover', '--unblock', '--yes');
  await replica.sub.sql(ORDER);
  await expect(replica.pub.sql(WRITE)).rejects.toThrow('has moved');
  expect(await back.differing('orders')).toEqual([]);
});

const ENDINGS = exhaustive
  ? [['a kill', 'undone'], ...['a kill', 'an error', 'a lost connection'].map((how) => [how, 'finished'])]
  : [['a kill', 'finished or undone']];
test.for(ENDINGS)(
  'after %s at any step it can be %s, and no commit is lost',
  { timeout: 600_000 },
  async ([how, ending]) => {
    for (let step = 1; ; step++) {
      const replica = await servers.replica({ schema, rows });
      const app = application(replica, { clients: 1, pause: 20 });
      const command = [...BLOCKING, '--reverse', ...app.onSwitch];
      const args = [...command, ...replica.flags];
      const cut = [replica.pub, replica.sub].map(({ cluster, uri }) => [clientTool(cluster, 'psql'), uri]);
      const { code } =
        how === 'a kill'
          ? await run(process.execPath, ['out/killAt.js', JSON.stringify([args, step])])
          : await failAt(args, step, how, cut);
      const back = wayBack(replica);
      if (!code) return expect(step).toBeGreaterThan(12);

      const isBlocked = await replica.pub.query(WRITE).then(
        () => false,
        () => true,
      );
      const isSwitched = (await replica.property('subenabled')) === 'f';
      if (how !== 'a kill')
        expect([isBlocked, (await ours(replica.pub)) !== '0'], `step ${step}`).toEqual([isSwitched, isSwitched]);
      if (isSwitched) expect(await codes(replica.pub, replica.sub), `step ${step}`).toContain('cutover-unfinished');
      else if (isBlocked)
        await until('it is seen', async () =>
          (await findings(replica.pub)).some(({ code, severity }) => code === 'writes-blocked' && severity === 'error'),
        );
      else if ((await ours(replica.pub)) !== '0')
        expect(await codes(replica.pub, replica.sub)).toEqual(
          expect.arrayContaining(['write-block-left', 'cutover-interrupted']),
        );

      const isUndone = (ending === 'undone' || (ending !== 'finished' && step % 2 === 1)) && !app.switches();
      await replica.succeeds(...(isUndone ? ['cutover', '--unblock', '--yes'] : command));
      expect(app.switches(), `step ${step}`).toBe(isUndone ? 0 : 1);
      await expectNothingLost(app, isUndone ? replica.pub : replica.sub);
      expect(await (isUndone ? replica : back).differing('orders', 'total'), `step ${step}`).toEqual([]);
      if (isUndone)
        expect([await ours(replica.pub), await replica.sub.query('SELECT count(*) FROM pg_replication_slots')]).toEqual(
          ['0', '0'],
        );
      if (ending === 'undone' && !isUndone) return;
      for (const each of [replica, back]) await each.remove();
    }
  },
);
