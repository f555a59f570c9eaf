import { describe, expect, test } from 'vitest';
import { hazardsOf } from '../../src/engine/plan/plan';
import { prepare } from '../../src/engine/plan/runner';
import { controlling } from '../../src/engine/subscription/control';
import { expectRunning, folderOf } from '../support/migrations';
import { exhaustive, Replica, startWriter, useServers } from '../support/replica';
import { clientTool, Database, startCluster } from '../support/servers';

// On 13 and 14 a walsender goes on treating a table as it did before ATTACH or DETACH PARTITION.

const schema = `CREATE TABLE p (id serial PRIMARY KEY, v text DEFAULT 'v') PARTITION BY RANGE (id);
  CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10); CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (10) TO (100000)`;
const VIA_ROOT = 'WITH (publish_via_partition_root)';
const BOUND = 'FOR VALUES FROM (-10) TO (0)';
const ATTACH = `CREATE TABLE x (id int PRIMARY KEY, v text); INSERT INTO x VALUES (-1); DELETE FROM x; ALTER TABLE p ATTACH PARTITION x ${BOUND}`;
const found = async (replica) =>
  (await replica.json('check')).findings.filter(({ code }) => code === 'attached-partition');

describe.each([14, 15, ...(exhaustive ? [13] : [])])('on %i', (version) => {
  const servers = useServers([version, version]);
  const isOld = version < 15;
  async function attached(publication) {
    const replica = await servers.replica({ schema, publication });
    await replica.sub.sql(`CREATE TABLE x PARTITION OF p ${BOUND}`);
    await replica.pub.sql(ATTACH);
    await replica.caughtUp();
    return replica;
  }

  test.for([
    [`FOR ALL TABLES ${VIA_ROOT}`, isOld],
    [`FOR TABLE p ${VIA_ROOT}`, isOld],
    ['FOR TABLE p', isOld],
    ['FOR ALL TABLES', false],
  ])('under %s, check and refresh warn exactly if rows are lost, and the fix works', async ([publication, isLost]) => {
    const replica = await attached(publication);
    const { plan } = await prepare(controlling('refresh', replica.link));
    expect(hazardsOf(plan).some(({ message }) => message.includes('public.x may not be sent'))).toBe(isLost);
    await replica.sub.query(`ALTER SUBSCRIPTION ${replica.name} REFRESH PUBLICATION`);
    await replica.ready();
    await replica.pub.sql('INSERT INTO p VALUES (-2)');
    const findings = await found(replica);
    expect([await replica.differing('p'), findings.map(({ tables }) => tables)]).toEqual(
      isLost ? [['p'], [['public.x']]] : [[], []],
    );
    if (!isLost) return;
    const { checklist } = await replica.json('cutover', '--quiet', '1');
    expect(checklist).toContainEqual(
      expect.objectContaining({ state: 'failed', detail: expect.stringContaining('attached public.x') }),
    );
    await replica.pub.sql(findings[0].fix.steps[0].statements.join(';'));
    await replica.pub.sql('INSERT INTO p VALUES (-3)');
    await replica.caughtUp();
    expect([await replica.sub.sql('SELECT id FROM p'), await found(replica)]).toEqual(['-3', []]);
  });

  test('a table that is made as a partition is no cause for a warning', async () => {
    const replica = await servers.replica({ schema, publication: `FOR TABLE p ${VIA_ROOT}` });
    for (const side of [replica.sub, replica.pub]) await side.sql(`CREATE TABLE x PARTITION OF p ${BOUND}`);
    await replica.pub.sql('INSERT INTO p VALUES (-2)');
    expect([await replica.differing('p'), await found(replica)]).toEqual([[], []]);
  });

  test('a set-up that adds the partition gets its later rows too', async () => {
    const replica = await attached('FOR TABLE p');
    await replica.succeeds('setup', '--publication', 'p', '--yes');
    await replica.pub.sql('INSERT INTO p VALUES (-2)');
    expect([await replica.differing('p'), await found(replica)]).toEqual([[], []]);
  });

  test('a set-up of another table leaves the warning, and a new replica has none', async () => {
    const replica = await attached(`FOR TABLE p ${VIA_ROOT}`);
    await replica.remove();
    await replica.sub.sql('TRUNCATE p');
    await replica.succeeds('setup', '--publication', 'p', '--yes');
    expect(await found(replica)).toEqual([]);
    await replica.pub.sql(`CREATE TABLE y (id int PRIMARY KEY); ALTER PUBLICATION p ADD TABLE y;
      CREATE TABLE z (LIKE p); ALTER TABLE p ATTACH PARTITION z DEFAULT`);
    await replica.succeeds('setup', '--publication', 'p', '--yes');
    expect((await found(replica)).map(({ tables }) => tables)).toEqual(isOld ? [['public.z']] : []);
  });
});

describe('migrate on 14', () => {
  const servers = useServers([14, 14]);
  const publication = `FOR ALL TABLES ${VIA_ROOT}`;
  const rows = 'INSERT INTO p SELECT generate_series(1, 30)';
  const splitting = (more = '') =>
    `BEGIN; ALTER TABLE p DETACH PARTITION p2; ${more} CREATE TABLE p4 PARTITION OF p FOR VALUES FROM (10) TO (20); INSERT INTO p SELECT * FROM p2 WHERE id < 20;
     DELETE FROM p2 WHERE id < 20; ALTER TABLE p ATTACH PARTITION p2 FOR VALUES FROM (20) TO (100000); ${more} COMMIT`;
  const byPsql = ({ pub }, folder) => [
    '--around',
    `${clientTool(pub.cluster, 'psql')} -X '${pub.uri}' -f ${folder}/1.sql`,
  ];

  async function expectMigrated(replica, followers, args, write = 'INSERT INTO p VALUES (1000 + $n)') {
    const stop = startWriter(replica.pub, write);
    await replica.succeeds('migrate', ...args, '--yes', '--drop').finally(stop);
    await replica.pub.sql(write.replace('$n', '50000'));
    for (const each of followers) {
      expect(await each.differing('p')).toEqual([]);
      await expectRunning(each);
    }
  }

  test('splits a partition under writes, all down a cascade', async () => {
    const replica = await servers.replica({ schema, rows, publication });
    await replica.sub.query(`CREATE PUBLICATION p ${publication}`);
    const third = await servers.further(startCluster(14));
    const below = new Replica(replica.sub, await Database.create(third, schema));
    await below.subscribe();
    const subscribers = [replica, below].flatMap(({ sub }) => ['--subscriber', sub.uri]);
    await expectMigrated(replica, [replica, below], [folderOf([splitting()]), ...subscribers]);
    expect([await found(replica), await found(below)]).toEqual([[], []]);
    await below.remove();
  });

  test('under another tool, names the line that the file needs, and goes through with it', async () => {
    const replica = await servers.replica({ schema, rows, publication });
    const bare = folderOf([splitting()]);
    const { code, stderr } = await replica.cli('migrate', bare, ...byPsql(replica, bare), '--yes');
    expect([code, await replica.pub.sql("SELECT to_regclass('p4')")]).toEqual([2, '']);
    const folder = folderOf([splitting(`${/add (ALTER PUBLICATION .*) right behind it/.exec(stderr)[1]};`)]);
    await expectMigrated(replica, [replica], [folder, ...byPsql(replica, folder)]);
  });

  test('attaches a busy table, and detaches one', async () => {
    const replica = await servers.replica({ schema, publication: `FOR TABLE p ${VIA_ROOT}` });
    await replica.pub.sql('CREATE TABLE x (id int PRIMARY KEY, v text)');
    const write = (first) => `INSERT INTO x VALUES (${first} + $n)`;
    const attaching = folderOf(['ALTER TABLE p ATTACH PARTITION x FOR VALUES FROM (100000) TO (900000)']);
    await expectMigrated(replica, [replica], [attaching], write(100000));
    await expectMigrated(replica, [replica], [folderOf(['ALTER TABLE p DETACH PARTITION x'])], write(200000));
  });

  test('keeps what the file has made of the publication, and refuses what no touch can be in time for', async () => {
    const replica = await servers.replica({
      schema,
      publication: "FOR TABLE p WITH (publish_via_partition_root, publish = 'insert')",
    });
    const refusal = async (sql, isByTool) => {
      const folder = folderOf([sql]);
      return (await replica.cli('migrate', folder, ...(isByTool ? byPsql(replica, folder) : []), '--yes')).stderr;
    };
    const altering = "ALTER PUBLICATION p SET (publish = 'insert, update, delete, truncate')";
    expect(await refusal('ALTER TABLE p DETACH PARTITION p1 CONCURRENTLY', false)).toContain('without CONCURRENTLY');
    expect(await refusal(`ALTER TABLE p DETACH PARTITION p1; ${altering}`, true)).toContain('same BEGIN and COMMIT');
    await expectMigrated(replica, [replica], [folderOf([`${altering}; ALTER TABLE p DETACH PARTITION p1`])]);
    expect(await replica.pub.sql('SELECT pubupdate, pubviaroot FROM pg_publication')).toBe('t|t');
  });

  test('under another tool, a new and empty table is attached as the file stands', async () => {
    const replica = await servers.replica({ schema, publication: `FOR TABLE p ${VIA_ROOT}` });
    const folder = folderOf([`CREATE TABLE x (LIKE p); ALTER TABLE p ATTACH PARTITION x ${BOUND}`]);
    await expectMigrated(replica, [replica], [folder, ...byPsql(replica, folder)]);
    await replica.pub.sql('INSERT INTO p VALUES (-2)');
    expect(await replica.differing('p')).toEqual([]);
  });
});
