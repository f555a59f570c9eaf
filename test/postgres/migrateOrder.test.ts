// Each statement of these files could by itself be made early, or late. Both together cannot, since one of them changes
// what the publisher sends, or how the subscriber finds a row.
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { expectRunning, folderOf } from '../support/migrations';
import { exhaustive, useServers } from '../support/replica';
import { clientTool } from '../support/servers';

const servers = useServers();

const KEYED = 'CREATE TABLE t (id int PRIMARY KEY, n int, c int); CREATE TABLE u (id int PRIMARY KEY)';
const KEYLESS = 'CREATE TABLE t (id int NOT NULL, n int, c int); ALTER TABLE t REPLICA IDENTITY FULL';
const KEYED_FULL = `${KEYED}; ALTER TABLE t REPLICA IDENTITY FULL`;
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
  'a table loses a column while it is out of the publication': {
    schema: KEYED,
    publication: 'FOR TABLE t, u',
    ddl: 'ALTER PUBLICATION p DROP TABLE t; ALTER TABLE t DROP c; ALTER PUBLICATION p ADD TABLE t',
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

async function expectEveryWrite({ ddl, after = WRITE, ...start }, way) {
  const replica = await servers.replica({ ...start, rows: 'INSERT INTO t VALUES (1, 1, 1), (2, 2, 2)' });
  await replica.succeeds('migrate', ...way(`${WRITE}; ${ddl}; ${after}`, replica), '--yes', '--drop', '--overwrite');
  await replica.caughtUp();
  const rows = 'SELECT id, n FROM t ORDER BY 1, 2';
  expect(await replica.sub.query(rows)).toBe(await replica.pub.query(rows));
  await expectRunning(replica);
}

describe.each(Object.keys(WAYS).slice(0, exhaustive ? undefined : 1))('%s', (way) => {
  test.for(Object.keys(CHANGES))('%s: every write arrives', async (name, { skip }) => {
    const { since = 12, ...change } = CHANGES[name];
    skip(servers.publisher.version < since, `column lists came with ${since}`);
    await expectEveryWrite(change, WAYS[way]);
  });
});

test('a table that must be copied again takes a transaction with a column that was made ahead of another program', () =>
  expectEveryWrite({ schema: KEYLESS, ddl: 'ALTER TABLE t DROP c; ALTER TABLE t ADD d int' }, (sql, replica) =>
    WAYS['by another program'](`BEGIN; ${sql}; COMMIT`, replica),
  ));
