import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { describeSides } from '../../src/engine/schema/describe';
import { diffSchemas } from '../../src/engine/schema/diff';
import { Memory } from '../../src/engine/schema/read/memory';
import { changedOwners, stampsQuery, toStamps } from '../../src/engine/schema/read/stamps';
import { pairOf } from '../support/converge';
import { openSession, useServers } from '../support/replica';
import { Database, startCluster } from '../support/servers';

const servers = useServers();
const SCHEMA = `${readFileSync('test/support/kitchenSink.sql', 'utf8')}
  CREATE TABLE inner_row (a int); CREATE TABLE outer_row (r inner_row[]); CREATE TABLE far (id int PRIMARY KEY, v int);
  CREATE TABLE near (id int REFERENCES far, n int DEFAULT nextval('app.ticket')); CREATE INDEX near_id ON near (id);
  CREATE VIEW joined AS SELECT v FROM far JOIN near USING (id); CREATE TABLE moody (m app.mood DEFAULT 'sad');
  CREATE TABLE split (id int) PARTITION BY LIST (id); CREATE TABLE piece PARTITION OF split DEFAULT;
  CREATE TRIGGER cloned AFTER INSERT ON split FOR EACH ROW EXECUTE FUNCTION app.touch()`;

const CHANGES = [
  'ALTER TABLE far ADD late int',
  'ALTER TABLE far RENAME id TO key',
  'ALTER TABLE far RENAME TO farther',
  'ALTER TABLE inner_row RENAME TO inner_record',
  'ALTER SEQUENCE app.ticket RENAME TO number',
  "ALTER TYPE app.mood RENAME VALUE 'sad' TO 'low'",
  'ALTER TYPE app.pair RENAME TO couple',
  'ALTER TYPE app.couple RENAME ATTRIBUTE b TO c CASCADE',
  'ALTER FUNCTION app.touch RENAME TO poke',
  'ALTER INDEX near_id RENAME TO near_key',
  'ALTER INDEX near_key SET (fillfactor = 50)',
  "COMMENT ON INDEX near_key IS 'new'",
  'COMMENT ON INDEX near_key IS NULL',
  'DROP INDEX near_key',
  'ALTER TABLE near ALTER n DROP DEFAULT',
  'ALTER TABLE near DROP CONSTRAINT near_id_fkey',
  'ALTER TABLE near ALTER n SET NOT NULL',
  'ALTER TABLE near ALTER n SET STATISTICS 7',
  'ALTER SEQUENCE app.person_id_seq INCREMENT 3',
  'ALTER SEQUENCE app.person_id_seq RENAME TO people',
  'ALTER SEQUENCE app.scratch_n_seq OWNED BY NONE',
  'ALTER INDEX app.person_lower ALTER 1 SET STATISTICS 30',
  'ALTER TABLE app.person RESET (toast.autovacuum_enabled)',
  'ALTER TABLE app.person SET WITHOUT CLUSTER',
  'ALTER TABLE app.person DISABLE TRIGGER touch',
  'DROP TRIGGER touch ON app.person',
  // Early releases of 12 ignore ONLY here, so the clone is put back. On later ones that changes nothing.
  'ALTER TABLE ONLY split ENABLE ALWAYS TRIGGER cloned; ALTER TABLE piece ENABLE TRIGGER cloned',
  'ALTER TABLE piece ENABLE ALWAYS TRIGGER cloned',
  'DROP POLICY adults ON app.person',
  'DROP STATISTICS app.person_stats',
  'DROP RULE keep ON app.base',
  'ALTER TABLE app.heir NO INHERIT app.base',
  'ALTER INDEX app.event_who RENAME TO event_whom',
  'ALTER TABLE app.event DETACH PARTITION app.event_rest',
  "ALTER FOREIGN TABLE app.remote OPTIONS (SET table_name 's')",
  'CREATE OR REPLACE VIEW joined AS SELECT 1 AS v',
  'REFRESH MATERIALIZED VIEW app.totals WITH NO DATA',
  'GRANT SELECT (n) ON near TO pg_monitor',
  'DROP TABLE moody',
  'CREATE TABLE moody ()',
  'ALTER SCHEMA app RENAME TO shop',
];

const REQUEST = { all: true, privileges: true };
const shown = (diff) => ({ differences: diff.differences, sides: describeSides(diff), rest: diff.notCompared });
const databases = () =>
  Promise.all([servers.publisher, servers.subscriber].map((cluster) => Database.create(cluster, SCHEMA)));

test('after each change, on one side and then the other, a comparison from memory shows what a fresh one does', async () => {
  const [pub, sub] = await databases();
  const [pair, memory] = [pairOf(pub, sub), new Memory()];
  const before = await diffSchemas(pair, { ...REQUEST, memory });
  for (const change of CHANGES) {
    await sub.query(change);
    const [again, fresh] = await Promise.all([{ ...REQUEST, memory }, REQUEST].map((each) => diffSchemas(pair, each)));
    expect(shown(again), change).toEqual(shown(fresh));
    expect(again.differences, change).not.toEqual(before.differences);
    await pub.query(change);
    expect((await diffSchemas(pair, { ...REQUEST, memory })).differences.length, change).toBe(
      before.differences.length,
    );
  }
});

test('a change that began before the first comparison and commits after it is seen', async () => {
  const [pub, sub] = await databases();
  const [pair, memory] = [pairOf(pub, sub), new Memory()];
  const session = await openSession(sub, 'BEGIN; ALTER TABLE near ALTER n SET STATISTICS 7');
  await sub.query('SELECT txid_current()');
  const before = await diffSchemas(pair, { all: true, memory });
  await session.query('COMMIT');
  const { differences } = await diffSchemas(pair, { all: true, memory });
  expect(differences.slice(before.differences.length).map(({ name }) => name)).toEqual(['public.near.n']);
});

test("a table that has not changed is not read again, so a lock on it is in nobody's way", async () => {
  const [pub, sub] = await databases();
  const [pair, memory] = [pairOf(pub, sub), new Memory()];
  const before = await diffSchemas(pair, { all: true, memory });
  await sub.query('ALTER TABLE moody ADD late int');
  await openSession(sub, 'BEGIN; LOCK app.person');
  const { differences } = await diffSchemas(pair, { all: true, memory });
  expect(differences).toHaveLength(before.differences.length + 1);
  await expect(diffSchemas(pair, { all: true })).rejects.toMatchObject({ code: 'locked' });
});

describe('where transaction ids wrap around', () => {
  const WRAP = 2 ** 32;
  const currentXid = async (database) => Number(await database.query('SELECT txid_current()'));

  /** A database with one table, a hundred transactions before the wraparound. */
  async function nearWraparound() {
    const cluster = await servers.further(startCluster(17, { shared_buffers: '16MB' }));
    const database = await Database.create(cluster);
    await database.sql('VACUUM FREEZE');
    await cluster.stop();
    await cluster.run('pg_resetwal', ['-x', String(WRAP - 100), '-u', String(WRAP - 200), cluster.data]);
    cluster.writeFile('data/pg_xact/0FFF', Buffer.alloc(32 * 8192));
    await cluster.start();
    await database.query('CREATE TABLE t (a int)');
    return database;
  }

  test('a change on either side of it is seen', async () => {
    const [pub, sub] = await Promise.all([
      Database.create(servers.publisher, 'CREATE TABLE t (a int)'),
      nearWraparound(),
    ]);
    const [pair, memory] = [pairOf(pub, sub), new Memory()];
    const differing = async () => (await diffSchemas(pair, { all: true, memory })).differences.map(({ name }) => name);
    expect(await differing()).toEqual([]);
    await sub.query('ALTER TABLE t ALTER a SET STATISTICS 7');
    expect(await currentXid(sub)).toBeLessThan(WRAP);
    expect(await differing()).toEqual(['public.t.a']);
    await sub.sql('SELECT txid_current();'.repeat(200));
    expect(await currentXid(sub)).toBeGreaterThan(WRAP);
    await sub.query('ALTER TABLE t ALTER a SET STATISTICS -1');
    expect(await differing()).toEqual([]);
    await sub.query('ALTER TABLE t ALTER a SET STATISTICS 8');
    expect(await differing()).toEqual(['public.t.a']);
  });

  test('a change is seen three billion transactions after the first comparison', async () => {
    const database = await nearWraparound();
    const query = stampsQuery(17, `${(await currentXid(database)) - 3e9}::int8`);
    const stamps = async () => toStamps([{ stamps: JSON.parse(await database.query(query)) }]);
    const before = await stamps();
    await database.query('ALTER TABLE t ALTER a SET STATISTICS 7');
    expect(changedOwners(before, await stamps())).toEqual([Number(await database.query("SELECT 't'::regclass::oid"))]);
  });
});
