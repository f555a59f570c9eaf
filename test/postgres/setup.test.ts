import { describe, expect, test } from 'vitest';
import { execute, prepare } from '../../src/engine/plan/runner';
import { settingUp } from '../../src/engine/workflows/setup/run';
import { dumpDifferences, schemaDifferences } from '../support/dump';
import { failAt } from '../support/failAt';
import { exhaustive, killAfterStep, openSession, Replica, startWriter, useServers } from '../support/replica';
import { Database, PASSWORD, startCluster, until } from '../support/servers';
import { cli } from '../support/subscribe';

const previewSetup = async (link, request) => (await prepare(settingUp(link, request, undefined))).plan;
const servers = useServers(undefined, { log_statement: 'ddl' });
const SHOP = `
  CREATE TYPE mood AS ENUM ('new');
  CREATE TABLE parent (id serial PRIMARY KEY, name text NOT NULL UNIQUE, old int NOT NULL DEFAULT 0, m mood);
  CREATE TABLE child (id bigint GENERATED ALWAYS AS IDENTITY, parent int NOT NULL REFERENCES parent, n int CHECK (n > 0));
  CREATE UNIQUE INDEX child_id ON child (id); ALTER TABLE child REPLICA IDENTITY USING INDEX child_id; CREATE INDEX ON child (parent);
  CREATE FUNCTION double() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.n := NEW.n * 2; RETURN NEW; END';
  CREATE TRIGGER double BEFORE INSERT ON child FOR EACH ROW EXECUTE FUNCTION double();
  CREATE POLICY own ON child USING (n > 0); CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM child;
  INSERT INTO parent (name) SELECT 'p' || generate_series(1, 500); INSERT INTO child (parent, n) SELECT id, id FROM parent`;
const WRITE =
  "WITH p AS (INSERT INTO parent (name) VALUES ('w$n') RETURNING id) INSERT INTO child (parent, n) SELECT id, 1 FROM p; UPDATE child SET n = n + 1 WHERE id = 1";
const SETUP = ['--publication', 'p', '--yes'];

const blank = (sql = `${SHOP}; CREATE PUBLICATION p FOR ALL TABLES`, subscriberSql = '') =>
  servers.blank(sql, subscriberSql);
const slots = (replica) =>
  replica.pub.sql('SELECT count(*) FROM pg_replication_slots WHERE database = current_database()');

async function expectReplica(replica, tables = ['parent', 'child']) {
  expect(await replica.differing(...tables)).toEqual([]);
  expect(await schemaDifferences(replica.sub, replica.pub)).toEqual([]);
  expect([await replica.property("subenabled, obj_description(oid, 'pg_subscription')"), await slots(replica)]).toEqual(
    ['t|', '1'],
  );
}

test('takes an empty database to a verified replica under writes, in the order of its plan', async () => {
  const replica = await blank(SHOP);
  const script = await replica.succeeds('setup', '--publication', 'p', '--all-tables');
  expect(script).toMatch(
    /CREATE TABLE[^]*USING INDEX child_id[^]*CREATE PUBLICATION[^]*CREATE SUBSCRIPTION[^]*replication_slot[^]*CONCURRENTLY child_parent_idx[^]*FOREIGN KEY[^]*ANALYZE/,
  );
  expect(script).not.toContain(PASSWORD);
  expect(await replica.pub.sql('SELECT count(*) FROM pg_publication')).toBe('0');
  const stop = startWriter(replica.pub, WRITE);
  expect(await replica.succeeds('setup', ...SETUP, '--all-tables')).toContain('2 of 2 tables verified equal');
  await stop();
  await expectReplica(replica);
  expect(
    await replica.sub.sql(
      "SELECT nextval('parent_id_seq') > 500, (SELECT count > 0 FROM totals), (SELECT count(*) > 0 FROM pg_stats WHERE tablename = 'child')",
    ),
  ).toBe('t|t|t');
  expect(await replica.succeeds('setup', ...SETUP)).toContain('already has every published table');
  expect(servers.subscriber.log).not.toContain(PASSWORD);
  await replica.succeeds('check');
});

test('publishes chosen tables in the same cluster, and later adds newly published ones', async () => {
  const pub = await Database.create(servers.publisher, `${SHOP}; CREATE TABLE private (secret text)`);
  const replica = servers.adopt(new Replica(pub, await Database.create(servers.publisher)));
  await replica.succeeds('setup', ...SETUP, '--table', 'PARENT');
  await replica.sub.sql('CREATE INDEX own_index ON parent (old)');
  await pub.sql('ALTER PUBLICATION p ADD TABLE child');
  const stop = startWriter(pub, WRITE);
  await replica.succeeds('setup', '--yes');
  await stop();
  expect(await replica.differing('parent', 'child')).toEqual([]);
  const args = ['-s', '-t', 'child'];
  expect(dumpDifferences(await replica.sub.dump(args), await pub.dump(args))).toEqual([]);
  expect(await replica.sub.sql("SELECT to_regclass('private'), to_regclass('own_index')")).toBe('|own_index');
});

test('an address that leads to another server is named as the cause, and can be corrected', async () => {
  const replica = await blank();
  const other = await Database.create(servers.publisher, 'CREATE PUBLICATION p');
  expect((await replica.cli('setup', ...SETUP, '--source', other.uri)).stderr).toMatch(
    /with the right address.*Use --source/,
  );
  await replica.succeeds('setup', ...SETUP, '--source', replica.pub.uri);
  await expectReplica(replica);
});

test('rows that only the subscriber has are reported, not deleted', async () => {
  const replica = await blank();
  const { steps } = await previewSetup(replica.link, { publication: 'p', subscription: replica.name });
  await killAfterStep(
    'setup',
    replica.link,
    { publication: 'p', subscription: replica.name },
    steps.findIndex(({ title }) => title?.startsWith('Verify')),
  );
  await replica.sub.sql("INSERT INTO parent VALUES (9999, 'local')");
  expect(await replica.cli('setup', ...SETUP)).toMatchObject({
    code: 1,
    stdout: expect.stringContaining('public.parent: 1 extra'),
  });
  expect(await replica.sub.sql('SELECT name FROM parent WHERE id = 9999')).toBe('local');
});

describe('the preflight refuses, with nothing changed,', () => {
  const table = 'CREATE TABLE t (id int PRIMARY KEY)';
  const role = (name, more = '') => `CREATE ROLE ${name} LOGIN ${more} PASSWORD '${PASSWORD}'`;
  const as = (database, name) => database.cluster.uri(database.name, name);
  test.for([
    [
      'a table without a replica identity',
      'CREATE TABLE t (id int)',
      '',
      /public.t is not fit to publish.*UPDATE and DELETE fail/,
    ],
    ['a target with rows', table, `${table}; INSERT INTO t VALUES (1)`, /public.t is not empty/],
    [
      'a role that cannot read',
      `${table}; ${role('blind', 'REPLICATION')}`,
      '',
      /GRANT SELECT ON public.t TO blind/,
      (r) => ['--source', as(r.pub, 'blind')],
    ],
    [
      'row security',
      `${table}; ${role('filtered', 'REPLICATION')}; GRANT SELECT ON t TO filtered; ALTER TABLE t ENABLE ROW LEVEL SECURITY`,
      '',
      /Row security .* BYPASSRLS/,
      (r) => ['--source', as(r.pub, 'filtered')],
    ],
    [
      'a role that may not publish',
      `${table}; ${role('meek')}`,
      '',
      /GRANT CREATE ON DATABASE.*ALTER ROLE meek REPLICATION/,
      (r) => ['--publisher', as(r.pub, 'meek')],
    ],
    [
      'a role that may not subscribe',
      table,
      role('mild'),
      /GRANT CREATE ON DATABASE \w+ TO mild/,
      (r) => ['--subscriber', as(r.sub, 'mild')],
    ],
    [
      'an address that the subscriber cannot use',
      table,
      '',
      /cannot subscribe .*password authentication failed/,
      (r) => ['--source', r.pub.uri.replace(PASSWORD, 'wrong')],
    ],
    ['one database on both sides', table, '', /same database/, (r) => ['--subscriber', r.pub.uri]],
    [
      'an extension that is not there',
      `CREATE EXTENSION citext; UPDATE pg_extension SET extname = 'absent' WHERE extname = 'citext'; CREATE TABLE t (id citext PRIMARY KEY)`,
      '',
      /no files for extension absent/,
    ],
  ])('%s', async ([, publisherSql, subscriberSql, message, flags = () => []]) => {
    const replica = await blank(publisherSql, subscriberSql);
    const before = await replica.sub.dump();
    const { code, stderr } = await replica.cli('setup', ...SETUP, '--table', 't', ...flags(replica));
    expect([code, stderr]).toEqual([2, expect.stringMatching(message)]);
    expect([await replica.sub.dump(), await replica.property('1'), await slots(replica)]).toEqual([before, '', '0']);
    expect(await replica.pub.sql('SELECT count(*) FROM pg_publication')).toBe('0');
  });

  test('a version of an extension that is not there, unless another major version brings its own', async () => {
    const replica = await blank(
      `CREATE EXTENSION citext; UPDATE pg_extension SET extversion = '9.9' WHERE extname = 'citext'; CREATE TABLE t (id citext PRIMARY KEY)`,
    );
    const before = await replica.sub.dump();
    const { code, stderr } = await replica.cli('setup', ...SETUP, '--table', 't');
    if (servers.publisher.version !== servers.subscriber.version) {
      const isOwn = "SELECT installed_version = default_version FROM pg_available_extensions WHERE name = 'citext'";
      return expect([code, await replica.sub.sql(isOwn)]).toEqual([0, 't']);
    }
    expect([code, stderr]).toEqual([2, expect.stringMatching(/no files for extension citext/)]);
    expect([await replica.sub.dump(), await replica.property('1'), await slots(replica)]).toEqual([before, '', '0']);
    expect(await replica.pub.sql('SELECT count(*) FROM pg_publication')).toBe('0');
  });

  test("no free slot, and another subscriber's slot of the same name", async () => {
    const replica = await blank();
    const hog = await openSession(
      replica.pub,
      `SELECT pg_create_physical_replication_slot(CASE n WHEN 1 THEN '${replica.name}' ELSE 'hog' || n END, false, true)
       FROM generate_series(1, 39 - (SELECT count(*)::int FROM pg_replication_slots)) n`,
    );
    const { stderr } = await replica.cli('setup', ...SETUP);
    await hog.query('SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE temporary');
    await hog.end();
    expect(stderr).toMatch(/already has a slot.*raise max_replication_slots/);
  });
});

test.runIf(exhaustive)(
  'killed after any step, it goes on from where the servers stand',
  async () => {
    const replica = await blank(SHOP);
    const request = { publication: 'p', subscription: replica.name, tables: 'all' };
    const stop = startWriter(replica.pub, WRITE, 20);
    const { steps } = await previewSetup(replica.link, request);
    let kills = 0;
    // Each run gets one step further than the one before it: into the plan that is left, which is shorter.
    for (let step = 2; kills < 3 * steps.length; kills++) {
      const left = (await previewSetup(replica.link, request)).steps.length;
      if (!(await killAfterStep('setup', replica.link, request, step))) break;
      await until(
        'its sessions have gone',
        async () => (await replica.sub.sql("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'")) === '0',
      );
      if (await replica.property('1')) expect((await replica.cli('status')).stdout).toContain('Set-up not finished');
      if ((await previewSetup(replica.link, request)).steps.length >= left) step++;
    }
    await stop();
    expect(kills).toBeGreaterThan(8);
    await expectReplica(replica);
  },
  400_000,
);

const SLOW = 'CREATE TABLE slow (id int PRIMARY KEY)';
// A trigger that waits stands in for a long copy. It holds no lock that a reader would meet.
const GATE = `${SLOW}; CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN WHILE NOT pg_try_advisory_xact_lock_shared(7) LOOP PERFORM pg_sleep(0.05); END LOOP; RETURN NEW; END';
  CREATE TRIGGER gate BEFORE INSERT ON slow FOR EACH ROW EXECUTE FUNCTION gate(); ALTER TABLE slow ENABLE ALWAYS TRIGGER gate`;

async function midCopy(request = {}, consent = async () => undefined, signal?) {
  const replica = await blank(
    `${SHOP}; ${GATE}; INSERT INTO slow VALUES (1); CREATE PUBLICATION p FOR ALL TABLES`,
    GATE,
  );
  const gate = await openSession(replica.sub, 'SELECT pg_advisory_lock(7)');
  const running = execute(
    settingUp(replica.link, { publication: 'p', subscription: replica.name, ...request }, consent),
    { signal },
  ).then(({ result }) => result);
  running.catch(() => undefined);
  await until(
    'the other tables are ready',
    async () => (await replica.sub.sql("SELECT count(*) FROM pg_subscription_rel WHERE srsubstate = 'r'")) === '2',
  );
  return { replica, running, release: () => gate.end() };
}

test.for([
  [
    'new columns, a new label and a new table',
    "ALTER TABLE parent ADD r float8 NOT NULL DEFAULT random(); ALTER TYPE mood ADD VALUE 'old'; UPDATE parent SET m = 'old' WHERE id < 9; CREATE TABLE late AS SELECT 1 AS id; ALTER TABLE late ADD PRIMARY KEY (id); CREATE INDEX ON parent (r)",
  ],
  [
    'a column that came and went, and a dropped one',
    'ALTER TABLE parent ADD brief int; UPDATE parent SET brief = 1 WHERE id = 1; ALTER TABLE parent DROP brief, DROP old',
  ],
  [
    'a rename, and a rewrite to another type',
    "ALTER TABLE parent RENAME m TO feeling; ALTER TABLE parent ALTER old DROP DEFAULT, ALTER old DROP NOT NULL, ALTER old TYPE uuid USING md5(id::text)::uuid; UPDATE parent SET feeling = 'new' WHERE id < 5",
  ],
])('DDL during the copy is brought across with consent: %s', async ([, ddl]) => {
  const asked = [];
  const { replica, running, release } = await midCopy(
    { drop: true },
    async (_plan, statements) => void asked.push(...statements),
  );
  const stop = startWriter(replica.pub, WRITE, 20);
  await replica.pub.sql(ddl);
  await until('consent is asked', () => asked.length);
  expect(
    await replica.pub.sql(
      "SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE application_name = 'replica-lens' AND locktype = 'relation' AND relation >= 16384 AND xact_start < now() - interval '5 s'",
    ),
  ).toBe('0');
  await release();
  expect((await running).differences).toEqual([]);
  await stop();
  await expectReplica(replica, ['parent', 'child', 'slow', ...(ddl.includes('late') ? ['late'] : [])]);
});

test('without consent no DDL runs; a copy under way is no problem; abandoning leaves no slot', async () => {
  const { replica, running, release } = await midCopy({}, () => Promise.reject(new Error('declined')));
  await until('the copy is seen', async () =>
    (await replica.json('check')).findings.map(({ code }) => code).includes('setup-running'),
  );
  await replica.pub.sql('ALTER TABLE parent ADD unwanted int');
  await expect(running).rejects.toThrow('declined');
  expect(await replica.sub.dump()).not.toContain('unwanted');
  await release();
  await replica.sub.sql('CREATE TABLE own () INHERITS (parent); INSERT INTO own SELECT * FROM ONLY parent LIMIT 1');
  await replica.succeeds('setup', '--abandon', '--drop', '--yes');
  expect(await replica.sub.sql('SELECT count(*) FROM own'), "the subscriber's own child keeps its row").toBe('1');
  await replica.sub.sql('DROP TABLE own');
  expect([
    await slots(replica),
    await replica.property('1'),
    await replica.sub.sql('SELECT count(*) FROM parent'),
  ]).toEqual(['0', '', '0']);
  await replica.succeeds('setup', ...SETUP);
  await expectReplica(replica);
  expect((await cli('setup', '--abandon', ...replica.flags)).stderr).toContain('no unfinished set-up');
});

test('a publisher without tables is refused, since the sides are likely swapped', async () => {
  const replica = await servers.blank('');
  expect(await replica.cli('setup', '--publication', 'p', '--all-tables', '--yes')).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('no table to replicate'),
  });
});

test('a table comes with its inheritance children', async () => {
  const replica = await blank(
    'CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE heir (PRIMARY KEY (id)) INHERITS (t); INSERT INTO heir VALUES (1)',
  );
  await replica.succeeds('setup', ...SETUP, '--table', 't');
  await replica.pub.sql('INSERT INTO heir VALUES (2)');
  expect([await replica.differing('t'), (await replica.cli('check')).code]).toEqual([[], 0]);
});

test.for([
  [
    'FULL with a type that has no equality',
    'CREATE TABLE t (j json); ALTER TABLE t REPLICA IDENTITY FULL',
    /json has no equality/,
  ],
  [
    'FULL with a generated column, from 18',
    'CREATE TABLE t (id int NOT NULL UNIQUE, g int GENERATED ALWAYS AS (id) STORED); ALTER TABLE t REPLICA IDENTITY FULL',
    /generated column g.*USING INDEX t_id_key/,
    18,
  ],
])('what a check would reject is refused beforehand: %s', async ([, sql, message, since = 12], { skip }) => {
  skip(servers.publisher.version < since);
  const replica = await blank(sql);
  expect(await replica.cli('setup', ...SETUP, '--all-tables')).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(message),
  });
  expect(await replica.pub.sql('SELECT count(*) FROM pg_publication')).toBe('0');
});

test('every obstacle is named at once, and nothing is changed', async () => {
  const replica =
    await servers.blank(`CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (id int PRIMARY KEY); CREATE VIEW v AS TABLE u;
    CREATE FUNCTION refused() RETURNS int LANGUAGE sql AS 'SELECT 1'; `);
  await replica.sub.sql(`CREATE FUNCTION veto() RETURNS event_trigger LANGUAGE plpgsql AS $$BEGIN
      IF EXISTS (SELECT FROM pg_event_trigger_ddl_commands() WHERE object_identity IN ('public.u', 'public.refused()')) THEN RAISE 'vetoed %', tg_tag; END IF; END$$;
    CREATE EVENT TRIGGER veto ON ddl_command_end EXECUTE FUNCTION veto()`);
  await replica.pub.sql(
    `CREATE ROLE unfit LOGIN REPLICATION PASSWORD '${PASSWORD}'; GRANT CREATE ON DATABASE ${replica.pub.name} TO unfit`,
  );
  const before = await replica.sub.dump();
  const { code, stderr } = await replica.cli(
    'setup',
    '--publication',
    'p',
    '--all-tables',
    '--yes',
    '--publisher',
    servers.publisher.uri(replica.pub.name, 'unfit'),
  );
  expect([code, await replica.sub.dump()]).toEqual([2, before]);
  for (const obstacle of [
    /relation public.u: vetoed CREATE TABLE/,
    /function public.refused\(\): vetoed/,
    /publication p: must be superuser/,
    /GRANT SELECT ON public.t/,
    /that depend on those/,
  ])
    expect(stderr).toMatch(obstacle);
});

test('checks that are NOT VALID come after the rows that they spare', async () => {
  const replica = await servers.blank(`CREATE DOMAIN amount AS int; CREATE TYPE pair AS (n amount);
    CREATE TABLE t (id int PRIMARY KEY, n amount, p pair) PARTITION BY RANGE (id); CREATE TABLE t1 PARTITION OF t DEFAULT;
    CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (PRIMARY KEY (id)) INHERITS (parent);
    INSERT INTO t VALUES (-1, -1, ROW(-1)); INSERT INTO child VALUES (-1);
    ALTER TABLE t ADD CHECK (id > 0) NOT VALID; ALTER TABLE parent ADD CHECK (id > 0) NOT VALID; ALTER DOMAIN amount ADD CHECK (VALUE > 0) NOT VALID`);
  await replica.succeeds('setup', '--publication', 'p', '--all-tables', '--yes');
  const unchecked =
    'SELECT conname, conrelid::regclass::text, conislocal FROM pg_constraint WHERE NOT convalidated ORDER BY 1, 2';
  expect([await replica.differing('t', 'parent'), await replica.sub.sql(unchecked)]).toEqual([
    [],
    await replica.pub.sql(unchecked),
  ]);
});

test("a table that an extension has filled gets the publisher's rows", async () => {
  const filled =
    "CREATE EXTENSION citext; CREATE TABLE units (id int PRIMARY KEY); INSERT INTO units VALUES (1); ALTER EXTENSION citext ADD TABLE units; UPDATE pg_extension SET extconfig = ARRAY['units'::regclass::oid], extcondition = '{WHERE id > 100}' WHERE extname = 'citext'";
  const replica = await servers.blank(
    `${filled}; INSERT INTO units VALUES (101); CREATE TABLE t (id int PRIMARY KEY)`,
    `${filled}; INSERT INTO units VALUES (102)`,
  );
  const setup = ['setup', '--publication', 'p', '--all-tables', '--yes'];
  expect((await replica.cli(...setup)).stderr).toContain('public.units holds more than its extension put there');
  await replica.sub.sql('DELETE FROM units WHERE id = 102');
  await replica.succeeds(...setup);
  expect(await replica.differing('units')).toEqual([]);
  await replica.succeeds('cutover', '--block-writes', '--reverse', '--yes');
  await new Replica(replica.sub, replica.pub).remove();
});

test('a materialized view whose function the new version cannot run says why', async () => {
  const [old, fresh] = await Promise.all([14, 18].map((version) => servers.further(startCluster(version))));
  const schema = `CREATE TABLE t (id int PRIMARY KEY); CREATE FUNCTION total() RETURNS int8 STABLE LANGUAGE sql AS 'SELECT count(*) FROM t';
    CREATE MATERIALIZED VIEW m AS SELECT total()`;
  const replica = new Replica(await Database.create(old, schema), await Database.create(fresh));
  const setup = ['setup', '--publication', 'p', '--all-tables', '--yes'];
  expect((await replica.cli(...setup)).stderr).toMatch(
    /nothing was changed.*public.m: relation "t" does not exist.*SET search_path/,
  );
  await replica.pub.sql('ALTER FUNCTION total SET search_path = public');
  await replica.succeeds(...setup);
});

test('more tables than the lock table holds are refused before anything is made, with the setting that would do', async () => {
  const small = {
    max_locks_per_transaction: 10,
    max_connections: 10,
    max_prepared_transactions: 0,
    autovacuum_max_workers: 1,
    max_worker_processes: 8,
    max_wal_senders: 1,
  };
  const cluster = await servers.further(startCluster(servers.subscriber.version, small));
  const tables = Array.from({ length: 201 }, (_, i) => `CREATE TABLE t${i} (id int PRIMARY KEY)`).join(';');
  const replica = new Replica(await Database.create(servers.publisher, tables), await Database.create(cluster));
  expect(await replica.cli('setup', '--publication', 'p', '--all-tables', '--yes')).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/all 201 tables.*max_locks_per_transaction = 10 and needs at least 11/),
  });
  expect(await replica.pub.sql('SELECT count(*) FROM pg_publication')).toBe('0');
});

test('a copy whose slot went just before a restart is named, and after a resync the set-up finishes', async ({
  skip,
}) => {
  skip(servers.subscriber.version < 14);
  const replica = await blank();
  const { steps } = (await replica.json('setup', '--publication', 'p')).plan;
  const step = steps.findIndex(({ title }) => title?.startsWith('Verify the rows')) + 1;
  await failAt(['setup', ...SETUP, ...replica.flags], step, 'an error');
  await replica.disable();
  // The catalogs as such a restart leaves them.
  await replica.sub
    .sql(`UPDATE pg_subscription_rel SET srsubstate = 'f', srsublsn = NULL WHERE srrelid = 'child'::regclass;
    SELECT pg_replication_origin_create('copy');
    UPDATE pg_replication_origin SET roname = format('pg_%s_%s', srsubid, srrelid) FROM pg_subscription_rel WHERE roname = 'copy' AND srsubstate = 'f';
    ALTER SUBSCRIPTION ${replica.name} ENABLE`);
  await replica.pub.sql(WRITE.replace('$n', '1'));
  expect(await replica.cli('setup', ...SETUP)).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/public.child: Its copy can never finish.*resync the table/),
  });
  expect(await replica.json('why')).toMatchObject({ cause: { kind: 'copy lost its slot' }, waysOut: ['resync'] });
  await replica.succeeds('resync', 'child', '--yes');
  await replica.succeeds('setup', ...SETUP);
  await expectReplica(replica);
});
