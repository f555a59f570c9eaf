// Each statement of these files could by itself be made early, or late. Both together cannot, since one of them changes
// what the publisher sends, or how the subscriber finds a row.
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { expectFollowed, expectRunning, folderOf } from '../support/migrations';
import { exhaustive, Replica, startWriter, useServers } from '../support/replica';
import { clientTool, Database } from '../support/servers';

const servers = useServers();

const KEYED = 'CREATE TABLE t (id int PRIMARY KEY, n int, c int); CREATE TABLE u (id int PRIMARY KEY)';
const KEYLESS = 'CREATE TABLE t (id int NOT NULL, n int, c int); ALTER TABLE t REPLICA IDENTITY FULL';
const KEYED_FULL = `${KEYED}; ALTER TABLE t REPLICA IDENTITY FULL`;
const ROWS = 'INSERT INTO t VALUES (1, 1, 1), (2, 2, 2)';
const WITH_DEFAULT = `CREATE TABLE t (id int PRIMARY KEY, n int, c int) PARTITION BY LIST (id);
  CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1); CREATE TABLE rest PARTITION OF t DEFAULT`;
const FILLED_D =
  "SELECT id, n, d FROM t ORDER BY 1; SELECT attnotnull FROM pg_attribute WHERE attrelid = 't'::regclass AND attname = 'd'";
const WRITE = 'UPDATE t SET n = n + 1';

const CHANGES = {
  'a primary key gives way to REPLICA IDENTITY FULL': {
    schema: KEYED,
    ddl: 'ALTER TABLE t REPLICA IDENTITY FULL; ALTER TABLE t DROP CONSTRAINT t_pkey',
  },
  'REPLICA IDENTITY FULL gives way to a primary key': {
    schema: KEYLESS,
    ddl: 'ALTER TABLE t ADD PRIMARY KEY (id); ALTER TABLE t REPLICA IDENTITY DEFAULT',
  },
  'REPLICA IDENTITY FULL gives way to an index': {
    schema: KEYLESS,
    ddl: 'CREATE UNIQUE INDEX i ON t (id); ALTER TABLE t REPLICA IDENTITY USING INDEX i',
  },
  'a column comes, and then the key goes': {
    schema: KEYED_FULL,
    ddl: 'ALTER TABLE t ADD d int DEFAULT 4; ALTER TABLE t DROP CONSTRAINT t_pkey',
  },
  'a column goes, and then the key': {
    schema: KEYED_FULL,
    ddl: 'ALTER TABLE t DROP c; ALTER TABLE t DROP CONSTRAINT t_pkey',
  },
  'a table without a key loses a column': { schema: KEYLESS, ddl: 'ALTER TABLE t DROP c' },
  'a key comes, and then a column': {
    schema: KEYLESS,
    ddl: 'ALTER TABLE t ADD PRIMARY KEY (id); ALTER TABLE t ADD d int DEFAULT 4',
  },
  'a key comes, and then a column goes': {
    schema: KEYLESS,
    ddl: 'ALTER TABLE t ADD PRIMARY KEY (id); ALTER TABLE t DROP c',
  },
  'a column leaves the column list and is renamed': {
    since: 15,
    schema: KEYED,
    publication: 'FOR TABLE t',
    ddl: 'ALTER PUBLICATION p SET TABLE t (id, n); ALTER TABLE t RENAME c TO d; ALTER TABLE t RENAME n TO m; ALTER TABLE t RENAME m TO n',
  },
  'a column is added and joins the column list': {
    since: 15,
    schema: KEYED,
    publication: 'FOR TABLE t (id, n)',
    ddl: 'ALTER TABLE t ADD d int; ALTER PUBLICATION p SET TABLE t (id, n, d)',
  },
  'a column is sent for a while, and then left out of a column list': {
    since: 15,
    schema: KEYED,
    publication: 'FOR TABLE t',
    ddl: `ALTER TABLE t ADD d int; ${WRITE}; ALTER PUBLICATION p SET TABLE t (id, n)`,
  },
  'a column is filled, made NOT NULL and then listed': {
    since: 15,
    schema: KEYED,
    publication: 'FOR TABLE t (id, n)',
    ddl: 'ALTER TABLE t ADD d int; UPDATE t SET d = id; ALTER TABLE t ALTER d SET NOT NULL; ALTER PUBLICATION p SET TABLE t (id, n, d)',
    rows: FILLED_D,
  },
  'a NOT NULL column is added, listed and renamed': {
    since: 15,
    schema: KEYED,
    publication: 'FOR TABLE t (id, n)',
    ddl: 'ALTER TABLE t ADD e int NOT NULL DEFAULT 0; ALTER PUBLICATION p SET TABLE t (id, n, e); ALTER TABLE t RENAME e TO d',
    rows: FILLED_D,
  },
  'a NOT NULL column that the subscriber lacks is listed': {
    since: 15,
    schema: `${KEYED}; ALTER TABLE t ADD d int NOT NULL DEFAULT 0`,
    subscriberSchema: KEYED,
    publication: 'FOR TABLE t (id, n)',
    ddl: 'ALTER PUBLICATION p SET TABLE t (id, n, d)',
    rows: FILLED_D,
  },
  'a column that is not listed gets rules': {
    since: 15,
    schema: KEYED,
    publication: 'FOR TABLE t (id, n)',
    ddl: 'ALTER TABLE t ALTER c SET DEFAULT 3, ALTER c SET NOT NULL, ADD CHECK (c IS NOT NULL)',
    after: `${WRITE}; INSERT INTO t VALUES (3, 3, 3)`,
  },
  'a column joins the column list and becomes the key': {
    since: 15,
    schema: KEYED,
    publication: 'FOR TABLE t (id, n)',
    ddl: 'ALTER TABLE t ALTER c SET NOT NULL; CREATE UNIQUE INDEX i ON t (c); ALTER PUBLICATION p SET TABLE t; ALTER TABLE t REPLICA IDENTITY USING INDEX i',
    after: `${WRITE}; DELETE FROM t WHERE id = 1`,
  },
  'the column list goes, and then the key': {
    since: 15,
    schema: KEYED,
    publication: 'FOR TABLE t (id, n)',
    ddl: 'ALTER PUBLICATION p SET TABLE t; ALTER TABLE t REPLICA IDENTITY FULL; ALTER TABLE t DROP CONSTRAINT t_pkey',
  },
  'a table loses a column while it is out of the publication': {
    schema: KEYED,
    publication: 'FOR TABLE t, u',
    ddl: 'ALTER PUBLICATION p DROP TABLE t; ALTER TABLE t DROP c; ALTER PUBLICATION p ADD TABLE t',
  },
  'a new table is added to the publication, and written to': {
    schema: KEYED,
    publication: 'FOR TABLE t',
    ddl: 'CREATE TABLE n (id int PRIMARY KEY); ALTER TABLE n ADD d int; ALTER PUBLICATION p ADD TABLE n; INSERT INTO n VALUES (1, 1)',
    rows: 'TABLE n',
  },
  'a partition is dropped, and its rows go into the DEFAULT one': {
    since: 13,
    schema: WITH_DEFAULT,
    publication: 'FOR TABLE t WITH (publish_via_partition_root)',
    ddl: 'DROP TABLE t1; INSERT INTO rest VALUES (1, 7)',
  },
  'rows move out of the DEFAULT partition into a new one': {
    schema: WITH_DEFAULT,
    ddl: 'DELETE FROM rest; CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2); INSERT INTO t VALUES (2, 7)',
  },
  'updates are no longer published, and the key goes': {
    schema: KEYED,
    publication: 'FOR TABLE t',
    ddl: "ALTER PUBLICATION p SET (publish = 'insert'); ALTER TABLE t DROP CONSTRAINT t_pkey",
    after: 'INSERT INTO t (id, n) VALUES (1, 1)',
  },
};

const WAYS = {
  'statement by statement': (sql) => [folderOf([sql])],
  'in one transaction': (sql) => [folderOf([`BEGIN; ${sql}; COMMIT`])],
  'by another program': (sql, { pub }) => {
    const folder = folderOf([sql]);
    return [folder, '--around', `${clientTool(pub.cluster, 'psql')} -X ${pub.uri} -f ${join(folder, '1.sql')}`];
  },
};

async function expectEveryWrite({ ddl, after = WRITE, rows = 'SELECT id, n FROM t ORDER BY 1, 2', ...start }, way) {
  const replica = await servers.replica({ ...start, rows: ROWS });
  await replica.succeeds('migrate', ...way(`${WRITE}; ${ddl}; ${after}`, replica), '--yes', '--drop', '--overwrite');
  await replica.caughtUp();
  expect(await replica.sub.query(rows)).toBe(await replica.pub.query(rows));
  await expectRunning(replica);
}

describe.each(Object.keys(WAYS).slice(0, exhaustive ? undefined : 1))('%s', (way) => {
  test.for(Object.keys(CHANGES))('%s: every write arrives', async (name, { skip }) => {
    const { since = 12, ...change } = CHANGES[name];
    skip(servers.publisher.version < since, `that publication takes ${since}`);
    await expectEveryWrite(change, WAYS[way]);
  });
});

const RECOPIED = {
  'a column that was made ahead': { schema: KEYLESS, ddl: 'ALTER TABLE t DROP c; ALTER TABLE t ADD d int' },
  'a new table that was made ahead': {
    schema: KEYED,
    ddl: 'CREATE TABLE n (id int PRIMARY KEY); INSERT INTO n VALUES (1); ALTER TABLE n RENAME TO m; INSERT INTO m VALUES (2)',
    rows: 'TABLE m ORDER BY 1',
  },
  'a schema that is renamed, and made anew': {
    schema: KEYED,
    ddl: 'ALTER SCHEMA public RENAME TO "Old"; CREATE SCHEMA public; CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (7)',
    after: 'UPDATE "Old".t SET n = n + 1',
    rows: 'TABLE t; TABLE "Old".t ORDER BY 1',
  },
};

test.each(Object.keys(RECOPIED))("a table that is copied again takes another program's transaction with %s", (name) =>
  expectEveryWrite(RECOPIED[name], (sql, replica) => WAYS['by another program'](`BEGIN; ${sql}; COMMIT`, replica)),
);

test('a new partition between writes leaves the DEFAULT one as it is', async () => {
  const replica = await servers.replica({ schema: WITH_DEFAULT, rows: ROWS });
  const sql = `BEGIN; ${WRITE}; CREATE TABLE t3 PARTITION OF t FOR VALUES IN (3); INSERT INTO t VALUES (3); COMMIT`;
  const { code, stderr } = await replica.cli('migrate', folderOf([sql]), '--yes');
  expect([code, stderr]).toEqual([0, expect.not.stringContaining('emptied')]);
  await expectFollowed(replica);
});

test.for([
  'UPDATE t1 SET n = 7; ALTER TABLE t DETACH PARTITION t1; ALTER TABLE t RENAME c TO d; UPDATE t SET n = 8',
  'UPDATE t SET n = 7; ALTER TABLE t RENAME c TO d; CREATE TABLE t3 PARTITION OF t FOR VALUES IN (3); INSERT INTO t3 VALUES (3)',
])('a write to a partition counts as one to the root that sends it: %s', async (sql, { skip }) => {
  skip(Math.min(servers.publisher.version, servers.subscriber.version) < 13, 'publish_via_partition_root came with 13');
  const start = { schema: WITH_DEFAULT, publication: 'FOR TABLE t WITH (publish_via_partition_root)' };
  await expectEveryWrite({ ...start, ddl: `BEGIN; ${sql}; COMMIT` }, WAYS['statement by statement']);
});

test.each([
  'DROP TABLE rest; ALTER TABLE t DETACH PARTITION t1; ALTER TABLE t RENAME c TO d; CREATE TABLE n PARTITION OF t DEFAULT; INSERT INTO n VALUES (3)',
  'ALTER TABLE t DETACH PARTITION t1; ALTER TABLE t ADD d int; UPDATE t SET d = 1',
  'ALTER TABLE t RENAME c TO d; ALTER TABLE t ATTACH PARTITION u FOR VALUES IN (3)',
])('DDL on a parent reaches only the partitions that it has just then: %s', async (ddl) => {
  const schema = `${WITH_DEFAULT}; ALTER TABLE t ALTER c SET DEFAULT 3; CREATE TABLE u (id int PRIMARY KEY, n int, d int)`;
  const replica = await servers.replica({ schema, rows: ROWS });
  const files = WAYS['by another program'](`BEGIN; ${WRITE}; ${ddl}; UPDATE t1 SET n = 7; COMMIT`, replica);
  await replica.succeeds('migrate', ...files, '--yes', '--drop', '--overwrite');
  await expectFollowed(replica);
});

test('a new column beside a dropped partition empties no table', async () => {
  const schema = WITH_DEFAULT.replace('DEFAULT', 'FOR VALUES IN (2)');
  const replica = await servers.replica({ schema, rows: ROWS });
  const sql = `BEGIN; ${WRITE}; DROP TABLE t1; ALTER TABLE t ADD d int; UPDATE t SET d = 1; COMMIT`;
  const { code, stderr } = await replica.cli('migrate', folderOf([sql]), '--yes', '--drop');
  expect([code, stderr]).toEqual([0, expect.not.stringContaining('emptied')]);
  await expectFollowed(replica);
});

const RELAYED = {
  'a column that the publisher does not list': {
    since: 15,
    schema: KEYED,
    publication: 'FOR TABLE t (id, n)',
    ddl: 'ALTER TABLE t RENAME c TO d; ALTER TABLE t ADD unlisted int',
  },
  'a partition that the publisher sends through its root': {
    since: 13,
    schema:
      'CREATE TABLE t (id int PRIMARY KEY, n int, c int) PARTITION BY LIST (id); CREATE TABLE t1 PARTITION OF t DEFAULT',
    publication: 'FOR TABLE t WITH (publish_via_partition_root)',
    ddl: 'ALTER TABLE t1 RENAME TO t2',
  },
};

test.for(Object.keys(RELAYED))('down a cascade, %s is changed at its place in the stream', async (name, { skip }) => {
  const { since, ddl, ...start } = RELAYED[name];
  skip(Math.min(servers.publisher.version, servers.subscriber.version) < since, `that came with ${since}`);
  const replica = await servers.replica({ ...start, rows: ROWS });
  await replica.sub.query('CREATE PUBLICATION p FOR ALL TABLES');
  const below = new Replica(replica.sub, await Database.create(await servers.further(), start.schema));
  await below.subscribe();
  const stop = startWriter(replica.pub, WRITE);
  const subscribers = [replica, below].flatMap(({ sub }) => ['--subscriber', sub.uri]);
  await replica.succeeds('migrate', folderOf([ddl]), '--yes', ...subscribers).finally(stop);
  await replica.caughtUp();
  await expectFollowed(below);
  await below.remove();
});
