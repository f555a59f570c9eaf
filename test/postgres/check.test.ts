import { describe, expect, test } from 'vitest';
import { execute, fixing } from '../../src/engine/plan/runner';
import { check } from '../../src/engine/workflows/check';
import { exhaustive, openSession, startWriter, useServers } from '../support/replica';
import { Database, PASSWORD, startCluster, until } from '../support/servers';
import { cli, Replica } from '../support/subscribe';

const servers = useServers(undefined, { autovacuum_freeze_max_age: 100_000 });
const schema = 'CREATE TABLE t (id int PRIMARY KEY, a int)';
const membersOf = (sides) =>
  ['publisher', 'subscriber']
    .filter((side) => sides[side])
    .map((side) => ({ name: side, endpoint: { ...sides[side], side }, publisherOf: () => 'publisher' }));
const problems = async (replica, sides = replica.link) =>
  (await check({ members: membersOf(sides), subscription: sides.subscriber && replica.name })).filter(
    ({ severity }) => severity !== 'note',
  );
const codes = async (replica, sides?) => (await problems(replica, sides)).map(({ code }) => code);
const role = (name, more = '') => `CREATE ROLE ${name} LOGIN ${more} PASSWORD '${PASSWORD}'`;

async function found(replica, code) {
  const findings = await check({ members: replica.members, subscription: replica.name });
  expect(findings.map((each) => each.code)).toContain(code);
  return findings.find((each) => each.code === code);
}

/** Its fix must make it, and every other problem, go away. */
async function mend(replica, code) {
  await execute(fixing((await found(replica, code)).fix, replica.link));
  expect(await codes(replica)).toEqual([]);
}

test('a healthy pair raises nothing, idle, busy or still copying, and sequences are only a note', async () => {
  const replica = await servers.replica({
    schema: 'CREATE TABLE t (id serial PRIMARY KEY)',
    rows: 'INSERT INTO t DEFAULT VALUES',
  });
  const report = await replica.succeeds('check');
  const notes = report.includes('(pair-unproven)') ? '2 notes' : '1 note';
  expect(report).toMatch(new RegExp(`note: 1 sequence not in step[^]*0 errors, 0 warnings, ${notes}`));
  const stop = startWriter(replica.pub, 'INSERT INTO t DEFAULT VALUES');
  expect(await codes(replica)).toEqual([]);
  const slow =
    "CREATE FUNCTION slow(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS 'BEGIN WHILE NOT pg_try_advisory_xact_lock_shared(7) LOOP PERFORM pg_sleep(0.05); END LOOP; RETURN true; END'; CREATE TABLE u (id int PRIMARY KEY CHECK (slow(id)))";
  const gate = await openSession(replica.sub, `${slow}; SELECT pg_advisory_lock(7)`);
  await replica.pub.sql(`${slow}; INSERT INTO u VALUES (1)`);
  await replica.sub.sql(`ALTER SUBSCRIPTION ${replica.name} REFRESH PUBLICATION`);
  await until(
    'it copies',
    async () => (await replica.pub.sql("SELECT count(*) FROM pg_replication_slots WHERE slot_name ~ 'sync'")) === '1',
  );
  expect([await codes(replica), await codes(replica, { publisher: replica.link.publisher })]).toEqual([[], []]);
  await gate.end();
  await stop();
});

describe('workers', () => {
  test('apply that fails in a loop comes with its cause', async () => {
    const replica = await servers.replica({ schema });
    await replica.sub.sql('INSERT INTO t VALUES (1)');
    await replica.failing(() => replica.pub.sql('INSERT INTO t VALUES (1)'));
    expect(await replica.cli('check')).toMatchObject({
      code: 1,
      stdout: expect.stringMatching(/error: Apply is failing[^]*public.t: .*t_pkey/),
    });
  });

  test('a copy that fails in a loop', async () => {
    const replica = await servers.replica({ schema });
    for (const side of [replica.sub, replica.pub])
      await side.sql('CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)');
    await replica.failing(() => replica.sub.sql(`ALTER SUBSCRIPTION ${replica.name} REFRESH PUBLICATION`));
    expect(await found(replica, 'copy-failing')).toMatchObject({ tables: ['public.u'], remedy: 'why stuck' });
    expect(await replica.json('why')).toMatchObject({ cause: { kind: 'copy collides' }, waysOut: ['resync'] });
  });

  test('a copy that fails only after longer than anyone watches', async () => {
    const replica = await servers.replica({ schema });
    const gate = await openSession(
      replica.sub,
      `CREATE SEQUENCE tries; CREATE TABLE u (id int PRIMARY KEY); SELECT pg_advisory_lock(7);
       CREATE FUNCTION late() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
         IF nextval('public.tries') = 3 THEN RAISE 'late'; END IF;
         WHILE currval('public.tries') > 3 AND NOT pg_try_advisory_xact_lock_shared(7) LOOP PERFORM pg_sleep(0.05); END LOOP; RETURN NEW; END$$;
       CREATE TRIGGER late BEFORE INSERT ON u FOR EACH ROW EXECUTE FUNCTION late(); ALTER TABLE u ENABLE ALWAYS TRIGGER late`,
    );
    await replica.pub.sql('CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1), (2), (3)');
    await replica.failing(() => replica.sub.sql(`ALTER SUBSCRIPTION ${replica.name} REFRESH PUBLICATION`));
    await until('the retry shows', async () => (await codes(replica)).includes('copy-retried')).finally(() =>
      gate.end(),
    );
  });

  test('disabled by an error', async ({ skip }) => {
    skip(servers.subscriber.version < 15);
    const replica = await servers.replica({ schema, options: 'disable_on_error' });
    await replica.sub.sql('INSERT INTO t VALUES (1)');
    await replica.pub.sql('INSERT INTO t VALUES (1)');
    await until('it is disabled', async () => (await codes(replica)).includes('disabled-by-error'));
    expect((await found(replica, 'disabled-by-error')).detail).toContain('t_pkey');
  });

  test('blocked by a lock, and by whom; what the lock hides is said to be unchecked', async () => {
    const replica = await servers.replica({ schema: `${schema}; ALTER TABLE t ADD CHECK (a > 0)` });
    const lock = await openSession(replica.sub, "SET application_name = 'report'; BEGIN; LOCK t");
    await replica.pub.sql('INSERT INTO t VALUES (1)');
    await until(
      'apply waits',
      async () => (await replica.sub.sql('SELECT count(*) FROM pg_locks WHERE NOT granted')) === '1',
    );
    const findings = await problems(replica);
    await lock.end();
    expect(findings.map(({ code, message }) => [code, message])).toEqual([
      ['apply-blocked', expect.stringContaining(`process ${lock.processID} (postgres, report, idle in transaction)`)],
      ['not-checked', expect.stringContaining('public.t is locked by')],
    ]);
  });

  test('the conflict counters of 18', async ({ skip }) => {
    skip(servers.subscriber.version < 18);
    const replica = await servers.replica({ schema, rows: 'INSERT INTO t VALUES (1)' });
    await replica.sub.sql('DELETE FROM t');
    await replica.pub.sql('UPDATE t SET a = 1');
    await until('it is counted', async () => (await codes(replica)).includes('rows-missing'));
    expect((await found(replica, 'rows-missing')).message).toContain('1 conflict of type update_missing');
    await mend(replica, 'rows-missing');
  });
});

describe('publications and schemas', () => {
  const NEW = 'CREATE TABLE u (id int PRIMARY KEY)';
  test.for([
    ['published but not refreshed', NEW, NEW, ['not-subscribed'], /public.u is published but not subscribed/],
    ['missing on the subscriber', NEW, '', ['table-missing', 'not-subscribed'], /lacks this table/],
    ['a missing publication', 'DROP PUBLICATION p', '', ['publication-missing'], /no publication p/],
    ['a missing column', 'ALTER TABLE t ADD b int', '', ['schema-stops-apply'], /lacks this column/],
    [
      'a narrower type',
      '',
      'ALTER TABLE t ALTER a TYPE smallint',
      ['schema-stops-on-some-rows'],
      /cannot hold every value/,
    ],
    ['a type that rounds', '', 'ALTER TABLE t ALTER a TYPE real', ['schema-silently-changes-data'], /without an error/],
    [
      'keys that differ',
      'ALTER TABLE t ALTER a SET NOT NULL',
      'ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (a)',
      ['schema-stops-apply'],
      /finds rows by a/,
    ],
    [
      'a row filter outside the identity',
      'DROP PUBLICATION p; CREATE PUBLICATION p FOR TABLE t WHERE (a > 0)',
      '',
      ['schema-rejects-writes'],
      /row filter uses a/,
      15,
    ],
    [
      'a column list without the identity',
      'ALTER TABLE t REPLICA IDENTITY FULL; DROP PUBLICATION p; CREATE PUBLICATION p FOR TABLE t (id)',
      '',
      ['schema-rejects-writes'],
      /column list does not cover/,
      15,
    ],
  ])('%s', async ([, publisherSql, subscriberSql, expected, message, since = 12], { skip }) => {
    skip(servers.publisher.version < since);
    const replica = await servers.replica({ schema });
    await Promise.all([replica.pub.sql(publisherSql), replica.sub.sql(subscriberSql)]);
    const findings = await problems(replica);
    expect([findings.map(({ code }) => code), findings[0].message]).toEqual([expected, expect.stringMatching(message)]);
  });

  test('a publication that is newer than its slot', async () => {
    const replica = await servers.replica({ schema });
    await replica.disable();
    await replica.pub.sql('DROP PUBLICATION p; INSERT INTO t VALUES (1); CREATE PUBLICATION p FOR ALL TABLES');
    if (servers.publisher.version < 18) await replica.failing(() => replica.enable());
    expect((await found(replica, 'publication-newer-than-slot')).object).toBe('publication p');
    if (servers.publisher.version < 18) return;
    await replica.enable();
    expect(await replica.differing('t')).toEqual(['t']);
  });

  test('no replica identity, and then FULL without an index', async () => {
    const replica = await servers.replica({ schema: 'CREATE TABLE t (id int, a int)' });
    await execute(fixing((await found(replica, 'no-replica-identity')).fix, replica.link));
    await replica.pub.sql('UPDATE t SET a = 1');
    await replica.sub.sql('CREATE INDEX ON t (lower(a::text)); CREATE INDEX ON t (id) WHERE a > 0');
    expect(await codes(replica)).toEqual(['full-without-index']);
    await replica.sub.sql('CREATE INDEX ON t (id)');
    expect(await codes(replica)).toEqual(servers.subscriber.version >= 16 ? [] : ['full-without-index']);
  });

  test("row security on the publisher, for the subscription's own role", async () => {
    const replica = await servers.replica({
      schema,
      rows: `${role('secured', 'REPLICATION')}; GRANT SELECT ON t TO secured; ALTER TABLE t ENABLE ROW LEVEL SECURITY`,
    });
    expect(await codes(replica)).toEqual([]);
    await replica.disable();
    await replica.sub.sql(
      `ALTER SUBSCRIPTION ${replica.name} CONNECTION '${servers.publisher.uri(replica.pub.name, 'secured')}'`,
    );
    await replica.enable();
    await mend(replica, 'row-security');
  });

  test('date and float settings garble values for a subscriber older than 15', async () => {
    const replica = await servers.replica({ schema: 'CREATE TABLE t (id int PRIMARY KEY, d date, f float8)' });
    await replica.disable();
    await replica.pub.sql(
      `ALTER DATABASE ${replica.pub.name} SET DateStyle = 'SQL, DMY'; ALTER DATABASE ${replica.pub.name} SET extra_float_digits = 0`,
    );
    await replica.enable();
    await replica.pub.sql("INSERT INTO t VALUES (1, '2020-01-02', 0.1::float8 + 0.2)");
    await replica.caughtUp();
    const garbled = (await replica.sub.sql("SELECT d <> '2020-01-02', f = 0.3 FROM t")) === 't|t';
    const findings = await problems(replica);
    expect([garbled, findings.length]).toEqual(servers.subscriber.version < 15 ? [true, 2] : [false, 0]);
    for (const { fix } of findings) await execute(fixing(fix, replica.link));
    expect(await codes(replica)).toEqual([]);
  });

  test('TRUNCATE published into a table that two publishers feed', async () => {
    const replica = await servers.replica({ schema });
    await new Replica(
      await Database.create(servers.publisher, `${schema}; CREATE PUBLICATION p FOR ALL TABLES`),
      replica.sub,
    ).subscribe();
    await mend(replica, 'truncate-into-fan-in');
  });
});

describe('slots', () => {
  test('an inactive one with no known reader may be an orphan; a temporary one is not', async () => {
    const replica = await servers.replica({ schema });
    const peeker = await openSession(
      replica.pub,
      "SELECT pg_create_logical_replication_slot('brief', 'pgoutput', true)",
    );
    await replica.pub.sql("SELECT pg_create_logical_replication_slot('forgotten', 'pgoutput')");
    expect((await problems(replica)).map(({ object }) => object)).toEqual(['slot forgotten']);
    await mend(replica, 'slot-orphan');
    await peeker.end();
  });

  test("a disabled subscription's is inactive, and in time holds back vacuum", async () => {
    const replica = await servers.replica({ schema });
    await replica.disable();
    expect((await problems(replica)).map(({ message }) => message)).toEqual([
      expect.stringContaining(`slot "${replica.name}" is inactive and keeps`),
    ]);
    await replica.pub.sql('DO $$BEGIN FOR i IN 1..26000 LOOP PERFORM txid_current(); COMMIT; END LOOP; END$$');
    expect(await codes(replica)).toEqual(['disabled', 'slot-holds-vacuum']);
  });
});

test.for([
  ['publisher', 'max_replication_slots', 1],
  ['publisher', 'max_wal_senders', 1],
  ['subscriber', 'max_logical_replication_workers', 1],
  ['subscriber', 'max_worker_processes', 2],
  ['subscriber', 'origins', 1],
])('a copy that waits because the %s has too low a %s', async ([side, name, value], { skip }) => {
  const { version } = servers[side];
  skip((name === 'origins' && version < 14) || (!exhaustive && !/senders|origins/.test(name)));
  const setting =
    name !== 'origins' ? name : version >= 18 ? 'max_active_replication_origins' : 'max_replication_slots';
  const small = await startCluster(version, { [setting]: value });
  const clusters = { ...servers, [side]: small };
  const replica = new Replica(
    await Database.create(clusters.publisher, `${schema}; CREATE PUBLICATION p FOR ALL TABLES`),
    await Database.create(clusters.subscriber, schema),
  );
  try {
    await replica.sub.sql(`CREATE SUBSCRIPTION ${replica.name} CONNECTION '${replica.pub.uri}' PUBLICATION p`);
    expect((await found(replica, 'capacity-exhausted')).message).toContain(
      `The ${side} has ${setting} = ${value} and needs at least ${value + 1}`,
    );
  } finally {
    await replica.remove();
    await small.remove();
  }
});

test('the guard rejects DDL that takes a replica identity away, and diagnosis catches what gets past it', async () => {
  const replica = await servers.replica({
    schema,
    rows: `CREATE TABLE legacy (a int); CREATE TABLE other (a int); ${role('developer')}; CREATE SCHEMA dev AUTHORIZATION developer`,
    publication: 'FOR TABLE t',
  });
  const before = await replica.pub.dump();
  await replica.pub.sql('CREATE PUBLICATION old FOR TABLE legacy');
  await replica.succeeds('guard', '--yes');
  for (const ddl of [
    'ALTER TABLE t DROP CONSTRAINT t_pkey',
    'ALTER TABLE t REPLICA IDENTITY NOTHING',
    'ALTER TABLE t DROP id',
    'ALTER PUBLICATION p ADD TABLE other',
    'CREATE PUBLICATION q FOR ALL TABLES',
  ])
    await expect(replica.pub.sql(ddl), ddl).rejects.toThrow('without a replica identity');
  await replica.pub.sql(
    "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id); CREATE INDEX CONCURRENTLY i ON legacy (a); DROP INDEX i; CREATE PUBLICATION r FOR TABLE other WITH (publish = 'insert')",
  );
  await replica.pub.sql('CREATE TABLE dev.scratch (); DROP TABLE dev.scratch', 'developer');
  await replica.succeeds('diff');
  await replica.pub.sql('SET session_replication_role = replica; ALTER TABLE t REPLICA IDENTITY NOTHING');
  expect(await codes(replica)).toEqual(['no-replica-identity']);
  await replica.succeeds('guard', '--remove', '--yes');
  await replica.pub.sql('ALTER TABLE t REPLICA IDENTITY DEFAULT');
  expect(await replica.pub.dump()).toBe(before);
});

describe('without a superuser', () => {
  const flags = (replica, name) => [
    '--publisher',
    servers.publisher.uri(replica.pub.name, name),
    '--subscriber',
    servers.subscriber.uri(replica.sub.name, name),
  ];

  test.for([
    ['plain', ''],
    ['watcher', 'IN ROLE pg_monitor'],
  ])('role %s sees the state and the schemas, and each GRANT that it is told of works', async ([name, more]) => {
    const replica = await servers.replica({ schema: `CREATE TABLE t (id serial PRIMARY KEY); ${role(name, more)}` });
    const run = async () => JSON.parse((await cli('check', '--json', ...flags(replica, name))).stdout).findings;
    const notes = await run();
    expect(notes.filter(({ severity }) => severity !== 'note')).toEqual([]);
    expect(notes.some(({ message }) => message.includes(`GRANT pg_monitor TO ${name}`))).toBe(!more);
    expect(notes.find(({ code }) => code === 'sequences-behind').detail).toContain(
      `GRANT SELECT ON SEQUENCE public.t_id_seq TO ${name}`,
    );
    for (const { side, statements } of notes.flatMap(({ fix }) => fix?.steps ?? []))
      await replica[side.slice(0, 3)].sql(statements.join(';'));
    expect((await run()).filter(({ fix }) => fix)).toEqual([]);
    await replica.failing(() => replica.pub.sql('ALTER TABLE t ADD a int; INSERT INTO t DEFAULT VALUES'));
    expect((await run()).slice(0, 2).map(({ code }) => code)).toEqual(['apply-failing', 'schema-stops-apply']);
  });

  test("a subscription's owner sets up, checks, resyncs and cuts over on 16", async ({ skip }) => {
    skip(servers.subscriber.version < 16);
    const grants =
      'DO $$BEGIN EXECUTE format($f$GRANT CREATE ON DATABASE %I TO owner$f$, current_database()); END$$; GRANT CREATE ON SCHEMA public TO owner';
    const replica = await servers.blank(
      `${role('owner', 'REPLICATION')}; ${grants}; SET ROLE owner; CREATE TABLE t (id serial PRIMARY KEY); INSERT INTO t DEFAULT VALUES`,
      `${role('owner', 'IN ROLE pg_create_subscription')}; ${grants}`,
    );
    for (const args of [
      ['setup', '--publication', 'p', '--table', 't', '--yes'],
      ['check'],
      ['resync', 't', '--yes'],
      ['cutover', '--drop', '--quiet', '1', '--yes'],
    ])
      await replica.succeeds(...args, ...flags(replica, 'owner'));
    expect(await replica.sub.sql('INSERT INTO t DEFAULT VALUES RETURNING id')).toBe('2');
  });
});
