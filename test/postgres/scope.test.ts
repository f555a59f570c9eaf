import { mkdtempSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { qualify, quoteIdent } from '../../src/core/names';
import { diffSchemas } from '../../src/engine/schema/diff';
import { readServer } from '../../src/engine/topology/readOnce';
import { ddlFor, pairOf } from '../support/converge';
import { useServers } from '../support/replica';
import { Database } from '../support/servers';

const servers = useServers();
const ids = async (pair, request = {}) =>
  (await diffSchemas(pair, request)).differences.map(({ change, id }) => `${change} ${id}`).sort();
const partitioned = (...bounds) =>
  `CREATE TABLE t (id int PRIMARY KEY, a int) PARTITION BY RANGE (id); ${bounds.map(([from, to]) => `CREATE TABLE t_${from}_${to} PARTITION OF t FOR VALUES FROM (${from}) TO (${to})`).join(';')}`;

test('takes published tables with what they need and what hangs on them, and nothing else', async () => {
  const [pub, sub] = await Promise.all([
    Database.create(
      servers.publisher,
      `CREATE TYPE used AS ENUM ('a'); CREATE TYPE unused AS ENUM ('a'); CREATE TABLE hidden (id int PRIMARY KEY, u unused);
       CREATE TABLE t (id serial PRIMARY KEY, u used, h int REFERENCES hidden); CREATE INDEX ON t (u);
       CREATE VIEW over_t AS SELECT id FROM t; CREATE VIEW over_both AS SELECT id FROM t JOIN hidden USING (id); CREATE PUBLICATION p FOR TABLE t`,
    ),
    Database.create(servers.subscriber, 'CREATE TABLE mine (id int)'),
  ]);
  const request = { publication: 'P', drop: true };
  expect(await ids(pairOf(pub, sub), request)).toEqual([
    'missing relation public.over_t',
    'missing relation public.t',
    'missing sequence public.t_id_seq',
    'missing type public.used',
  ]);
  await sub.sql(await ddlFor(pub, sub, request));
  const again = await diffSchemas(pairOf(pub, sub), request);
  expect([again.differences, again.notCompared.at(-1), await sub.sql("SELECT to_regclass('mine')")]).toEqual([
    [],
    'foreign key public.t.t_h_fkey, which needs something unpublished',
    'mine',
  ]);
  // The tables are now equal, and are not read; their type still counts.
  await pub.sql("ALTER TYPE used ADD VALUE 'b'; ALTER TYPE unused ADD VALUE 'b'");
  expect((await diffSchemas(pairOf(pub, sub), request)).differences).toMatchObject([
    { id: 'type public.used', verdict: 'stops-on-some-rows' },
  ]);
});

test('respects column lists, row filters, schema publications and several publications', async ({ skip }) => {
  skip(Math.min(servers.publisher.version, servers.subscriber.version) < 15);
  const replica = await servers.replica({
    schema:
      'CREATE SCHEMA s; CREATE TABLE s.u (id int PRIMARY KEY); CREATE TABLE t (id int PRIMARY KEY, a int, secret text, both_have int); CREATE INDEX ON t (secret)',
    subscriberSchema: 'CREATE TABLE t (id int PRIMARY KEY, a int, both_have text)',
    publication: 'FOR TABLE t (id, a) WHERE (id > 0); CREATE PUBLICATION q FOR TABLES IN SCHEMA s',
  });
  expect(await ids(replica.link)).toEqual([]);
  await replica.sub.sql(
    `ALTER TABLE t ALTER both_have SET NOT NULL; ALTER SUBSCRIPTION ${replica.name} ADD PUBLICATION q WITH (refresh = false)`,
  );
  expect(await ids(replica.link)).toEqual([
    'extra not null public.t.both_have',
    'missing relation s.u',
    'missing schema s',
  ]);
});

describe('partitions', () => {
  const viaRoot = 'FOR TABLE t WITH (publish_via_partition_root)';
  test.for([
    ['a plain table under the root', viaRoot, 'CREATE TABLE t (id int PRIMARY KEY, a int)', []],
    ['other bounds under the root', viaRoot, `${partitioned([0, 5])}; CREATE TABLE rest PARTITION OF t DEFAULT`, []],
    ['the same layout, one partition short', viaRoot, partitioned([0, 10]), ['missing relation public.t_10_20']],
    [
      'leaves as plain tables',
      'FOR TABLE t',
      'CREATE TABLE t_0_10 (id int PRIMARY KEY, a int); CREATE TABLE t_10_20 (LIKE t_0_10 INCLUDING ALL)',
      [],
    ],
  ])('%s', async ([, publication, subscriberSchema, expected], { skip }) => {
    skip(Math.min(servers.publisher.version, servers.subscriber.version) < 13);
    const replica = await servers.replica({ schema: partitioned([0, 10], [10, 20]), subscriberSchema, publication });
    expect(await ids(replica.link)).toEqual(expected);
    await replica.pub.sql('ALTER TABLE t ADD b int DEFAULT 1; CREATE INDEX ON t (b); INSERT INTO t VALUES (1), (15)');
    await replica.sub.sql((await replica.cli('ddl')).stdout);
    expect([
      await ids(replica.link),
      await replica.sub.sql('SELECT count(*) FROM pg_index WHERE NOT indisvalid'),
    ]).toEqual([[], '0']);
    expect(await replica.differing(publication === viaRoot ? 't' : 't_10_20')).toEqual([]);
  });

  test("a publication's tables are those of pg_publication_tables", async () => {
    const { version } = servers.publisher;
    const database = await Database.create(
      servers.publisher,
      `CREATE SCHEMA s; ${partitioned([0, 10])}; CREATE TABLE s.mid PARTITION OF t FOR VALUES FROM (10) TO (20) PARTITION BY LIST (id);
       CREATE TABLE leaf PARTITION OF s.mid DEFAULT; CREATE TABLE s.plain (); CREATE TABLE heir () INHERITS (s.plain); CREATE UNLOGGED TABLE s.unlogged ()`,
    );
    const members = fc
      .subarray(['t_0_10', 'leaf', 's.plain', ...(version >= 13 ? ['t', 's.mid'] : [])], { minLength: 1 })
      .map((tables) => `TABLE ${tables.join()}`);
    const scope = fc.oneof(
      members,
      fc.constant('ALL TABLES'),
      ...(version >= 15 ? [members.map((tables) => `${tables}, TABLES IN SCHEMA s`)] : []),
      ...(version >= 19 ? [fc.constant('ALL TABLES EXCEPT (TABLE t)')] : []),
    );
    const samples = fc.sample(fc.tuple(scope, fc.boolean()), { seed: 1, numRuns: 60 });
    await database.sql(
      samples
        .map(
          ([what, root], i) =>
            `CREATE PUBLICATION p${i} FOR ${what} ${root && version >= 13 ? 'WITH (publish_via_partition_root)' : ''};`,
        )
        .join(''),
    );
    const ours = (await readServer(database.endpoint())).publications.flatMap(({ name, tables }) =>
      tables.map((table) => `${name} ${qualify(table)}`),
    );
    const listed = await database.sql(
      "SELECT DISTINCT pubname || ' ' || schemaname || '.' || tablename FROM pg_publication_tables",
    );
    expect(ours.sort()).toEqual(listed.split('\n').sort());
  });
});

test('an ignored difference stays out of the diff and the DDL, until its verdict gets worse', async () => {
  const replica = await servers.replica({
    schema: 'CREATE TABLE t (id int PRIMARY KEY, a int)',
    subscriberSchema: 'CREATE TABLE t (id int PRIMARY KEY, a bigint)',
  });
  const file = join(mkdtempSync(join(servers.subscriber.directory, 'ignore')), 'ignored.txt');
  writeFileSync(file, '\ufeff# on purpose\r\n\r\n column public.t.a \r\n');
  expect([(await replica.cli('diff')).code, (await replica.cli('diff', '--ignore-file', file)).code]).toEqual([1, 0]);
  expect((await replica.cli('ddl', '--ignore', 'column public.t.a')).stdout).not.toContain('ALTER');
  const ignored = [{ id: 'column public.t.a', verdict: 'harmless' }];
  expect(await ids(replica.link, { ignored })).toEqual([]);
  await replica.sub.sql('ALTER TABLE t ALTER a TYPE smallint');
  expect(await ids(replica.link, { ignored })).toEqual(['changed column public.t.a']);
});

test('one table without a publication is refused, not called equal', async () => {
  const [pub, sub] = await Promise.all([
    Database.create(servers.publisher, 'CREATE TABLE t ()'),
    Database.create(servers.subscriber),
  ]);
  await expect(diffSchemas(pairOf(pub, sub), { all: true, table: 't' })).rejects.toThrow('part of a publication');
});

test("column order and a database's settings make no difference", async () => {
  const sink = readFileSync('test/support/kitchenSink.sql', 'utf8');
  const [pub, sub] = await Promise.all([
    Database.create(servers.publisher, `${sink} CREATE TABLE o (a int, b text)`),
    Database.create(servers.subscriber, `${sink} CREATE TABLE o (b text, a int)`),
  ]);
  const settings = [
    'search_path = app',
    "DateStyle = 'German'",
    'IntervalStyle = sql_standard',
    'TimeZone = 9',
    'bytea_output = escape',
    'quote_all_identifiers = on',
    'extra_float_digits = -3',
  ];
  await sub.sql(settings.map((setting) => `ALTER DATABASE ${sub.name} SET ${setting};`).join(''));
  expect(await ids(pairOf(pub, sub), { all: true })).toEqual([]);
});

test('every keyword that the server quotes, we quote', async () => {
  const words = (
    await new Database(servers.subscriber, 'postgres').sql(
      "SELECT word FROM pg_get_keywords() WHERE catcode <> 'U' AND word <> 'json'",
    )
  ).split('\n');
  expect([words.length > 100, words.filter((word) => quoteIdent(word) === word)]).toEqual([true, []]);
});
