import { join } from 'node:path';
import { expect, test } from 'vitest';
import { schemaDifferences } from '../support/dump';
import { expectFollowed, expectRunning, folderOf, startAnyWriter } from '../support/migrations';
import { exhaustive, interruptCli, openSession, Replica, useServers } from '../support/replica';
import { Database, PASSWORD, run, until } from '../support/servers';

const servers = useServers();

const SCHEMA = `CREATE TYPE mood AS ENUM ('sad', 'ok');
  CREATE TABLE t (id int PRIMARY KEY, a text NOT NULL DEFAULT '7', b int DEFAULT 1 CHECK (b < 100), m mood DEFAULT 'sad', at timestamp DEFAULT now());
  CREATE TABLE u (id int PRIMARY KEY, t int REFERENCES t, c text)`;
const ROWS = `INSERT INTO t (id, a) SELECT n, n FROM generate_series(1, 50) n; INSERT INTO u SELECT n, n, n FROM generate_series(1, 50) n`;
const PARTITIONS = `CREATE TABLE p (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
  CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10); CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (10) TO (100000)`;

const HISTORIES = {
  'columns, labels and rules': [
    `ALTER TABLE t ADD COLUMN n int NOT NULL DEFAULT 5; UPDATE t SET n = id; ALTER TYPE mood ADD VALUE 'glad';
     ALTER TABLE t ALTER m SET DEFAULT 'glad', DROP CONSTRAINT t_b_check; UPDATE t SET b = 500 WHERE id < 9;`,
    `BEGIN; ALTER TABLE u ADD COLUMN d text DEFAULT 'x'; UPDATE u SET d = c WHERE c IS NOT NULL; ALTER TABLE u ALTER d SET NOT NULL, DROP COLUMN c; COMMIT;
     DELETE FROM u WHERE id = 3; CREATE UNIQUE INDEX CONCURRENTLY ON u (t); COMMENT ON TABLE u IS 'it''s; here'`,
    `ALTER TABLE t ADD COLUMN made timestamptz NOT NULL DEFAULT now(), ADD COLUMN k serial; ALTER TABLE u ADD COLUMN r float DEFAULT random(); ALTER TABLE u ADD COLUMN since timestamptz DEFAULT now()`,
  ],
  'renames and conversions': [
    `ALTER TABLE t RENAME a TO name; UPDATE t SET name = name || '0'; ALTER TABLE t RENAME TO things; UPDATE things SET b = 2;
     ALTER TABLE things ALTER name DROP DEFAULT, ALTER name TYPE int USING name::int * 2, ALTER name SET DEFAULT 3`,
    `SET timezone = 'Asia/Tokyo'; ALTER TABLE things ALTER at TYPE timestamptz; ALTER TYPE mood RENAME VALUE 'sad' TO 'blue';
     CREATE SCHEMA other; ALTER TABLE u SET SCHEMA other; SET search_path = other; ALTER TABLE u RENAME c TO "C c"; ALTER SCHEMA other RENAME TO another`,
  ],
  'tables that come and go': [
    `CREATE TABLE n (id int PRIMARY KEY, t int REFERENCES t); INSERT INTO n SELECT id, id FROM t WHERE id < 40; ALTER TABLE u ADD COLUMN n int;
     UPDATE u SET n = 1; ALTER TABLE u ADD FOREIGN KEY (n) REFERENCES n; CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM n WHERE id < 40;
     CREATE TEMP TABLE u (id int); DROP TABLE u`,
    `BEGIN; CREATE TABLE copied AS SELECT id, a FROM t; ALTER TABLE copied ADD PRIMARY KEY (id); CREATE TABLE passing (id int PRIMARY KEY); INSERT INTO passing VALUES (1);
     DROP TABLE passing; COMMIT;\nCOPY copied FROM stdin;\n-1\tminus\n\\.\nBEGIN; DROP TABLE copied; ROLLBACK;`,
    `BEGIN; CREATE TABLE u2 (id int PRIMARY KEY, c text); INSERT INTO u2 SELECT id, c FROM u; UPDATE u SET c = 'old'; DROP TABLE u; ALTER TABLE u2 RENAME TO u; UPDATE u SET c = c || '!'; COMMIT`,
  ],
  'writes on both sides of a change, in one transaction': [
    `BEGIN; UPDATE t SET a = a || '1'; ALTER TABLE t RENAME a TO z; UPDATE t SET z = z || '2'; ALTER TABLE t ALTER z DROP DEFAULT, ALTER z TYPE bigint USING z::bigint, ALTER z SET DEFAULT 0; UPDATE t SET z = z + 1; COMMIT`,
    `BEGIN; UPDATE u SET c = 'x'; ALTER TABLE u DROP c, ADD e int NOT NULL DEFAULT 0; UPDATE u SET e = id; COMMIT; ALTER TABLE u ADD k serial UNIQUE`,
  ],
  'code that runs DDL': [
    `DO $$ BEGIN IF NOT EXISTS (SELECT FROM pg_attribute WHERE attname = 'x' AND attrelid = 't'::regclass) THEN ALTER TABLE t ADD x int; END IF; UPDATE t SET x = id; END $$;
     DO $$ DECLARE i int; BEGIN FOR i IN SELECT id FROM t WHERE id < 3 LOOP
       EXECUTE format('CREATE TABLE part_%s (id int PRIMARY KEY); INSERT INTO part_%1$s VALUES (1); CREATE INDEX ON u (c)', i); END LOOP; END $$; ALTER TABLE t RENAME x TO y`,
  ],
  'changes that no column shows': [
    `ALTER TABLE t DROP b, ADD b numeric; UPDATE t SET b = id / 7.0; ALTER TABLE t ALTER b TYPE numeric USING b::int;
     CREATE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1 * 2'; ALTER TABLE u ADD g int GENERATED ALWAYS AS (public.twice(id)) STORED;
     ALTER TABLE u ADD CONSTRAINT again FOREIGN KEY (t) REFERENCES t NOT VALID`,
    `UPDATE u SET c = 'before'; CREATE OR REPLACE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1 * 3'; UPDATE u SET id = id WHERE id < 9; ALTER TABLE u DROP CONSTRAINT again;
     PREPARE x AS UPDATE t SET b = 0; BEGIN; EXECUTE x; ALTER TABLE t RENAME b TO z; COMMIT`,
    `CREATE TABLE quiet (id text PRIMARY KEY, n int); INSERT INTO quiet VALUES ('7', 1); CREATE FUNCTION f(text) RETURNS int STABLE LANGUAGE sql AS 'SELECT max(n) FROM public.quiet';
     ALTER TABLE t ALTER a DROP DEFAULT, ALTER a TYPE int USING f(a), ALTER a SET DEFAULT 0; ALTER TABLE u ADD r float DEFAULT random(); ALTER TABLE u ADD CHECK (id > 5) NOT VALID`,
    'CREATE TABLE n (id int PRIMARY KEY, t int REFERENCES t); TRUNCATE t CASCADE',
  ],
  partitions: [
    `${PARTITIONS}; INSERT INTO p SELECT n, n FROM generate_series(1, 30) n; CREATE TABLE quiet (id int PRIMARY KEY, v text); INSERT INTO quiet VALUES (-5, 'five')`,
    `ALTER TABLE p ATTACH PARTITION quiet FOR VALUES FROM (-10) TO (0); ALTER TABLE p ADD w timestamptz DEFAULT now(); ALTER TABLE p DETACH PARTITION p1;
     CREATE TABLE p3 PARTITION OF p FOR VALUES FROM (0) TO (10); INSERT INTO p VALUES (1, 'again'); ALTER TABLE p RENAME v TO value`,
  ],
};

/** Runs the files through `migrate` under writes, and through psql on a database that nobody follows. */
async function migrateUnderWrites(replica, files, ...more) {
  const stop = startAnyWriter(replica.pub);
  await replica.succeeds('migrate', folderOf(files), '--yes', '--drop', ...more).finally(stop);
  const reference = await Database.create(servers.publisher, `${SCHEMA}; ${ROWS}`);
  for (const file of files) await reference.sql(file);
  expect(await schemaDifferences(replica.pub, reference)).toEqual([]);
  await reference.drop();
}

test.each(Object.keys(HISTORIES))('%s reach a subscriber under writes, and apply never fails', async (name) => {
  const replica = await servers.replica({ schema: SCHEMA, rows: ROWS });
  await migrateUnderWrites(replica, HISTORIES[name]);
  await expectFollowed(replica);
  if (name === 'tables that come and go') expect(await replica.sub.query('SELECT * FROM v')).toBe('39');
});

test.each(Object.keys(HISTORIES).filter((name) => exhaustive || name.startsWith('writes')))(
  '%s pass down a cascade, and to a second subscriber',
  async (name) => {
    const replica = await servers.replica({ schema: SCHEMA, rows: ROWS });
    await replica.sub.query('CREATE PUBLICATION p FOR ALL TABLES');
    const third = await servers.further();
    const below = new Replica(replica.sub, await Database.create(third, SCHEMA));
    const beside = new Replica(replica.pub, await Database.create(third, SCHEMA));
    await Promise.all([below.subscribe(), beside.subscribe()]);
    await migrateUnderWrites(
      replica,
      HISTORIES[name],
      ...[below, replica, beside].flatMap(({ sub }) => ['--subscriber', sub.uri]),
    );
    for (const each of [replica, beside, below]) await expectFollowed(each);
    for (const { sub, name } of [below, beside]) await sub.query(`DROP SUBSCRIPTION ${name}`);
  },
);

test('partitions that arrive through their root are attached and detached with their rows', async ({ skip }) => {
  skip(servers.publisher.version < 13 || servers.subscriber.version < 13, 'publish_via_partition_root came with 13');
  const replica = await servers.replica({
    schema: SCHEMA,
    rows: ROWS,
    publication: 'FOR ALL TABLES WITH (publish_via_partition_root)',
  });
  await migrateUnderWrites(replica, [
    ...HISTORIES.partitions,
    `BEGIN; ALTER TABLE p DETACH PARTITION p2; CREATE TABLE p4 PARTITION OF p FOR VALUES FROM (10) TO (20); INSERT INTO p SELECT * FROM p2 WHERE id < 20;
     DELETE FROM p2 WHERE id < 20; ALTER TABLE p ATTACH PARTITION p2 FOR VALUES FROM (20) TO (100000); COMMIT`,
    'TRUNCATE p4',
  ]);
  await expectFollowed(replica);
});

test('a subscriber gets only what its publication sends, and keeps what is its own', async () => {
  const replica = await servers.replica({
    schema: `${SCHEMA}; CREATE TYPE size AS ENUM ('s'); CREATE TABLE later (id int PRIMARY KEY, s size)`,
    subscriberSchema: `${SCHEMA}; ALTER TABLE t ADD own text DEFAULT 'mine'; INSERT INTO u VALUES (1, NULL, 'mine')`,
    rows: `${ROWS}; INSERT INTO later VALUES (1, 's')`,
    publication: 'FOR TABLE t',
  });
  const files = [
    `ALTER TABLE t RENAME a TO z; ALTER TABLE u DROP c; CREATE TABLE secret (id int PRIMARY KEY); CREATE VIEW hidden AS TABLE secret;
     CREATE TABLE shown (id int PRIMARY KEY, secret int REFERENCES secret); INSERT INTO shown VALUES (1); ALTER PUBLICATION p ADD TABLE shown`,
    `ALTER PUBLICATION p ADD TABLE later; UPDATE later SET id = 2`,
    'ALTER PUBLICATION p DROP TABLE later; UPDATE later SET id = 3; ALTER PUBLICATION p ADD TABLE later',
  ];
  expect(await replica.succeeds('migrate', folderOf(files), '--yes', '--drop')).toMatch(
    /1.sql:1 is left out on .*"secret" does not exist/,
  );
  expect(await replica.differing('shown', 'later', '(SELECT id, z FROM t)')).toEqual([]);
  expect(await replica.sub.query("SELECT to_regclass('secret'), (SELECT c FROM u), min(own) FROM t")).toBe(
    '|mine|mine',
  );
  await expectRunning(replica);

  const copying = folderOf(['BEGIN; UPDATE t SET b = 2; ALTER TABLE t RENAME z TO y; UPDATE t SET b = 3; COMMIT']);
  for (const more of [[], ['--drop']])
    expect((await replica.cli('migrate', copying, '--yes', ...more)).stderr).toMatch(
      /public.t on .* must be emptied.*--overwrite/,
    );
  expect((await replica.cli('migrate', folderOf(['ALTER PUBLICATION p ADD TABLE u']), '--yes')).stderr).toMatch(
    /Deletes the rows of public.u.*--drop/,
  );
  expect(await replica.sub.query('SELECT count(z), (SELECT c FROM u) FROM t')).toBe('50|mine');
  await expectRunning(replica);

  await replica.sub.query('INSERT INTO t (id) VALUES (-1)');
  const { code, stderr } = await replica.cli('migrate', copying, '--yes', '--drop', '--overwrite');
  expect([code, stderr]).toEqual([0, expect.stringMatching(/data-loss.*values of public.t that only .* has/)]);
  expect(await replica.differing('(SELECT id, y, b FROM t)')).toEqual([]);
});

test('what would do harm is refused before anything changes', async () => {
  const replica = await servers.replica({
    schema: SCHEMA,
    subscriberSchema: `${SCHEMA}; CREATE VIEW own AS SELECT c FROM u`,
    rows: ROWS,
  });
  const before = await Promise.all([replica.pub.dump(), replica.sub.dump()]);
  for (const [sql, reason, ...more] of [
    ['CREATE TABLE keyless (a int)', /2.sql:1: .*\[no-replica-identity\]/],
    ['ALTER TABLE u DROP CONSTRAINT u_pkey;\nALTER TABLE u ADD PRIMARY KEY (id, t)', /replica-identity-gap/],
    ['ALTER TABLE t DROP b', /Drops column public.t.b.*--drop/],
    ['SELECT 1;\nALTER TABLE nope ADD a int', /2.sql:2 fails on a copy.*"nope" does not exist/],
    ['BEGIN; ALTER TABLE t ADD q int', /never commits/],
    ['ALTER TABLE u DROP c CASCADE', /would drop view public.own, which only the subscriber has/, '--drop'],
    ['DROP PUBLICATION p', /publication/],
  ]) {
    const { code, stderr } = await replica.cli(
      'migrate',
      folderOf(['ALTER TABLE t ADD fine int', sql]),
      '--yes',
      ...more,
    );
    expect([code, stderr]).toEqual([2, expect.stringMatching(reason)]);
  }
  const shown = await replica.succeeds('migrate', folderOf(['ALTER TABLE t RENAME a TO z']));
  expect(shown.match(/ALTER TABLE t RENAME a TO z/g)).toHaveLength(2);
  expect(await Promise.all([replica.pub.dump(), replica.sub.dump()])).toEqual(before);
  await expectRunning(replica);
});

test('a statement that fails on the rows leaves both sides where psql would, and the mended file goes on from there', async () => {
  const replica = await servers.replica({ schema: SCHEMA, rows: ROWS });
  const file = (rule) => [
    'UPDATE t SET b = b + 1',
    `ALTER TABLE t RENAME a TO z; UPDATE t SET b = b + 1;\nBEGIN; ALTER TABLE t ADD n int; ALTER TABLE t ADD ${rule}; COMMIT`,
  ];
  const { code, stderr } = await replica.cli('migrate', folderOf(file('UNIQUE (b)')), '--yes');
  expect([code, stderr]).toEqual([2, expect.stringMatching(/2.sql:2: .*could not create unique index.*have followed/)]);
  expect(await replica.differing('t')).toEqual([]);
  expect(await schemaDifferences(replica.sub, replica.pub)).toEqual([]);
  expect((await replica.cli('migrate', folderOf(['', 'UPDATE t SET b = 0; SELECT 1']), '--yes')).stderr).toMatch(
    /now begins otherwise/,
  );

  await replica.succeeds('migrate', folderOf(file('UNIQUE (id, b)')), '--yes');
  expect(await replica.pub.query('SELECT DISTINCT b, n FROM t')).toBe('3|');
  await expectFollowed(replica);
});

test("a foreign key that the publisher's own rows break is named and stays NOT VALID, and every row arrives", async () => {
  const replica = await servers.replica({ schema: SCHEMA, rows: ROWS });
  const file = `CREATE TABLE n (id int PRIMARY KEY, t int); ALTER TABLE n ADD FOREIGN KEY (t) REFERENCES t;
    SET session_replication_role = replica; INSERT INTO n VALUES (1, 1), (2, -1)`;
  const { code, stdout } = await replica.cli('migrate', folderOf([file]), '--yes');
  expect([code, stdout]).toEqual([1, expect.stringMatching(/lacks .*VALIDATE CONSTRAINT n_t_fkey/)]);
  expect(await replica.sub.query("SELECT convalidated FROM pg_constraint WHERE conname = 'n_t_fkey'")).toBe('f');
  expect(await replica.sub.query('SELECT * FROM n ORDER BY id')).toBe('1|1\n2|-1');
  await expectRunning(replica);
});

test('code that does something else on real rows is rolled back', async () => {
  const replica = await servers.replica({ schema: SCHEMA, rows: ROWS });
  for (const [ddl, reason] of [
    ['ALTER TABLE u RENAME c TO d', /something else to public.u/],
    ['ALTER TABLE t ALTER b TYPE int USING b * 2', /something else to public.t/],
    ["ELSE RAISE 'no rows'; END IF; IF true THEN DROP TABLE u", /drops public.u.*--drop/],
    ['COMMIT; ALTER TABLE u DROP c', /commits as it goes/],
    ['CREATE TABLE keyless (a int)', /makes public.keyless without a replica identity/],
  ]) {
    const file = `DO $$ BEGIN IF EXISTS (TABLE t) THEN ${ddl}; END IF; END $$`;
    expect((await replica.cli('migrate', folderOf([file]), '--yes')).stderr).toMatch(reason);
  }
  expect(await replica.pub.query("SELECT count(c), to_regclass('keyless') FROM u")).toBe('50|');
  await replica.succeeds('migrate', folderOf(['SELECT 1']), '--yes');
  await expectFollowed(replica);
});

test('killed while the publisher has committed and the subscriber has not, it is called unfinished, and finishes', async () => {
  const replica = await servers.replica({ schema: SCHEMA, rows: ROWS });
  const stop = startAnyWriter(replica.pub);
  const folder = folderOf(['ALTER TABLE u RENAME c TO d; UPDATE t SET b = b + 1; ALTER TABLE t RENAME a TO z']);
  const reader = await openSession(replica.sub, 'BEGIN; TABLE t');
  const waits = "SELECT count(*) FROM pg_locks WHERE NOT granted AND mode = 'AccessExclusiveLock'";
  await interruptCli(replica, ['migrate', join(folder, '1.sql'), '--yes'], () =>
    until('it waits', async () => (await replica.sub.query(waits)) === '1'),
  );
  await reader.end();
  await until('it is called unfinished', async () =>
    (await replica.json('check')).findings.some(({ code }) => code === 'migration-unfinished'),
  );
  await replica.succeeds('migrate', folder, '--yes').finally(stop);
  expect(await replica.pub.query('SELECT DISTINCT b FROM t WHERE id < 50')).toBe('2');
  await expectFollowed(replica);
});

test('killed during a concurrent index build, which the publisher finishes, it still brings the index across', async () => {
  const replica = await servers.replica({ schema: SCHEMA, rows: ROWS });
  const folder = folderOf(['CREATE INDEX CONCURRENTLY i ON t (b)']);
  const writer = await openSession(replica.pub, 'BEGIN; UPDATE t SET b = 2');
  await interruptCli(replica, ['migrate', folder, '--yes'], () =>
    until('it waits', async () => (await replica.pub.query('SELECT count(*) FROM pg_locks WHERE NOT granted')) === '1'),
  );
  await writer.end();
  await until('it is called unfinished', async () =>
    (await replica.json('check')).findings.some(({ code }) => code === 'migration-unfinished'),
  );
  await replica.succeeds('migrate', folder, '--yes');
  await expectFollowed(replica);
});

const DBMATE = join('node_modules', '.bin', 'dbmate');
const forDbmate = (files, first = 1) =>
  Object.fromEntries(
    files.map((sql, i) => [
      `${first + i}_step.sql`,
      `-- migrate:up\n${sql};\n-- migrate:down\nDROP TABLE t CASCADE;\n`,
    ]),
  );
const dbmate = ({ pub }, folder) =>
  `${DBMATE} --url '${pub.cluster.uri(pub.name, 'dbmate')}?sslmode=disable' --migrations-dir ${folder} --no-dump-schema up`;

test('giving up between the two halves names the event trigger that stays, which the next migration removes', async () => {
  const replica = await servers.replica({ schema: SCHEMA, rows: ROWS });
  const folder = folderOf(['ALTER TABLE u RENAME c TO d']);
  await replica.succeeds('migrate', folder, '--before', '--yes');
  const triggers = () => replica.pub.sql('SELECT evtname FROM pg_event_trigger');
  expect(await replica.succeeds('resume', '--yes')).toContain(`DROP EVENT TRIGGER ${await triggers()} there`);
  await replica.succeeds('migrate', folder, '--yes');
  expect(await triggers()).toBe('');
  await expectFollowed(replica);
});

test('dbmate runs the files itself, between the two halves or inside --around', async () => {
  const replica = await servers.replica({ schema: SCHEMA, rows: ROWS });
  // Its driver turns down the quick password that the tests' own role has.
  await replica.pub.query(`CREATE ROLE dbmate SUPERUSER LOGIN PASSWORD '${PASSWORD}'`);
  const stop = startAnyWriter(replica.pub);
  const history = [
    ...HISTORIES['renames and conversions'].slice(0, 1),
    'ALTER TABLE u ADD since timestamptz DEFAULT now(); CREATE TABLE n (id int PRIMARY KEY); INSERT INTO n VALUES (1)',
  ];
  const first = folderOf(forDbmate(history));
  await replica.succeeds('migrate', first, '--around', dbmate(replica, first), '--yes');
  expect(await replica.differing('schema_migrations')).toEqual([]);

  // What can be made ahead needs no pause, however long the tool takes.
  const second = folderOf(
    forDbmate([...history, 'ALTER TABLE u ADD e int; UPDATE u SET e = id; ALTER TABLE u DROP c']),
  );
  await replica.succeeds('migrate', second, '--before', '--yes', '--drop');
  expect(await replica.property('subenabled')).toBe('t');
  expect((await run('sh', ['-c', dbmate(replica, second)])).code).toBe(0);
  await replica.succeeds('migrate', second, '--after', '--yes', '--drop');

  const third = folderOf(
    forDbmate(['ALTER TABLE u RENAME e TO f', 'ALTER TABLE u RENAME f TO g; ALTER TABLE things ADD UNIQUE (b)'], 4),
  );
  const failed = await replica.cli('migrate', third, '--around', dbmate(replica, third), '--yes').finally(stop);
  expect([failed.code, failed.stderr]).toEqual([2, expect.stringMatching(/The command ended with code/)]);
  expect(await replica.pub.query("SELECT count(f) > 0, to_regnamespace('replica_lens') FROM u")).toBe('t|');
  await expectFollowed(replica);
});
