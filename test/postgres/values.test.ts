import { describe, expect, test } from 'vitest';
import { useServers } from '../support/replica';
import { PASSWORD } from '../support/servers';

const servers = useServers();
const setting = (database, ...settings) =>
  database.sql(settings.map((each) => `ALTER DATABASE ${database.name} SET ${each}`).join(';'));

test.for([
  ['timestamp', 'timestamptz', "'2026-10-25 02:30'", [], ["TimeZone = 'Europe/Berlin'"]],
  ['date', 'timestamptz', "'2026-01-15'", ["TimeZone = 'Asia/Tokyo'"], ['TimeZone = -7']],
  ['timestamptz', 'timestamp', "'2026-01-15 12:00+00'", ["TimeZone = 'Asia/Tokyo'"], ["TimeZone = 'Europe/Berlin'"]],
  ['timestamptz', 'text', "'2026-01-15 12:00+00'", ["TimeZone = 'Asia/Tokyo'"], []],
  ['timestamp[]', 'timestamptz[]', "'{2026-01-15 12:00}'", [], ["TimeZone = 'Europe/Berlin'"]],
  ['text', 'date', "'01/02/2026'", [], ["DateStyle = 'German'"]],
  ['bytea', 'text', "'abc'", ["bytea_output = 'escape'"], []],
])(
  '%s that arrives as %s is verified and repaired as the worker has it',
  async ([sent, stored, value, there, here]) => {
    const replica = await servers.blank(
      `CREATE TABLE t (id int PRIMARY KEY, v ${sent}); CREATE PUBLICATION p FOR ALL TABLES`,
      `CREATE TABLE t (id int PRIMARY KEY, v ${stored})`,
    );
    await Promise.all([setting(replica.pub, ...there), setting(replica.sub, ...here)]);
    await replica.subscribe();
    await replica.pub.sql(`INSERT INTO t SELECT generate_series(1, 3), ${value}`);
    await replica.succeeds('verify');
    await replica.sub.sql('DELETE FROM t WHERE id = 1; UPDATE t SET v = NULL WHERE id = 2');
    expect((await replica.json('repair', '--yes')).mended).toEqual([
      { table: 'public.t', missing: 1, changed: 1, extra: 0 },
    ]);
    expect(await replica.sub.sql('SELECT count(v), count(DISTINCT v) FROM t')).toBe('3|1');
  },
);

test("our own role's settings change no value, and a local default sees the worker's", async () => {
  const table = 'CREATE TABLE t (id int PRIMARY KEY, a text[], x xml, i interval)';
  const replica = await servers.replica({
    schema: table,
    subscriberSchema: `${table}; ALTER TABLE t ADD zone text DEFAULT current_setting('TimeZone')`,
    rows: "INSERT INTO t VALUES (1, '{NULL,a}', 'no document', '-1 day +2 h')",
  });
  await setting(replica.sub, "TimeZone = 'Europe/Berlin'");
  await replica.sub
    .sql(`DELETE FROM t; CREATE ROLE odd SUPERUSER LOGIN PASSWORD '${PASSWORD}'; ALTER ROLE odd SET array_nulls = off; ALTER ROLE odd SET xmloption = document;
    ALTER ROLE odd SET IntervalStyle = sql_standard; ALTER ROLE odd SET TimeZone = 'Asia/Tokyo'`);
  await replica.succeeds('repair', '--yes', '--subscriber', servers.subscriber.uri(replica.sub.name, 'odd'));
  expect(await replica.sub.sql('SELECT a[1] IS NULL, x, i, zone FROM t')).toBe(
    't|no document|-1 days +02:00:00|Europe/Berlin',
  );
});

test.for([
  ['LATIN1', 'SQL_ASCII'],
  ['SQL_ASCII', 'LATIN1'],
  ['LATIN1', 'UTF8'],
])('text from %s to %s is repaired to the bytes that the worker writes', async (encodings) => {
  const replica = await servers.replica({
    schema: 'CREATE TABLE t (id int PRIMARY KEY, v text)',
    rows: "INSERT INTO t SELECT generate_series(1, 2), convert_from('\\x5afc72696368', getdatabaseencoding())",
    databaseOptions: encodings.map((encoding) => `TEMPLATE template0 ENCODING '${encoding}'`),
  });
  await replica.succeeds('verify');
  await replica.sub.sql('DELETE FROM t WHERE id = 1');
  await replica.succeeds('repair', '--yes');
  expect(await replica.sub.sql('SELECT count(v), count(DISTINCT v) FROM t')).toBe('2|1');
});

describe('a marker is replayed', () => {
  async function marked(skip, options = {}) {
    skip(servers.publisher.version < 14);
    const replica = await servers.replica({
      schema: 'CREATE TABLE t (id int PRIMARY KEY, at timestamp, n numeric(5,2) NOT NULL)',
      rows: "INSERT INTO t VALUES (1, '2026-01-15 12:00', 1.25)",
      ...options,
    });
    await replica.succeeds('markers', '--install', '--yes');
    await replica.disable();
    return replica;
  }

  test("under its author's settings and encoding", async ({ skip }) => {
    const replica = await marked(skip, { databaseOptions: ["TEMPLATE template0 ENCODING 'WIN1252'", ''] });
    // From 19 it cannot be off.
    const [strings, escape] = servers.subscriber.version < 19 ? ['off', ''] : ['on', 'E'];
    await replica.pub
      .sql(`SET TimeZone = 'Asia/Tokyo'; SET DateStyle = 'SQL, DMY'; SET array_nulls = off; SET standard_conforming_strings = ${strings};
      ALTER TABLE t ALTER at TYPE timestamptz; ALTER TABLE t ADD d date DEFAULT '01/02/2026', ADD a text[] DEFAULT '{NULL}';
      ALTER TABLE t ADD q text DEFAULT ${escape}'it\\'s; 5 €\\n' \\; ALTER TABLE t ADD "ü" int`);
    await replica.succeeds('markers', '--replay', '--yes');
    const rows = 'SET timezone = 0; SELECT to_json(t) FROM t';
    expect(await replica.sub.sql(rows)).toBe(await replica.pub.sql(rows));
  });

  test("that an earlier release's trigger wrote, under the settings of its role and database", async ({ skip }) => {
    const replica = await marked(skip);
    await setting(replica.pub, "TimeZone = 'Asia/Tokyo'");
    const query = 'ALTER TABLE t ALTER at TYPE timestamptz';
    const marker = JSON.stringify({
      query,
      tag: 'ALTER TABLE',
      searchPath: '"$user", public',
      user: 'postgres',
      ordinal: 1,
      emptyTable: null,
    });
    await replica.pub.sql(
      `SET session_replication_role = replica; BEGIN; ${query}; SELECT pg_logical_emit_message(true, 'replica-lens.ddl', '${marker}'); COMMIT`,
    );
    await replica.succeeds('markers', '--replay', '--yes');
    await replica.succeeds('resume', '--yes');
    expect(await replica.differing('t')).toEqual([]);
  });

  test.for([
    ['a dropped column', 'ALTER TABLE t DROP n; INSERT INTO t VALUES (2); CREATE INDEX later ON t (at)', '1.25|t'],
    ['a dropped table', 'DROP TABLE t', '1.25|f'],
    ['a type that holds less', 'ALTER TABLE t ALTER n TYPE numeric(5,1); CREATE INDEX later ON t (at)', '1.25|f'],
  ])('without destroying %s unasked', async ([, ddl, kept], { skip }) => {
    const replica = await marked(skip);
    await replica.pub.sql(ddl);
    expect(await replica.succeeds('markers', '--replay', '--yes')).toMatch(/must be asked for[^]*Use --drop/);
    expect(await replica.sub.sql("SELECT n, to_regclass('later') IS NOT NULL FROM t WHERE id = 1")).toBe(kept);
  });
});
