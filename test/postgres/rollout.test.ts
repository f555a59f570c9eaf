import { execFileSync } from 'node:child_process';
import { expect, test } from 'vitest';
import { execute, prepare } from '../../src/engine/plan/runner';
import { check } from '../../src/engine/workflows/check';
import { rollingOut } from '../../src/engine/workflows/rollout/run';
import { dumpDifferences, schemaDifferences } from '../support/dump';
import { folderOf } from '../support/migrations';
import { exhaustive, Replica, startWriter, useServers } from '../support/replica';
import { clientTool, Database, PASSWORD } from '../support/servers';

const servers = useServers();
const table = (columns, more = '') => `CREATE TABLE t (id int PRIMARY KEY, ${columns}); ${more}`;
const write = (column, value) =>
  `INSERT INTO t (id, ${column}) VALUES (1000 + $n * 10 + $phase, ${value}); UPDATE t SET ${column} = ${value} WHERE id = 1 + $n % 20`;

const BUMP = (
  column,
) => `CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.${column} := OLD.${column} + 1; RETURN NEW; END';
  CREATE TRIGGER set_revision BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION bump()`;

// `writes` is the application at first, and then after each time that a stage asks it to change.
const CASES = [
  {
    name: 'new columns, with a constant and a volatile default',
    from: table('a int'),
    to: table(
      "a int, c text NOT NULL DEFAULT 'it''s', r float8 NOT NULL DEFAULT random(), s serial",
      'CREATE INDEX ON t (c)',
    ),
    writes: [write('a', '$n')],
    holds: "SELECT bool_and(c = 'it''s') AND count(DISTINCT r) = count(*) AND count(DISTINCT s) = count(*) FROM t",
  },
  {
    name: 'a dropped column',
    from: table('a int, b int NOT NULL'),
    seed: 'a, b',
    to: table('a int'),
    writes: [write('b', '$n'), write('a', '$n')],
  },
  {
    name: 'a wider type and a looser check',
    from: table('a int CHECK (a < 99999)'),
    to: table('a bigint CHECK (a > 0)'),
    writes: [write('a', '$n')],
  },
  { name: 'a narrower type', from: table('a bigint'), to: table('a int NOT NULL'), writes: [write('a', '$n')] },
  {
    name: 'a rename',
    from: table('a int NOT NULL', 'CREATE INDEX i ON t (a)'),
    to: table('amount int NOT NULL', 'CREATE INDEX i ON t (amount)'),
    renames: ['t.a=amount'],
    writes: [write('a', '$n'), write('amount', '$n')],
    holds: 'SELECT bool_and(amount = id) FROM t WHERE id BETWEEN 21 AND 999',
  },
  {
    name: "a rename of a column with a default, which the table's own trigger writes",
    from: table('a int, rev int NOT NULL DEFAULT 1', `${BUMP('rev')}`),
    to: table('a int, revision int NOT NULL DEFAULT 1', `${BUMP('revision')}`),
    renames: ['t.rev=revision'],
    writes: [write('a', '$n')],
    holds: 'SELECT max(revision) > 2 FROM t',
  },
  {
    name: 'an incompatible type',
    from: table('a numeric(8,1)'),
    to: table('a int'),
    writes: [write('a', '$n.4'), write('a_next', '$n'), write('a', '$n')],
    holds: 'SELECT bool_and(a = id) FROM t WHERE id BETWEEN 21 AND 999',
  },
  {
    name: 'a new table and label, and a dropped table',
    from: `CREATE TYPE e AS ENUM ('x'); ${table('a int, e e')} CREATE TABLE gone (id int PRIMARY KEY)`,
    to: `CREATE TYPE e AS ENUM ('x', 'y'); ${table('a int, e e')} CREATE TABLE u (id int PRIMARY KEY)`,
    writes: [write('a', '$n'), `${write('e', "'y'")}; INSERT INTO u VALUES ($n)`],
    tables: ['t', 'u'],
  },
];

test.for(CASES)(
  '$name reaches a publisher, its subscriber and theirs under writes, with no apply error',
  async (scenario, { skip }) => {
    skip(!exhaustive && !/^(a dropped column|a rename)$/.test(scenario.name));
    const { from, to, renames, writes, holds = 'SELECT true', seed = 'a', tables = ['t'] } = scenario;
    const first = await servers.replica({
      schema: from,
      rows: `INSERT INTO t (id, ${seed}) SELECT n, ${seed.replace(/\w+/g, 'n')} FROM generate_series(1, 999) n`,
    });
    await first.sub.sql('CREATE PUBLICATION p FOR ALL TABLES');
    const second = servers.adopt(new Replica(first.sub, await Database.create(servers.publisher, from)));
    await second.subscribe();
    const wanted = await Database.create(servers.publisher, to);
    const request = {
      wanted: wanted.endpoint(),
      members: [second.sub, first.pub, first.sub].map((each) => ({ endpoint: each.endpoint() })),
      renames,
    };
    const logs = () => servers.publisher.log + servers.subscriber.log;
    const errors = () => logs().split('ERROR: ').length;
    const before = errors();
    let phase = 0;
    const start = () => startWriter(first.pub, writes[phase].replaceAll('$phase', phase));
    let stop = start();
    const preview = () => prepare(rollingOut({ ...request, drop: true }));
    const planned = (await preview()).plan.stages.map(({ title }) => title);
    const done = [];
    for (let prepared = await preview(); prepared.plan.stages.length; prepared = await preview()) {
      const { plan } = prepared;
      if (plan.stages[0].when.includes('application') && writes[phase + 1]) {
        await stop();
        phase++;
        stop = start();
      }
      await execute(prepared);
      done.push(plan.stages[0].title);
      expect(done.length).toBeLessThanOrEqual(planned.length);
      await first.ready();
      expect((await check({ members: first.members })).filter(({ severity }) => severity !== 'note')).toEqual([]);
      // The triggers remember a rename.
      if (done.at(-1).startsWith('Add')) request.renames = undefined;
    }
    await stop();
    await second.ready();
    expect(done).toEqual(planned);
    expect([await first.differing(...tables), await second.differing(...tables), await second.sub.sql(holds)]).toEqual([
      [],
      [],
      't',
    ]);
    expect(errors(), logs().slice(-2000)).toBe(before);
    for (const database of [first.pub, first.sub, second.sub]) {
      const args = ['-s', '-O', '-x', ...(database === first.pub ? [] : ['-T', 'gone'])];
      expect(await schemaDifferences(database, wanted, args)).toEqual([]);
    }
  },
);

test('a column goes from every publisher first, from the subscriber only after their LSNs, and only when asked', async () => {
  const schema = table('b int NOT NULL');
  const replica = await servers.replica({ schema });
  const other = new Replica(
    await Database.create(servers.publisher, `${schema}; CREATE PUBLICATION p FOR ALL TABLES`),
    replica.sub,
  );
  await other.subscribe();
  const wanted = await Database.create(servers.publisher, 'CREATE TABLE t (id int PRIMARY KEY)');
  expect(await replica.succeeds('rollout', '--wanted', wanted.uri)).toContain(
    `publisher of subscription ${other.name} is not in this plan`,
  );
  const flags = ['--wanted', wanted.uri, '--also', other.pub.uri];
  expect(await replica.succeeds('rollout', ...flags)).toMatch(
    /Stage 1 of 4[^]*DROP NOT NULL[^]*no longer uses public.t.b[^]*DROP COLUMN b[^]*DROP COLUMN b[^]*passed the LSN[^]*DROP COLUMN b/,
  );
  for (let i = 0; i < 2; i++) await replica.succeeds('rollout', ...flags, '--yes');
  expect((await replica.cli('rollout', ...flags, '--yes')).stderr).toMatch(/must be asked for.*Use --drop/);
  await other.disable();
  await other.pub.sql('INSERT INTO t VALUES (1, 1)');
  await replica.succeeds('rollout', ...flags, '--yes', '--drop');
  expect((await replica.cli('rollout', ...flags, '--yes', '--drop')).stderr).toContain('is not applying changes');
  await other.enable();
  expect(await replica.succeeds('rollout', ...flags, '--yes', '--drop')).toContain('finished');
  expect(await replica.sub.sql('TABLE t')).toBe('1');
});

test("a new table passes the guard, and a subscriber's own index stays", async () => {
  const replica = await servers.replica({ schema: table('a int') });
  await replica.sub.sql('CREATE INDEX reporting ON t (a)');
  await replica.succeeds('guard', '--yes');
  const wanted = await Database.create(servers.publisher, table('a int', 'CREATE TABLE u (id int PRIMARY KEY)'));
  await replica.succeeds('rollout', '--wanted', wanted.uri, '--yes');
  expect(await replica.succeeds('rollout', '--wanted', wanted.uri, '--yes')).toContain('finished');
  expect(await replica.sub.sql("SELECT to_regclass('reporting'), to_regclass('u')")).toBe('reporting|u');
});

test('a rename never drops a column whose values have not been carried over', async () => {
  const secured = `CREATE ROLE keeper LOGIN PASSWORD '${PASSWORD}'; ALTER TABLE t OWNER TO keeper, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
    DO $$BEGIN EXECUTE format('GRANT CREATE ON DATABASE %I TO keeper', current_database()); END$$`;
  const replica = await servers.replica({
    schema: table('a text'),
    rows: `INSERT INTO t VALUES (1, 'keep'); ${secured}`,
  });
  const wanted = await Database.create(servers.publisher, table('b text'));
  const rollout = (...more) =>
    replica.cli('rollout', '--wanted', wanted.uri, '--rename', 't.a=b', '--drop', '--yes', ...more);
  await rollout();
  expect((await rollout('--publisher', servers.publisher.uri(replica.pub.name, 'keeper'))).stderr).toContain(
    'row-level security',
  );
  await replica.pub.sql('DROP SCHEMA replica_lens CASCADE; COMMENT ON COLUMN t.b IS NULL');
  expect((await rollout()).stderr).toContain('is not kept in step');
  expect(await replica.pub.sql('SELECT a FROM t')).toBe('keep');
});

test.for([
  [
    'a new key',
    table('a int NOT NULL'),
    'CREATE TABLE t (id int NOT NULL, a int PRIMARY KEY)',
    /cannot be staged.*catch up/,
  ],
  [
    'a drop from a table without a key',
    'CREATE TABLE t (a int, b int); ALTER TABLE t REPLICA IDENTITY FULL',
    'CREATE TABLE t (a int); ALTER TABLE t REPLICA IDENTITY FULL',
    /has no key/,
  ],
])('refuses what no order makes safe: %s', async ([, schema, to, message]) => {
  const replica = await servers.replica({ schema });
  const wanted = await Database.create(servers.publisher, to);
  expect(await replica.cli('rollout', '--wanted', wanted.uri, '--yes')).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(message),
  });
});

test.for([
  [
    'a NOT NULL column without a default',
    table('a int'),
    table('a int, b int NOT NULL'),
    /have no value in public.t.b/,
  ],
  ['a check that old rows break', table('a int'), table('a int CHECK (a > 5)'), /break check public.t.t_a_check/],
  [
    'a unique index that old rows break',
    table('a int'),
    `${table('a int')} CREATE UNIQUE INDEX ON t (a)`,
    /could not create unique index/,
  ],
  ['a foreign key that old rows break', table('a int'), table('a int REFERENCES t'), /violates foreign key/],
  [
    'a renamed table',
    table('a serial'),
    `${table('a serial')} ALTER TABLE t RENAME TO u`,
    /public.u seems to be public.t renamed/,
  ],
  [
    'a new table without a key',
    table('a int'),
    `${table('a int')} CREATE TABLE u (n int)`,
    /public.u would reject the publisher's own writes/,
  ],
  ['a key that goes', table('a int'), 'CREATE TABLE t (id int, a int)', /cannot be staged/],
  [
    'a key outside the column list of a publication that nobody in the plan uses',
    table('a int, b serial'),
    `${table('a int, b serial UNIQUE')} ALTER TABLE t REPLICA IDENTITY USING INDEX t_b_key`,
    /column list does not cover/,
    'CREATE PUBLICATION other FOR TABLE t (id, a)',
  ],
])("stops at %s, and the publisher's writes still work", async ([, schema, to, message, more = ''], { skip }) => {
  skip(more !== '' && servers.publisher.version < 15);
  const replica = await servers.replica({ schema, rows: `INSERT INTO t (id, a) VALUES (1, 0), (2, 0); ${more}` });
  const wanted = await Database.create(servers.publisher, to);
  let last;
  for (let stage = 0; stage < 4 && last?.code !== 2; stage++) {
    last = await replica.cli('rollout', '--wanted', wanted.uri, '--yes', '--drop');
    await replica.pub.sql(
      `UPDATE t SET a = -1; UPDATE t SET a = 0; INSERT INTO t (id, a) VALUES (3, 0); DELETE FROM t WHERE id = 3`,
    );
  }
  expect([last.code, last.stderr]).toEqual([2, expect.stringMatching(message)]);
  expect(await replica.differing('t')).toEqual([]);
});

test.for([
  ['a key under another name', table('a int'), 'CREATE TABLE t (id int CONSTRAINT named PRIMARY KEY, a int)'],
  [
    'another index',
    'CREATE TABLE t (id int NOT NULL, a int); CREATE UNIQUE INDEX i ON t (id); ALTER TABLE t REPLICA IDENTITY USING INDEX i',
    'CREATE TABLE t (id int NOT NULL, a int); CREATE UNIQUE INDEX j ON t (id); ALTER TABLE t REPLICA IDENTITY USING INDEX j',
  ],
  [
    'a key in place of an index',
    'CREATE TABLE t (id int NOT NULL, a int); CREATE UNIQUE INDEX i ON t (id); ALTER TABLE t REPLICA IDENTITY USING INDEX i',
    table('a int'),
  ],
  [
    'a filled column in a table without a key',
    'CREATE TABLE t (id int, a int); ALTER TABLE t REPLICA IDENTITY FULL',
    'CREATE TABLE t (id int, a int, b float8 NOT NULL DEFAULT random()); ALTER TABLE t REPLICA IDENTITY FULL',
  ],
])('no step towards %s leaves the publisher without a replica identity', async ([, schema, to]) => {
  // A key cannot change in stages under a subscriber, so this table has a publication and none.
  const sent = 'CREATE TABLE sent (id int PRIMARY KEY)';
  const rows = 'INSERT INTO t VALUES (1, 0), (2, 0); CREATE PUBLICATION other FOR TABLE t';
  const replica = await servers.replica({
    schema: `${sent}; ${schema}`,
    subscriberSchema: sent,
    rows,
    publication: 'FOR TABLE sent',
  });
  const wanted = await Database.create(servers.publisher, `${sent}; ${to}`);
  const psql = clientTool(servers.publisher, 'psql');
  const progress = () => execFileSync(psql, ['-Xqc', 'UPDATE t SET a = a + 1', replica.pub.uri]);
  const operation = rollingOut({
    wanted: wanted.endpoint(),
    members: [replica.pub, replica.sub].map((each) => ({ endpoint: each.endpoint() })),
    drop: true,
  });
  for (let stage = 0; (await execute(operation, { progress })).plan.stages.length; stage++)
    expect(stage).toBeLessThan(4);
  expect(dumpDifferences(await replica.pub.dump(), await wanted.dump())).toEqual([]);
});

test('the wanted schema can be a dump, with no database to hold it', async () => {
  const replica = await servers.replica({ schema: table('a int NOT NULL') });
  const wanted = await Database.create(
    servers.publisher,
    table(
      'a int NOT NULL, b text',
      'CREATE TABLE u (id serial PRIMARY KEY, t int REFERENCES t); CREATE VIEW v AS TABLE u; CREATE EXTENSION hstore; ALTER TABLE u ADD h hstore',
    ),
  );
  const folder = folderOf({
    'schema.sql': await wanted.dump(['-s']),
    'broken.sql': 'SELECT 1;\nCREATE TABLE t (a nope)',
  });
  expect((await replica.cli('rollout', '--wanted', `${folder}/broken.sql`)).stderr).toMatch(
    /broken.sql:2 cannot be run/,
  );
  expect((await replica.cli('rollout', '--wanted', 'absent.sql')).stderr).toMatch(/absent.sql cannot be read/);
  for (
    let stages = 0;
    !(await replica.succeeds('rollout', '--wanted', `${folder}/schema.sql`, '--yes')).includes('finished');
  )
    expect(++stages).toBeLessThan(4);
  for (const side of [replica.pub, replica.sub]) expect(await schemaDifferences(side, wanted)).toEqual([]);
});
