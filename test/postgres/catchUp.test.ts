import { describe, expect, test } from 'vitest';
import { execute } from '../../src/engine/plan/runner';
import { catchingUp } from '../../src/engine/workflows/catchUp/run';
import { schemaDifferences } from '../support/dump';
import { exhaustive, useServers } from '../support/replica';
import { until } from '../support/servers';

const servers = useServers();
const schema =
  'CREATE TABLE t (id int PRIMARY KEY, a int NOT NULL, b text NOT NULL); CREATE INDEX t_a ON t (a); CREATE VIEW v AS SELECT id, a FROM t';
const rows = "INSERT INTO t VALUES (1, 1, 'one'), (2, 2, 'two')";

async function expectEqual(replica, tables = ['t']) {
  expect(await replica.property('subenabled')).toBe('t');
  expect(await replica.differing(...tables)).toEqual([]);
  const args = ['-s', '-O', '-x', '-N', 'replica_lens', '-T', 'v'];
  const differences = await schemaDifferences(replica.sub, replica.pub, args);
  expect(differences.filter((entry) => !entry.includes('replica_lens'))).toEqual([]);
}

const CASES = [
  {
    name: 'a dropped column',
    backlog: "INSERT INTO t VALUES (3, 3, 'three'); ALTER TABLE t DROP b; INSERT INTO t VALUES (4, 4)",
  },
  {
    name: 'a column dropped too early on the subscriber',
    early: 'ALTER TABLE t DROP b',
    backlog: "INSERT INTO t VALUES (3, 3, 'three'); ALTER TABLE t DROP b; INSERT INTO t VALUES (4, 4)",
    flags: [],
  },
  {
    name: 'added columns with defaults that changed since',
    backlog:
      "INSERT INTO t VALUES (3, 3, 'x'); ALTER TABLE t ADD c int NOT NULL DEFAULT 7, ADD d timestamptz DEFAULT now(), ADD e text[]; ALTER TABLE t ALTER c SET DEFAULT 8; INSERT INTO t VALUES (4, 4, 'y')",
  },
  {
    name: 'an added column with a volatile default',
    backlog: "ALTER TABLE t ADD c float8 NOT NULL DEFAULT random(), ADD n serial; INSERT INTO t VALUES (4, 4, 'y')",
  },
  {
    name: 'a type change under a view',
    backlog:
      "INSERT INTO t VALUES (3, 3, 'x'); DROP VIEW v; ALTER TABLE t ALTER a TYPE bigint; CREATE VIEW v AS SELECT id, a FROM t; INSERT INTO t VALUES (4, 5000000000, 'y')",
  },
  {
    name: 'a confirmed rename',
    backlog: "INSERT INTO t VALUES (3, 3, 'x'); ALTER TABLE t RENAME a TO amount; INSERT INTO t VALUES (4, 4, 'y')",
    flags: ['--rename', 't.a=amount'],
  },
  {
    name: 'a rename that nobody confirmed',
    backlog: "INSERT INTO t VALUES (3, 3, 'x'); ALTER TABLE t RENAME b TO label; INSERT INTO t VALUES (4, 4, 'y')",
  },
  {
    name: 'a new table and a new type',
    backlog:
      "CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE u (id int PRIMARY KEY REFERENCES t, m mood, gone int); INSERT INTO u VALUES (1, 'ok', 1); ALTER TABLE u DROP gone; INSERT INTO u VALUES (2, 'ok'); UPDATE t SET a = 9",
    tables: ['t', 'u'],
  },
  {
    name: 'a table that came and went',
    backlog: 'CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1); DROP TABLE u; UPDATE t SET a = 9',
    flags: [],
  },
  {
    name: 'a column added, written and dropped again',
    backlog:
      "ALTER TABLE t ADD c int; INSERT INTO t VALUES (3, 3, 'x', 3); ALTER TABLE t DROP c; INSERT INTO t VALUES (4, 4, 'y')",
    flags: [],
  },
  {
    name: 'rows and DDL in one transaction',
    backlog:
      "BEGIN; INSERT INTO t VALUES (3, 3, 'x'); ALTER TABLE t DROP b, ADD c int NOT NULL DEFAULT 5; INSERT INTO t VALUES (4, 4, 6); COMMIT; INSERT INTO t VALUES (5, 5)",
  },
  {
    name: 'a column dropped and added again under its name',
    backlog:
      "INSERT INTO t VALUES (3, 3, 'x'); ALTER TABLE t DROP b; ALTER TABLE t ADD b text NOT NULL DEFAULT 'new'; INSERT INTO t VALUES (4, 4)",
  },
  {
    name: 'a new primary key',
    backlog:
      "UPDATE t SET b = 'x'; ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (a); UPDATE t SET id = id + 10",
  },
  {
    name: "a domain's check and a unique index that were widened under their names",
    both: 'CREATE DOMAIN d AS int CONSTRAINT small CHECK (VALUE < 5); ALTER TABLE t ADD c d; CREATE UNIQUE INDEX once ON t (b)',
    backlog: `ALTER DOMAIN d DROP CONSTRAINT small; ALTER DOMAIN d ADD CONSTRAINT small CHECK (VALUE < 50);
      DROP INDEX once; CREATE UNIQUE INDEX once ON t (b, a); INSERT INTO t VALUES (3, 3, 'one', 30)`,
    flags: [],
  },
  {
    name: 'a check that was narrowed under its name, after a row that broke it',
    both: 'ALTER TABLE t ADD CONSTRAINT small CHECK (a < 50)',
    backlog:
      "INSERT INTO t VALUES (3, 30, 'x'); UPDATE t SET a = 1; ALTER TABLE t DROP CONSTRAINT small, ADD CONSTRAINT small CHECK (a < 5)",
    flags: [],
  },
  {
    name: 'a check and a unique that came back under other names, after a row that broke them',
    both: 'ALTER TABLE t ADD CONSTRAINT small CHECK (a < 5), ADD CONSTRAINT once UNIQUE (b)',
    backlog: `ALTER TABLE t DROP CONSTRAINT small, DROP CONSTRAINT once; INSERT INTO t VALUES (3, 30, 'one');
      UPDATE t SET a = 3, b = 'x' WHERE id = 3; ALTER TABLE t ADD CONSTRAINT little CHECK (a < 5), ADD CONSTRAINT single UNIQUE (b)`,
    flags: [],
  },
  {
    name: 'a check that was widened under its name',
    both: 'ALTER TABLE t ADD CONSTRAINT small CHECK (a < 5)',
    backlog:
      "ALTER TABLE t DROP CONSTRAINT small, ADD CONSTRAINT small CHECK (a < 50); INSERT INTO t VALUES (3, 30, 'x')",
  },
  {
    name: 'several changes in one backlog',
    backlog: `INSERT INTO t VALUES (3, 3, 'x'); ALTER TABLE t ADD c int DEFAULT 7; INSERT INTO t VALUES (4, 4, 'y', NULL); ALTER TABLE t ALTER c TYPE bigint;
      UPDATE t SET c = 5000000000 WHERE id = 3; ALTER TABLE t DROP b; DELETE FROM t WHERE id = 2; CREATE INDEX ON t (c); ALTER TABLE t ADD z date DEFAULT '2020-01-02'`,
  },
];

describe.each([...(exhaustive ? ['paused'] : []), 'running or failing'])(
  'catching up a %s subscription ends equal, with',
  (state) => {
    test.each(CASES)('$name', async ({ both = '', early = '', backlog, flags = ['--drop'], tables }) => {
      const replica = await servers.replica({ schema: `${schema}; ${both}`, rows });
      if (state === 'paused') await replica.disable();
      await replica.sub.sql(early);
      const before = servers.subscriber.log.length;
      await replica.pub.sql(backlog);
      const lsn = await replica.mark();
      if (state !== 'paused')
        await expect
          .poll(async () => /ERROR/.test(servers.subscriber.log.slice(before)) || replica.hasPassed(lsn), {
            timeout: 30_000,
          })
          .toBe(true);
      const { code, stdout, stderr } = await replica.cli('catch-up', '--yes', ...flags);
      expect(code, stdout + stderr).toBe(0);
      await expectEqual(replica, tables);
      if (state === 'paused') expect(servers.subscriber.log.slice(before)).not.toContain('ERROR');
    });
  },
);

test.for([
  ["ALTER TABLE t DROP b; ALTER TABLE t ADD b text NOT NULL DEFAULT 'new'", 0],
  ['ALTER TABLE t ALTER b TYPE text USING upper(b)', 1],
])('%s is seen after the slot has left it behind', async ([ddl, code]) => {
  const replica = await servers.replica({ schema, rows });
  await replica.pub.sql(ddl);
  const isPassed = `SELECT bool_and(age(a.xmin) > age(catalog_xmin)) FROM pg_attribute a, pg_replication_slots WHERE attrelid = 't'::regclass AND slot_name = '${replica.name}'`;
  await until('the horizon has passed', async () => {
    await replica.pub.sql('SELECT txid_current(); CHECKPOINT');
    await replica.caughtUp();
    return (await replica.pub.sql(isPassed)) === 't';
  });
  expect((await replica.cli('catch-up', '--yes', '--drop')).code).toBe(code);
  if (code) await replica.succeeds('repair', '--yes');
  await expectEqual(replica);
  expect(await replica.succeeds('catch-up')).not.toContain('Verify');
});

describe('a renamed enum label', () => {
  const rename = (from, to) => `ALTER TYPE e RENAME VALUE '${from}' TO '${to}';`;
  const type = "CREATE TYPE e AS ENUM ('a', 'b');";
  const plain = {
    schema: `${type} CREATE TABLE t (id int PRIMARY KEY, m e DEFAULT 'a' CHECK (m IN ('a', 'b')))`,
    rows: "INSERT INTO t VALUES (1, 'a'), (2, 'b')",
  };
  const unchecked = { ...plain, schema: `${type} CREATE TABLE t (id int PRIMARY KEY, m e)` };
  const nested = {
    schema: `${type} CREATE DOMAIN d AS e; CREATE TYPE c AS (x d); CREATE TYPE r AS RANGE (subtype = e);
      CREATE TABLE t (id int PRIMARY KEY, many e[], dom d, deep c[], span r)`,
    rows: `INSERT INTO t VALUES (1, '{a}', 'a', '{(a)}', '[a,b]')`,
  };
  const around = `INSERT INTO t VALUES (3, 'a'); ${rename('a', 'z')} INSERT INTO t VALUES (4, 'z')`;

  test.for([
    ['with no row after it', unchecked, rename('a', 'z')],
    ['between pending rows', unchecked, around],
    ['under a check, whose new form they fail', plain, around, 2],
    ['inside other types', nested, rename('a', 'z')],
    ['whose old name is added again', nested, `${rename('a', 'z')} ALTER TYPE e ADD VALUE 'a' BEFORE 'b'`],
    ['that swaps with another', plain, rename('a', 'x') + rename('b', 'a') + rename('x', 'b')],
  ])('is found in the old rows, and a repair mends them: %s', async ([, start, backlog, exit = 1]) => {
    const replica = await servers.replica(start);
    await replica.disable();
    await replica.pub.sql(backlog);
    const { code, stdout, stderr } = await replica.cli('catch-up', '--yes');
    expect([code, stdout + stderr]).toEqual([exit, expect.stringContaining('public.t needs a resync')]);
    // A run that fails leaves the subscription as it found it.
    if (exit === 2) await replica.succeeds('resume', '--yes');
    await replica.succeeds('repair', '--yes');
    await replica.succeeds('catch-up', '--yes', '--drop');
    await expectEqual(replica);
  });

  test('is not dropped from under the old rows', async () => {
    const replica = await servers.replica(plain);
    await replica.disable();
    await replica.pub.sql(around);
    const { code, stderr } = await replica.cli('catch-up', '--yes', '--drop');
    expect([code, stderr]).toEqual([2, expect.stringContaining('public.t needs a resync')]);
    expect(await replica.sub.sql("SELECT string_agg(m::text, '' ORDER BY id) FROM t")).toBe('abaz');
  });

  test('in a key is said to need a resync', async () => {
    const replica = await servers.replica({
      schema: `${type} CREATE TABLE t (m e PRIMARY KEY)`,
      rows: "INSERT INTO t VALUES ('a')",
    });
    await replica.pub.sql(rename('a', 'z'));
    expect(await replica.json('catch-up', '--yes')).toMatchObject({ code: 1, needResync: [{ table: 'public.t' }] });
  });

  test('is not suspected where one was only added', async () => {
    const replica = await servers.replica(plain);
    const add = "ALTER TYPE e ADD VALUE 'c' BEFORE 'b'";
    await replica.disable();
    await replica.pub.sql(add);
    expect(await replica.succeeds('catch-up')).toMatch(/^(?![^]*(Verify|RENAME))[^]*ADD VALUE/);
    await replica.sub.sql(add);
    expect(await replica.succeeds('catch-up')).not.toContain('Verify');
  });

  test.for([
    ['on the subscriber alone', '', [], 0],
    ['on each side', "ALTER TYPE e ADD VALUE 'theirs'", [], 1],
    ['on each side, with the type ignored', "ALTER TYPE e ADD VALUE 'theirs'", ['--ignore', 'type public.e'], 0],
    ['beside a rename', rename('a', 'z'), [], 1],
    ['beside a rename, with the type ignored', rename('a', 'z'), ['--ignore', 'type public.e'], 0],
  ])("overwrites no row of the subscriber's where one was added %s", async ([, backlog, flags, code]) => {
    const replica = await servers.replica(unchecked);
    await replica.disable();
    await replica.sub.sql("ALTER TYPE e ADD VALUE 'mine'; UPDATE t SET m = 'mine' WHERE id = 2");
    await replica.pub.sql(backlog);
    expect(await replica.cli('catch-up', '--yes', ...flags)).toMatchObject({ code });
    expect(await replica.sub.sql('SELECT m FROM t WHERE id = 2')).toBe('mine');
  });

  test('in a schema that the role may not use is no obstacle', async () => {
    const replica = await servers.replica({
      schema: `${schema}; CREATE SCHEMA hidden; CREATE TYPE hidden.e AS ENUM ('a'); CREATE TABLE hidden.u (m hidden.e)`,
      publication: 'FOR TABLE t',
    });
    await replica.disable();
    await replica.pub.sql(`CREATE ROLE outsider LOGIN REPLICATION PASSWORD '${servers.publisher.password}';
      GRANT SELECT ON t TO outsider; ALTER TYPE hidden.e RENAME VALUE 'a' TO 'z'; ${rows}`);
    await replica.succeeds('catch-up', '--yes', '--publisher', servers.publisher.uri(replica.pub.name, 'outsider'));
    expect(await replica.differing('t')).toEqual([]);
  });

  test('is named by the DDL and the catch-up before they add it as a new one', async () => {
    const replica = await servers.replica(plain);
    await replica.pub.sql(rename('a', 'z'));
    for (const command of ['ddl', 'catch-up'])
      expect(await replica.succeeds(command)).toContain("ALTER TYPE public.e RENAME VALUE 'a' TO 'z'");
  });
});

test('a generated column that became a plain one takes the values that are sent', async ({ skip }) => {
  skip(Math.min(servers.publisher.version, servers.subscriber.version) < 13);
  const replica = await servers.replica({
    schema: `${schema}; ALTER TABLE t ADD g int GENERATED ALWAYS AS (a * 2) STORED`,
    rows,
  });
  await replica.disable();
  await replica.pub.sql(
    "INSERT INTO t VALUES (3, 3, 'x'); ALTER TABLE t ALTER g DROP EXPRESSION; INSERT INTO t VALUES (4, 4, 'y', 77)",
  );
  await replica.succeeds('catch-up', '--yes');
  await expectEqual(replica);
});

test.for([
  ['an ignored column', 'ALTER TABLE t ADD c int, DROP CONSTRAINT once, ADD CONSTRAINT once UNIQUE (b, c)'],
  ['another fillfactor', 'ALTER INDEX once SET (fillfactor = 50)'],
])("the subscriber's unique constraint is never dropped where the publisher's has %s", async ([, change]) => {
  const replica = await servers.replica({ schema: `${schema}; ALTER TABLE t ADD CONSTRAINT once UNIQUE (b)`, rows });
  const index = () => replica.sub.sql("SELECT 'once'::regclass::oid");
  const before = await index();
  await replica.disable();
  await replica.pub.sql(change);
  await replica.succeeds('catch-up', '--yes', '--ignore', 'column public.t.c');
  expect(await index()).toBe(before);
});

test('a catch-up that fails names the changed rule that it has lifted, and the next one brings it back', async () => {
  const replica = await servers.replica({
    schema: `${schema}; ALTER TABLE t ADD CONSTRAINT small CHECK (a < 50)`,
    rows,
  });
  await replica.sub.sql("INSERT INTO t VALUES (30, 30, 'own')");
  await replica.pub.sql('ALTER TABLE t DROP CONSTRAINT small, ADD CONSTRAINT small CHECK (a < 5)');
  const { code, stderr } = await replica.cli('catch-up', '--yes');
  expect([code, stderr]).toEqual([2, expect.stringContaining('may lack constraint public.t.small')]);
  await replica.sub.sql('DELETE FROM t WHERE id = 30');
  await replica.succeeds('catch-up', '--yes');
  await expectEqual(replica);
});

test('the plan drops a column only after the last row that carries it, and without --drop only relaxes it', async () => {
  const replica = await servers.replica({ schema, rows });
  await replica.disable();
  await replica.pub.sql(CASES[0].backlog);
  const { transactions } = await replica.json('pending');
  const { stdout } = await replica.cli('catch-up', '--drop');
  expect(stdout).toMatch(
    new RegExp(`Run to ${transactions[0].endLsn}[^]*data-loss[^]*DROP COLUMN b[^]*Run to ${transactions[1].endLsn}`),
  );
  expect((await replica.cli('catch-up', '--yes')).code).toBe(0);
  expect(await replica.sub.sql('SELECT b FROM t WHERE id > 2 ORDER BY id; SELECT count(*) FROM t')).toBe('three\n\n4');
});

test('a catch-up that is cut off after its DDL shows as unfinished, and the next one fills the old rows', async () => {
  const replica = await servers.replica({ schema, rows });
  await replica.pub.sql("ALTER TABLE t ADD c float8 DEFAULT random(); INSERT INTO t VALUES (3, 3, 'x')");
  const cancellation = new AbortController();
  const task = {
    signal: cancellation.signal,
    progress: (message) => message.includes('old rows') && cancellation.abort(),
  };
  await expect(execute(catchingUp(replica.link, {}), task)).rejects.toMatchObject({ code: 'cancelled' });
  expect(await replica.cli('status')).toMatchObject({
    code: 1,
    stdout: expect.stringContaining('Catch-up not finished'),
  });
  await replica.succeeds('catch-up', '--yes');
  await replica.succeeds('status');
  await expectEqual(replica);
});

test('an old-shape transaction that changes no row does not come back after the drop', async () => {
  const replica = await servers.replica({ schema, rows });
  await replica.disable();
  await replica.sub.sql('DELETE FROM t WHERE id = 2');
  await replica.pub.sql('DELETE FROM t WHERE id = 2; ALTER TABLE t DROP b; INSERT INTO t VALUES (4, 4)');
  expect((await replica.cli('catch-up', '--yes', '--drop')).code).toBe(0);
  await expectEqual(replica);
});

test.each(['int', 'bigint'])('a rewrite to %s with USING is said to need a resync', async (type) => {
  const replica = await servers.replica({ schema: schema.split(';')[0], rows });
  await replica.disable();
  await replica.pub.sql(`ALTER TABLE t ALTER a TYPE ${type} USING a * 100; INSERT INTO t VALUES (3, 300, 'x')`);
  expect(await replica.json('catch-up', '--yes')).toMatchObject({
    code: 1,
    needResync: [{ table: 'public.t', reason: '2 changed' }],
  });
});

test('a rewrite of a later partition is found through the root, once the slot has passed it', async ({ skip }) => {
  skip(Math.min(servers.publisher.version, servers.subscriber.version) < 13);
  const replica = await servers.replica({
    schema: `CREATE TABLE t (id int PRIMARY KEY, a int) PARTITION BY RANGE (id);
      CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (1000); CREATE TABLE t2 PARTITION OF t FOR VALUES FROM (1000) TO (2000)`,
    rows: 'INSERT INTO t SELECT n, n FROM generate_series(700, 1010) n',
    publication: 'FOR TABLE t WITH (publish_via_partition_root)',
  });
  await replica.pub.sql('ALTER TABLE t ALTER a TYPE int USING CASE WHEN id < 1000 THEN a ELSE -a END');
  const changed = await replica.pub.sql('SELECT txid_current()');
  await until('the slot has passed it', async () => {
    await replica.pub.sql('SELECT txid_current(); CHECKPOINT');
    const horizon = `SELECT catalog_xmin::text::int8 > ${changed} FROM pg_replication_slots WHERE slot_name = '${replica.name}'`;
    return (await replica.pub.sql(horizon)) === 't';
  });
  expect(await replica.json('catch-up', '--yes')).toMatchObject({
    needResync: [{ table: 'public.t', reason: '11 changed' }],
  });
});

describe('DDL markers', () => {
  test('are refused before 14', async ({ skip }) => {
    skip(servers.publisher.version >= 14);
    const replica = await servers.replica({ schema });
    expect(await replica.cli('markers', '--install', '--yes')).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('14 or later'),
    });
  });

  test('replay only the DDL, at its place and under its search_path', async ({ skip }) => {
    skip(servers.publisher.version < 14);
    const replica = await servers.replica({
      schema: 'CREATE SCHEMA app; CREATE TABLE app.t (id int PRIMARY KEY, a int NOT NULL, b text NOT NULL)',
      rows: "INSERT INTO app.t VALUES (1, 1, 'one')",
    });
    const untouched = await replica.pub.dump();
    expect((await replica.cli('markers', '--install')).stdout).toContain('CREATE EVENT TRIGGER');
    expect(await replica.pub.dump()).toBe(untouched);
    await replica.cli('markers', '--install', '--yes');
    await replica.disable();
    // psql sends statements joined by \; as one string.
    await replica.pub.sql(`SET search_path = app; INSERT INTO t VALUES (2, 2, 'zwei');
      ALTER TABLE t ALTER a TYPE bigint USING a * 100;
      INSERT INTO t VALUES (3, 3, 'é; ALTER TABLE x') \\; ALTER TABLE t ADD c int DEFAULT 7 \\; UPDATE t SET a = a + 1 \\; ALTER TABLE t DROP b \\; INSERT INTO t VALUES (4, 4);
      CREATE TABLE copied AS SELECT id FROM t; CREATE INDEX CONCURRENTLY t_c ON t (c); CREATE TEMP TABLE scratch (id int);
      DO $$BEGIN INSERT INTO t VALUES (5, 5); CREATE INDEX t_a ON t (a); END$$;
      BEGIN; ALTER TABLE t ADD never int; ROLLBACK;`);
    const { markers } = await replica.json('markers');
    expect(markers.map(({ sql, notReplayable }) => sql ?? notReplayable)).toEqual([
      'ALTER TABLE t ALTER a TYPE bigint USING a * 100',
      'ALTER TABLE t ADD c int DEFAULT 7',
      'ALTER TABLE t DROP b',
      'CREATE TABLE app.copied (id integer)',
      'CREATE INDEX CONCURRENTLY t_c ON t (c)',
      expect.stringContaining('inside a function or DO block'),
    ]);
    expect(await replica.succeeds('markers', '--replay', '--yes')).toMatch(
      /Nothing was replayed[^]*USING a \* 100 destroys[^]*--drop/,
    );
    const replayed = await replica.cli('markers', '--replay', '--drop', '--yes');
    expect(replayed.code, replayed.stderr).toBe(0);
    expect(await replica.sub.sql('SELECT count(*) FROM app.copied; SELECT a FROM app.t WHERE id = 1')).toBe('0\n101');
    expect((await replica.json('markers')).markers).toHaveLength(1);
    expect((await replica.cli('catch-up', '--yes')).code).toBe(0);
    await replica.cli('markers', '--remove', '--yes');
    expect(await replica.pub.sql("SELECT count(*), to_regnamespace('replica_lens') FROM pg_event_trigger")).toBe('0|');
    await expectEqual(replica, ['app.t', 'app.copied']);
  });
});

const PARTITIONS = `CREATE SCHEMA archive; CREATE TABLE m (id serial PRIMARY KEY, v text NOT NULL) PARTITION BY RANGE (id);
  CREATE TABLE m1 PARTITION OF m FOR VALUES FROM (0) TO (10); CREATE TABLE m2 PARTITION OF m FOR VALUES FROM (10) TO (20);
  CREATE TABLE t (id serial PRIMARY KEY, m int REFERENCES m); CREATE INDEX ON t (m)`;

test.each([
  [
    'a partition in another schema',
    "ALTER TABLE m1 SET SCHEMA archive; INSERT INTO m VALUES (1, 'a'), (11, 'b'); UPDATE m SET v = 'new'",
    't',
  ],
  ['a renamed partition with no row after it', "INSERT INTO m VALUES (1, 'a'); ALTER TABLE m1 RENAME TO early", 't'],
  [
    'a table that moves twice between its rows and new columns',
    `INSERT INTO t VALUES (2, 2); ALTER TABLE t ADD a int; INSERT INTO t VALUES (3, 2, 3); ALTER TABLE t RENAME TO u;
    UPDATE u SET a = 7; CREATE SCHEMA fresh; ALTER TABLE u SET SCHEMA fresh; ALTER TABLE fresh.u ADD b int; INSERT INTO fresh.u VALUES (4, 2, 4, 4)`,
    'fresh.u',
  ],
])('follows %s, and keeps its rows', async (_name, backlog, table) => {
  const replica = await servers.replica({
    schema: PARTITIONS,
    rows: "INSERT INTO m VALUES (2, 'old'); INSERT INTO t VALUES (1, 2)",
  });
  const files = "SELECT array_agg(relfilenode ORDER BY oid) FROM pg_class WHERE relkind = 'r' AND oid >= 16384";
  const before = await replica.sub.sql(files);
  await replica.disable();
  await replica.pub.sql(backlog);
  await replica.succeeds('catch-up', '--yes');
  await expectEqual(replica, ['m', table]);
  expect(await replica.sub.sql(files)).toBe(before);
});

test.each([
  [
    'is renamed, written to and renamed back',
    'ALTER TABLE t RENAME TO n; INSERT INTO n VALUES (3); ALTER TABLE n RENAME TO t',
  ],
  ['is dropped and made again', 'DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY)'],
  ['takes the name of another', 'ALTER TABLE t RENAME TO n; ALTER TABLE u RENAME TO t; ALTER TABLE n RENAME TO u'],
])('a table that %s is said to need a resync', async (_name, backlog) => {
  const replica = await servers.replica({
    schema: 'CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (id int PRIMARY KEY)',
    rows: 'INSERT INTO t VALUES (1); INSERT INTO u VALUES (2)',
  });
  await replica.disable();
  await replica.pub.sql(backlog);
  const { code, stdout } = await replica.cli('catch-up', '--yes', '--drop');
  expect([code, stdout]).toEqual([1, expect.stringContaining('public.t needs a resync')]);
  expect(await replica.differing('t')).toEqual(['t']);
});

test('a partition that is made again under a published root needs a resync, and a new one does not', async ({
  skip,
}) => {
  skip(Math.min(servers.publisher.version, servers.subscriber.version) < 13);
  const partition = 'CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1, 2)';
  const replica = await servers.replica({
    schema: `CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id); ${partition}`,
    rows: 'INSERT INTO t VALUES (1)',
    publication: 'FOR TABLE t WITH (publish_via_partition_root)',
  });
  await replica.disable();
  for (const side of [replica.pub, replica.sub]) await side.sql('CREATE TABLE t3 PARTITION OF t FOR VALUES IN (3)');
  await replica.pub.sql('INSERT INTO t VALUES (3)');
  // Only a comparison of the whole table would mind this row.
  await replica.sub.sql('CREATE TABLE kept PARTITION OF t FOR VALUES IN (0); INSERT INTO t VALUES (0)');
  await replica.succeeds('catch-up', '--yes');
  await replica.sub.sql('DROP TABLE kept');

  await replica.disable();
  await replica.pub.sql(`DROP TABLE t1; ${partition}; INSERT INTO t VALUES (2)`);
  const { code, stdout } = await replica.cli('catch-up', '--yes', '--drop');
  expect([code, stdout]).toEqual([1, expect.stringContaining('public.t needs a resync')]);
  expect(await replica.differing('t')).toEqual(['t']);
});

const LISTED = `CREATE DOMAIN small AS int CHECK (VALUE < 5); CREATE TABLE t (id int PRIMARY KEY, a small) PARTITION BY LIST (id);
  CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1); CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2)`;

test.each([
  ['a column that leaves its domain', 'ALTER TABLE t ALTER a TYPE int; INSERT INTO t VALUES (1, 9)'],
  [
    'a new index, where only the subscriber still has a partition',
    'DROP TABLE t2; CREATE INDEX mine ON t1 (a); CREATE INDEX ON t (a); ALTER TABLE t ADD UNIQUE (id, a)',
  ],
  [
    'a new column of a table that is a partition only on the subscriber by now',
    'ALTER TABLE t ADD b int; INSERT INTO t VALUES (2, 2, 2); DROP TABLE t2; ALTER TABLE t DETACH PARTITION t1; INSERT INTO t1 VALUES (1, 1, 1)',
  ],
])('follows %s', async (_name, backlog) => {
  const replica = await servers.replica({ schema: LISTED });
  await replica.disable();
  await replica.pub.sql(backlog);
  await replica.succeeds('catch-up', '--yes', '--drop');
  expect(await replica.differing('t1')).toEqual([]);
  const indexes = "SELECT indexdef FROM pg_indexes WHERE tablename = 't1' ORDER BY 1";
  expect(await replica.sub.query(indexes)).toBe(await replica.pub.query(indexes));
});

test('a column that a table without a key has lost is dropped before the next update, or nothing runs', async () => {
  const replica = await servers.replica({
    schema: 'CREATE TABLE t (a int, b text, c text); ALTER TABLE t REPLICA IDENTITY FULL',
    rows: "INSERT INTO t VALUES (1, 'a', 'z'), (2, 'b', 'y')",
  });
  await replica.disable();
  await replica.pub.sql("ALTER TABLE t DROP c; UPDATE t SET b = 'new' WHERE a = 1; DELETE FROM t WHERE a = 2");
  expect(await replica.cli('catch-up', '--yes')).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/public.t.c[^]*--drop/),
  });
  expect(await replica.property('subenabled')).toBe('f');
  // Until the releases of May 2023, the worker also compared dropped columns, and so found no row.
  const mendedIn = { 12: 120015, 13: 130011, 14: 140008, 15: 150003 }[servers.subscriber.version] ?? 0;
  const isOld = Number(await replica.sub.sql('SHOW server_version_num')) < mendedIn;
  const { notes } = (await replica.json('catch-up', '--drop')).plan;
  expect(notes.some((note) => note.includes('update the subscriber first'))).toBe(isOld);
  if (isOld) {
    expect(await replica.cli('catch-up', '--yes', '--drop')).toMatchObject({
      code: 1,
      stdout: expect.stringContaining('public.t needs a resync'),
    });
    await replica.succeeds('resync', 't', '--yes');
  } else await replica.succeeds('catch-up', '--yes', '--drop');
  await expectEqual(replica);
});
