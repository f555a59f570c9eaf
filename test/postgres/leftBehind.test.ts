import { expect, test } from 'vitest';

import { dumpBoth } from '../support/dump';
import { openSession, Replica, useServers } from '../support/replica';
import { clientTool, forClientTool, Database, PASSWORD, run, until } from '../support/servers';

const servers = useServers();
const SETUP = ['setup', '--publication', 'p', '--all-tables', '--yes'];
const BLOCKING = ['cutover', '--block-writes', '--yes'];
const psql = ({ cluster, uri }, sql) => `${clientTool(cluster, 'psql')} -Xq '${uri}' -c "${sql}"`;

let roles = 0;
async function application() {
  const [owner, reader] = [`"Owner ${++roles}"`, `reader${roles}`];
  const replica =
    await servers.blank(`CREATE ROLE ${owner}; CREATE ROLE group${roles}; CREATE ROLE ${reader} CONNECTION LIMIT 7 IN ROLE group${roles};
    CREATE SCHEMA app AUTHORIZATION ${owner}; GRANT USAGE ON SCHEMA app TO group${roles};
    ALTER DEFAULT PRIVILEGES FOR ROLE ${owner} IN SCHEMA app GRANT SELECT ON TABLES TO group${roles};
    ALTER DEFAULT PRIVILEGES FOR ROLE ${owner} REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;
    SET ROLE ${owner}; CREATE TABLE app.doc (id serial PRIMARY KEY, body oid); GRANT UPDATE (body) ON app.doc TO ${reader};
    CREATE UNLOGGED TABLE app.jobs (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, doc int REFERENCES app.doc, twice int GENERATED ALWAYS AS (2 * id) STORED);
    CREATE FUNCTION app.secret() RETURNS int LANGUAGE sql AS 'SELECT 1';
    CREATE MATERIALIZED VIEW app.z AS SELECT count(*) AS n FROM app.doc; CREATE MATERIALIZED VIEW app.a AS SELECT n FROM app.z;
    INSERT INTO app.doc (body) VALUES (lo_from_bytea(50001, 'hello')), (lo_create(50002)), (lo_from_bytea(50003, convert_to(repeat('large', 500000), 'UTF8')));
    GRANT SELECT ON LARGE OBJECT 50001 TO ${reader}; INSERT INTO app.jobs (doc) VALUES (1)`);
  const { name } = replica.pub;
  await replica.pub.sql(`ALTER DATABASE ${name} OWNER TO ${owner}; REVOKE TEMPORARY ON DATABASE ${name} FROM PUBLIC;
    ALTER DATABASE ${name} SET search_path = app, "$user", "Odd, name"; ALTER ROLE ${reader} SET work_mem = '5MB'; ALTER DATABASE ${name} SET shop.region = 'it''s'`);
  await replica.succeeds(...SETUP);
  await replica.pub.sql(
    'INSERT INTO app.doc (body) SELECT NULL FROM generate_series(1, 500); REFRESH MATERIALIZED VIEW app.z; REFRESH MATERIALIZED VIEW app.a',
  );
  await replica.caughtUp();
  return { replica, reader };
}

const FACTS = (
  reader,
) => `SHOW search_path; SHOW shop.region; TABLE app.a; SELECT oid, lomowner::regrole, lomacl, md5(lo_get(oid)) FROM pg_largeobject_metadata ORDER BY 1;
  TABLE app.jobs ORDER BY 1; SELECT last_value FROM app.jobs_id_seq; SELECT datdba::regrole, has_database_privilege('${reader}', oid, 'TEMP') FROM pg_database WHERE datname = current_database();
  SELECT rolconnlimit, has_table_privilege(oid, 'app.doc', 'SELECT'), (SELECT setconfig FROM pg_db_role_setting WHERE setrole = r.oid) FROM pg_roles r WHERE rolname = '${reader}'`;

async function expectSame({ pub, sub }, reader) {
  expect(await sub.sql(FACTS(reader))).toBe(await pub.sql(FACTS(reader)));
  const [own, wanted] = await dumpBoth(sub, pub, ['-s', '-n', 'app']);
  // Each version prints definitions in its own way.
  const privileges = (dump) => dump.match(/^(GRANT|REVOKE|ALTER DEFAULT|ALTER .* OWNER TO) .*/gm).sort();
  expect(privileges(own)).toEqual(privileges(wanted));
}

test('a cutover that blocks the writes brings all of the database, with what was written at the last moment, and takes it back', async () => {
  const { replica, reader } = await application();
  const lastMoment =
    "SELECT lo_put(50001, 1, 'X'), lo_unlink(50002), lo_from_bytea(50004, 'new'); INSERT INTO app.jobs (doc) VALUES (2)";
  await replica.succeeds(...BLOCKING, '--reverse', '--on-block', psql(replica.pub, lastMoment));
  const back = servers.adopt(new Replica(replica.sub, replica.pub, `${replica.name}_reverse`));
  await expectSame(replica, reader);
  expect(
    await replica.sub.sql(
      "SELECT reltuples FROM pg_class WHERE relname IN ('jobs', 'a') AND relname IN (SELECT tablename FROM pg_stats)",
    ),
  ).toBe('1\n1');

  await replica.sub.sql(
    "SELECT lo_put(50003, 2000000, 'back'); DELETE FROM app.jobs WHERE id = 1; INSERT INTO app.jobs (doc) VALUES (3)",
  );
  await back.succeeds(...BLOCKING, '--drop');
  await expectSame(replica, reader);
});

test('any other cutover names it all, with SQL and commands that mend it', async () => {
  const { replica, reader } = await application();
  const { code, leftBehind, checklist } = await replica.json('cutover', '--quiet', '1');
  expect([code, checklist.map(({ state }) => state)]).toEqual([0, Array(6).fill('ok')]);
  expect(leftBehind.map(({ id }) => id)).toEqual(
    expect.arrayContaining([
      'roles',
      'privileges',
      'settings',
      'unpublished-rows',
      'large-objects',
      'materialized-views',
    ]),
  );
  const env = {
    NEW: replica.sub.uri,
    PATH: `${clientTool(servers.publisher, 'pg_dump').replace(/\/pg_dump$/, '')}:${process.env.PATH}`,
  };
  await forClientTool(servers.publisher, 'pg_dump', replica.pub.uri, async (OLD) => {
    for (const line of leftBehind.flatMap(({ mend }) => mend))
      await (line.startsWith('pg_dump') ? run('sh', ['-c', line], { env: { ...env, OLD } }) : replica.sub.sql(line));
  });
  await expectSame(replica, reader);
  await replica.sub.sql('ANALYZE');
  expect((await replica.json('cutover', '--quiet', '1')).leftBehind.filter(({ id }) => id !== 'statistics')).toEqual(
    [],
  );
});

test("what cannot be brought stops it, until it is mended or ignored; no secret crosses, and the subscriber's own data stays", async () => {
  const schema = 'CREATE TABLE t (id int PRIMARY KEY); CREATE UNLOGGED TABLE cache (id int)';
  const replica = await servers.replica({
    schema,
    rows: 'INSERT INTO cache VALUES (1)',
    databaseOptions: ["ENCODING 'LATIN1' TEMPLATE template0", ''],
  });
  await replica.pub
    .sql(`CREATE ROLE guarded LOGIN PASSWORD 'hunter2'; GRANT SELECT ON t TO guarded; SELECT lo_from_bytea(50001, 'theirs');
    ALTER DATABASE ${replica.pub.name} SET app.jwt_secret = 'hunter2'; CREATE FUNCTION f() RETURNS int LANGUAGE sql AS 'SELECT 1'`);
  await replica.sub.sql("INSERT INTO cache VALUES (2); SELECT lo_from_bytea(50001, 'ours')");
  const preview = await replica.json('cutover', '--block-writes');
  const failed = preview.checklist.filter(({ state }) => state === 'failed').map(({ id }) => id);
  expect([preview.code, failed]).toEqual([
    1,
    ['locale', 'objects', 'roles', 'settings', 'unpublished-rows', 'large-objects'],
  ]);
  expect(JSON.stringify(preview)).not.toContain('hunter2');
  expect((await replica.cli(...BLOCKING)).stderr).toMatch(
    /Nothing was changed.*encoding LATIN1.*function public.f.*\\password guarded/,
  );

  await replica.sub.sql("CREATE ROLE guarded LOGIN PASSWORD 'other'");
  await replica.succeeds(
    ...BLOCKING,
    ...['locale', 'objects', 'setting app.jwt_secret', 'relation public.cache', 'large-objects'].flatMap((id) => [
      '--ignore',
      id,
    ]),
  );
  expect(
    await replica.sub.sql(
      "TABLE cache; SELECT encode(lo_get(50001), 'escape'), has_table_privilege('guarded', 't', 'SELECT')",
    ),
  ).toBe('2\nours|t');
});

test('a table that is locked and unpublished is said not to be looked at, and stops no plain cutover', async () => {
  const replica = await servers.replica({
    schema: 'CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE log (n int DEFAULT 1)',
    publication: 'FOR TABLE t',
  });
  const holder = await openSession(replica.pub, 'BEGIN; LOCK log');
  const { code, leftBehind } = await replica.json('cutover', '--yes', '--quiet', '1').finally(() => holder.end());
  expect([code, leftBehind.find(({ id }) => id === 'unpublished-rows').detail]).toEqual([
    0,
    expect.stringMatching(/could not be looked at.*public.log is locked/),
  ]);
});

test("the old primary's other consumers get slots that begin where theirs end", async () => {
  const schema = 'CREATE TABLE t (id serial, note text); ALTER TABLE t REPLICA IDENTITY FULL';
  const replica = await servers.replica({ schema });
  await replica.pub.sql(
    `CREATE PUBLICATION "Other one" FOR TABLE t WITH (publish = 'insert'); SELECT pg_create_logical_replication_slot('audit', 'test_decoding')`,
  );
  const other = new Replica(replica.pub, await Database.create(await servers.further(), schema));
  await other.subscribe('', '"Other one"');
  expect((await replica.json('cutover', '--block-writes')).leftBehind).toEqual([
    expect.objectContaining({ id: 'consumers', detail: expect.stringContaining(`audit, ${other.name}`) }),
  ]);

  const hooks = [
    '--on-block',
    psql(replica.pub, "INSERT INTO t (note) VALUES ('last')"),
    '--on-switch',
    psql(replica.sub, "INSERT INTO t (note) VALUES ('first')"),
  ];
  await replica.succeeds(...BLOCKING, '--drop', '--move-slots', ...hooks);
  const decoded = (database) =>
    database.sql(
      "SELECT substring(data FROM 'last|first') FROM pg_logical_slot_get_changes('audit', NULL, NULL) WHERE data ~ 'INSERT'; SELECT pg_drop_replication_slot('audit')",
    );
  expect([await decoded(replica.pub), await decoded(replica.sub)]).toEqual(['last', 'first']);

  await other.caughtUp();
  await other.remove();
  const moved = new Replica(replica.sub, other.sub, other.name);
  await moved.subscribe('create_slot = false, copy_data = false', '"Other one"');
  expect([await moved.differing('t'), await other.sub.sql('SELECT count(*) FROM t')]).toEqual([[], '2']);
  await moved.remove();
});

test('the way back is made before the switch, works on a read-only old database, and takes new tables', async () => {
  const replica = await servers.replica({ schema: 'CREATE TABLE t (id serial PRIMARY KEY)' });
  await replica.pub.sql(`ALTER DATABASE ${replica.pub.name} SET default_transaction_read_only = on`);
  const open = await openSession(replica.sub, 'BEGIN; SELECT txid_current()');
  const cutting = replica.succeeds('cutover', '--yes', '--reverse', '--quiet', '1', '--wait', '60');
  await until(
    'its slot waits',
    async () =>
      (await replica.sub.query("SELECT count(*) FROM pg_locks WHERE locktype = 'transactionid' AND NOT granted")) ===
      '1',
  );
  expect(await replica.property('subenabled')).toBe('t');
  await open.end();
  await cutting;

  const back = servers.adopt(new Replica(replica.sub, replica.pub, `${replica.name}_reverse`));
  await replica.sub.sql('INSERT INTO t DEFAULT VALUES');
  expect(await back.differing('t')).toEqual([]);
  await replica.sub.sql('CREATE TABLE later (id int PRIMARY KEY)');
  expect((await back.cli('cutover', '--yes', '--quiet', '1')).stderr).toMatch(
    /subscriber is read-only.*public.later is not subscribed/,
  );
  await replica.pub.sql(`SET default_transaction_read_only = off; ALTER DATABASE ${replica.pub.name} RESET ALL`);
  await replica.sub.sql('INSERT INTO later VALUES (1)');
  await back.succeeds('setup', '--yes');
  await back.succeeds('cutover', '--yes', '--quiet', '1');
  expect(await replica.pub.sql('TABLE later')).toBe('1');
});

test("the way back's slot keeps its position through a crash of the new primary", async () => {
  const schema = 'CREATE TABLE t (n int); ALTER TABLE t REPLICA IDENTITY FULL';
  const fresh = await servers.further();
  const replica = await Replica.create(servers.publisher, fresh, { schema });
  await replica.succeeds(...BLOCKING, '--reverse', '--on-block', psql(replica.pub, 'INSERT INTO t VALUES (1)'));
  const back = new Replica(replica.sub, replica.pub, `${replica.name}_reverse`);
  await fresh.stop('immediate');
  await fresh.start();
  await replica.sub.sql('INSERT INTO t VALUES (2)');
  expect(await back.differing('t').finally(() => back.remove())).toEqual([]);
});

test('a role that is no superuser brings large objects and rows too', async () => {
  const replica = await servers.blank('');
  for (const side of [replica.pub, replica.sub])
    await side.sql(`CREATE ROLE mover LOGIN REPLICATION PASSWORD '${PASSWORD}'; ALTER DATABASE ${side.name} OWNER TO mover;
      SET ROLE mover; CREATE TABLE t (id serial PRIMARY KEY); CREATE TABLE unpublished (id serial)`);
  await replica.pub.sql(
    "SET ROLE mover; CREATE PUBLICATION p FOR TABLE t; SELECT lo_from_bytea(50001, 'a'); INSERT INTO unpublished DEFAULT VALUES",
  );
  await replica.subscribe();
  await replica.sub.sql(
    `ALTER ROLE mover SUPERUSER; ALTER SUBSCRIPTION ${replica.name} OWNER TO mover${servers.subscriber.version >= 16 ? '; ALTER ROLE mover NOSUPERUSER; GRANT pg_create_subscription TO mover' : ''}`,
  );
  await replica.caughtUp();
  const asMover = [
    '--publisher',
    servers.publisher.uri(replica.pub.name, 'mover'),
    '--subscriber',
    servers.subscriber.uri(replica.sub.name, 'mover'),
  ];
  await replica.succeeds(...BLOCKING, ...asMover, '--on-block', psql(replica.pub, "SELECT lo_put(50001, 1, 'b')"));
  expect(
    await replica.sub.sql(
      "SELECT encode(lo_get(50001), 'escape'); INSERT INTO unpublished DEFAULT VALUES; TABLE unpublished",
    ),
  ).toBe('ab\n1\n2');
});
