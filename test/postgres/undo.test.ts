import fc from 'fast-check';
import { expect, test } from 'vitest';
import { exhaustive, useServers } from '../support/replica';
import { PASSWORD } from '../support/servers';
import { cli } from '../support/subscribe';

const servers = useServers();

const SCHEMA = `CREATE TABLE t (id int PRIMARY KEY, found text, place int UNIQUE, j json, big text, touched timestamptz, twice int GENERATED ALWAYS AS (id * 2) STORED);
  ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
  CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.touched = clock_timestamp(); RETURN NEW; END';
  CREATE TRIGGER touch BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION touch();
  CREATE TABLE child (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, t int REFERENCES t ON DELETE CASCADE ON UPDATE CASCADE, ok bool);
  CREATE TABLE log (n numeric, "a""b" text); ALTER TABLE log REPLICA IDENTITY FULL;
  CREATE TABLE p (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
  CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10); CREATE TABLE p2 PARTITION OF p DEFAULT`;
const ROWS = `INSERT INTO t (id, found, place, j, big) SELECT n, 'it''s $body$ \\ ' || n, n, '{"a":  1}', repeat('x', 5000) FROM generate_series(1, 8) n;
  INSERT INTO child (t, ok) SELECT id, true FROM t; INSERT INTO log VALUES (1.0, 'a'), (1.0, 'a'), (1.00, NULL); INSERT INTO p VALUES (1, 'one'), (2, 'two'), (11, NULL)`;
const TABLES = ['t', 'child', 'log', 'p'];

const checksums = ({ pub }) => Promise.all(TABLES.map((table) => pub.checksum(table)));
const commit = async ({ pub }, sql) => (await pub.query(`${sql}; SELECT txid_current()`)).split('\n').at(-1);

async function paused(options = {}) {
  const replica = await servers.replica({ schema: SCHEMA, rows: ROWS, ...options });
  await replica.succeeds('pause', '--yes');
  return replica;
}

test("pending finds the transaction that deleted a row, through a subscription or any consumer's slot", async () => {
  const replica = await paused();
  const { pub } = replica;
  await pub.query("SELECT pg_create_logical_replication_slot('feed', 'test_decoding')");
  const first = await commit(replica, "UPDATE t SET found = 'Needle' WHERE id = 1; INSERT INTO p VALUES (3, 'three')");
  const time = await pub.query('SELECT pg_sleep(0.01), clock_timestamp()');
  const second = await commit(replica, 'DELETE FROM t WHERE id IN (2, 3); INSERT INTO log VALUES (22, NULL)');
  await pub.query('ALTER TABLE log RENAME TO journal');
  const slots = 'SELECT slot_name, confirmed_flush_lsn FROM pg_replication_slots ORDER BY 1';
  const before = await pub.query(slots);
  for (const flags of [replica.flags, ['--publisher', pub.uri, '--slot', 'FEED', '--publication', 'p']]) {
    const list = async (...args) => {
      const { transactions } = JSON.parse((await cli('pending', '--json', ...flags, ...args)).stdout);
      return transactions.map(({ xid, rows = [] }) =>
        [xid, ...rows.map(({ type, table }) => `${type} ${table.slice(7)}`)].join(', '),
      );
    };
    expect(await list()).toEqual([first, second]);
    expect(await list('--table', 'T', '--search', 'ID = 2')).toEqual([`${second}, delete t`]);
    expect(await list('--search', 'needle')).toEqual([`${first}, update t`]);
    expect(await list('--table', 'p')).toEqual([`${first}, insert p1`]);
    expect(await list('--table', 'journal', '--since', time.slice(1))).toEqual([`${second}, insert log`]);
    expect(await list('--since', time.slice(1), '--rows', '1')).toHaveLength(1);
    expect(await list('--xid', first, '--since', '1h')).toEqual([`${first}, update t, insert p1`]);
    expect(await list('--search', 'id=22')).toEqual([]);
    expect((await cli('pending', ...flags, '--table', 'nope')).stderr).toContain('There is no table nope');
  }
  expect(await pub.query(slots)).toBe(before);
  expect((await cli('pending', '--publisher', pub.uri, '--slot', 'nope')).stderr).toMatch(
    /no logical slot "nope"; choose from feed/,
  );
  await pub.query("SELECT pg_drop_replication_slot('feed')");
});

const CHANGES = [
  (n) => `DELETE FROM t WHERE id % 4 = ${n % 4}`,
  (n) => `UPDATE t SET found = NULL, j = '[${n}]' WHERE id % 3 = ${n % 3}`,
  (n) => `UPDATE t SET id = (SELECT max(id) + 1 FROM t), place = -id - 1000 * (SELECT max(id) FROM t) WHERE id = ${n}`,
  (n) => `UPDATE t SET big = repeat('${n}', 4000) WHERE id > ${n}`,
  (n) =>
    `INSERT INTO t (id, found) VALUES (${n}, 'again') ON CONFLICT (id) DO UPDATE SET found = t.found || '!'; INSERT INTO child (t) VALUES (${n})`,
  (n) => `UPDATE log SET n = n + ${n} WHERE "a""b" = 'a'; INSERT INTO log VALUES (1.0, 'a')`,
  () => 'DELETE FROM log WHERE ctid = (SELECT min(ctid::text)::tid FROM log)',
  (n) =>
    `UPDATE p SET id = CASE WHEN id < 10 THEN (SELECT greatest(max(id), 20) + 1 FROM p) ELSE id END, v = '${n}' WHERE id = (SELECT min(id) FROM p)`,
  (n) => `TRUNCATE t, child, p; INSERT INTO p VALUES (${n}, 'new')`,
];

test('the script brings back the rows of any transaction, behind others that wait, as they were', async () => {
  const steps = fc.array(fc.tuple(fc.nat(CHANGES.length - 1), fc.integer({ min: 1, max: 8 })), {
    minLength: 1,
    maxLength: 4,
  });
  const sqlOf = (some) => some.map(([i, n]) => CHANGES[i](n)).join('; ');
  for (const [earlier, own] of fc.sample(fc.tuple(steps, steps), { seed: 17, numRuns: exhaustive ? 16 : 6 })) {
    const replica = await paused();
    await commit(replica, sqlOf(earlier));
    const before = await checksums(replica);
    const xid = await commit(replica, `INSERT INTO log VALUES (0, 'marks'); ${sqlOf(own)}`);
    const [after, script] = [await checksums(replica), await replica.succeeds('undo', '--xid', xid)];
    expect(await checksums(replica)).toEqual(after);
    // From 19 it cannot be off.
    const strings = servers.publisher.version < 19 ? 'off' : 'on';
    await replica.pub.sql(`SET DateStyle = German; SET standard_conforming_strings = ${strings};\n${script}`);
    expect(await checksums(replica), `${sqlOf(earlier)} | ${sqlOf(own)}`).toEqual(before);
    await replica.succeeds('resume', '--yes');
    expect(await replica.differing(...TABLES)).toEqual([]);
    await replica.remove();
  }
});

test('nothing is undone over what has changed since', async () => {
  const replica = await paused();
  for (const [sql, later, cause] of [
    [
      "UPDATE t SET found = 'oops'",
      "UPDATE t SET j = '1' WHERE id = 5",
      /Row \(id = '5'\) of public.t has changed since/,
    ],
    [
      'INSERT INTO t (id) VALUES (50)',
      'INSERT INTO child (t) VALUES (50)',
      /foreign key child_t_fkey would no longer hold/,
    ],
    ['DELETE FROM child WHERE t = 1', 'DELETE FROM t WHERE id = 1', /foreign key child_t_fkey would no longer hold/],
    ['DELETE FROM t WHERE id = 2', 'INSERT INTO t (id) VALUES (2)', /duplicate key/],
  ]) {
    const xid = await commit(replica, sql);
    await replica.pub.query(later);
    const before = await checksums(replica);
    expect(await replica.cli('undo', '--xid', xid, '--yes')).toMatchObject({
      code: 2,
      stderr: expect.stringMatching(cause),
    });
    expect(await checksums(replica)).toEqual(before);
  }
  const before = await checksums(replica);
  const xid = await commit(replica, 'DELETE FROM t');
  await replica.succeeds('undo', '--xid', xid, '--yes');
  expect(await checksums(replica)).toEqual(before);
  await replica.succeeds('resume', '--yes');
  expect((await replica.cli('undo', '--xid', xid)).stderr).toContain('pause it first');
  expect(await replica.differing(...TABLES)).toEqual([]);
  await replica.disable();
  expect((await replica.cli('undo', '--xid', xid)).stderr).toContain('it has been applied');
});

test('a role with the privileges that the manual lists can undo', async ({ skip }) => {
  skip(servers.publisher.version < 15, 'a setting can be granted from 15');
  const replica = await paused();
  const { pub, sub } = replica;
  await pub.sql(`CREATE ROLE undoer LOGIN REPLICATION PASSWORD '${PASSWORD}';
    GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO undoer; GRANT SET ON PARAMETER session_replication_role TO undoer`);
  await sub.sql(`CREATE ROLE undoer LOGIN PASSWORD '${PASSWORD}'; GRANT SELECT ON ALL TABLES IN SCHEMA public TO undoer;
    GRANT EXECUTE ON FUNCTION pg_replication_origin_progress(text, boolean) TO undoer`);
  const before = await checksums(replica);
  const xid = await commit(
    replica,
    CHANGES.slice(0, -1)
      .map((change) => change(3))
      .join('; '),
  );
  expect(await checksums(replica)).not.toEqual(before);
  const as = ({ cluster, name }) => cluster.uri(name, 'undoer');
  await replica.succeeds('undo', '--xid', xid, '--yes', '--publisher', as(pub), '--subscriber', as(sub));
  expect(await checksums(replica)).toEqual(before);
});

test('what cannot be restored is said, and is not run', async ({ skip }) => {
  skip(servers.publisher.version < 15 || servers.subscriber.version < 15, 'row filters came with 15');
  const replica = await paused({
    schema: 'CREATE TABLE t (id int PRIMARY KEY, n numeric, secret text); CREATE TABLE f (id int PRIMARY KEY, v text)',
    subscriberSchema:
      'CREATE TABLE t (id int PRIMARY KEY, n numeric(5,1)); CREATE TABLE f (id int PRIMARY KEY, v text)',
    rows: "INSERT INTO t VALUES (1, 1.25, 's'), (2, 2, 's'); INSERT INTO f VALUES (-1, 'older')",
    publication: 'FOR TABLE t (id, n), f WHERE (id > 0)',
  });
  await replica.sub.query('DELETE FROM t WHERE id = 2');
  const xid = await commit(replica, 'DELETE FROM t; UPDATE f SET id = 1');
  const { code, cannotRestore } = await replica.json('undo', '--xid', xid);
  expect([code, ...cannotRestore]).toEqual([
    1,
    expect.stringMatching(/1 row of public.t .*does not have their old values: \(id = '2'\)/),
    expect.stringMatching(/1 row of public.f were inserted, and stay, since under a row filter/),
    expect.stringMatching(/secret in public.t, which are not sent/),
    expect.stringMatching(/exact old values of n in public.t/),
  ]);
  expect(await replica.cli('undo', '--xid', xid, '--yes')).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('only in part'),
  });
  await replica.pub.sql((await replica.cli('undo', '--xid', xid)).stdout);
  expect(await replica.pub.query('TABLE t; TABLE f')).toBe('1|1.3|\n1|older');

  await replica.pub.query('CREATE TABLE unsent (t int REFERENCES t ON DELETE CASCADE)');
  for (const [sql, later, gap] of [
    ['UPDATE f SET id = -1', '', /public.f were deleted, and are not put back/],
    ['DELETE FROM t', '', /cascaded into public.unsent/],
    ['INSERT INTO f VALUES (5)', 'TRUNCATE f', /public.f \(by transaction \d+\), which has been truncated since/],
  ]) {
    const own = await commit(replica, sql);
    await replica.pub.sql(later);
    expect((await replica.json('undo', '--xid', own)).cannotRestore).toContainEqual(expect.stringMatching(gap));
  }
});
