import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { closing, Session } from '../../src/engine/connection/session';
import { diffSchemas } from '../../src/engine/schema/diff';
import { converge, ddlFor, pairOf } from '../support/converge';
import { folderOf } from '../support/migrations';
import { exhaustive, Replica, useServers } from '../support/replica';
import { Database, startCluster } from '../support/servers';

const SINK = readFileSync('test/support/kitchenSink.sql', 'utf8');
const ALL = { all: true };
const ids = async (a, b) => (await diffSchemas(pairOf(a, b), ALL)).differences.map(({ id }) => id);

describe.each([[12, 18], ...(exhaustive ? [[14, 17]] : [])])('between %i and %i', (older, newer) => {
  const servers = useServers([older, newer]);

  test('the same DDL shows no difference, and a real change to a view does', async () => {
    const [a, b] = await Promise.all([
      Database.create(servers.publisher, SINK),
      Database.create(servers.subscriber, SINK),
    ]);
    expect([await ids(a, b), await ids(b, a)]).toEqual([[], []]);
    const view = /CREATE VIEW app.names[^;]*;/.exec(SINK)[0].replace('CREATE', 'CREATE OR REPLACE');
    for (const [from, to] of [
      ['FROM 1 FOR 2', 'FROM 2 FOR 1'],
      ['LIMIT 5', 'LIMIT 6'],
      ['year FROM', 'day FROM'],
      ['who = person.id', 'who = event.id'],
    ]) {
      await b.sql(view.replace(from, to));
      expect(await ids(a, b)).toEqual(['relation app.names']);
    }
  });

  test('DDL from either version runs on the other', async () => {
    // From 13 on, SIMILAR TO is stored as a call to a function that 12 lacks.
    const portable = SINK.replace('SIMILAR TO', 'LIKE');
    for (const [from, to] of [
      [servers.publisher, servers.subscriber],
      [servers.subscriber, servers.publisher],
    ]) {
      const [source, empty] = await Promise.all([Database.create(from, portable), Database.create(to)]);
      await empty.sql(await ddlFor(source, empty, ALL));
      expect(await ids(source, empty)).toEqual([]);
    }
  });

  test('a feature that the subscriber lacks is named, and the rest of the script runs', async () => {
    const virtual = newer >= 18 ? ', v int GENERATED ALWAYS AS (a + 1) VIRTUAL, n int CONSTRAINT named NOT NULL' : '';
    const [source, target] = await Promise.all([
      Database.create(
        servers.subscriber,
        `CREATE TABLE t (a int UNIQUE NULLS NOT DISTINCT ${virtual}); CREATE VIEW v AS SELECT any_value(a) FROM t; CREATE VIEW w AS TABLE v`,
      ),
      Database.create(servers.publisher),
    ]);
    const script = await ddlFor(source, target, ALL);
    const features = [
      'NULLS NOT DISTINCT, which came with 15',
      'the built-in any_value()',
      ...(virtual ? ['virtual generated columns, which came with 18'] : []),
    ];
    for (const feature of features) expect(script).toContain(`PostgreSQL ${older} lacks ${feature}`);
    await target.sql(script);
    expect(await target.sql("SELECT to_regclass('t'), to_regclass('w')")).toBe('t|');
  });

  test('migrate from the newer one makes a NOT NULL without its name', async () => {
    const schema = 'CREATE TABLE t (id int PRIMARY KEY)';
    const replica = servers.adopt(
      await Replica.create(servers.subscriber, servers.publisher, { schema, publication: 'FOR TABLE t (id)' }),
    );
    const file = `ALTER TABLE t ADD e int NOT NULL DEFAULT 0; ALTER PUBLICATION p SET TABLE t (id, e);
      ALTER TABLE t RENAME e TO d; INSERT INTO t VALUES (1, 2)`;
    await replica.succeeds('migrate', folderOf([file]), '--yes', '--overwrite');
    await replica.caughtUp();
    expect(await replica.sub.query('SELECT d FROM t')).toBe('2');
    await expect(replica.sub.query('UPDATE t SET d = NULL')).rejects.toMatchObject({ code: '23502' });
  });

  test.runIf(older < 13).for([
    ['STORED', 'ALTER TABLE t ALTER g DROP EXPRESSION'],
    ['VIRTUAL', 'ALTER TABLE t DROP g, ADD g int NOT NULL DEFAULT 5'],
  ])('catch-up makes a %s column plain only with --drop, where that empties it', async ([form, change]) => {
    const subscriber = await servers.further(startCluster(form === 'STORED' ? older : newer));
    const replica = await Replica.create(servers.subscriber, subscriber, {
      schema: `CREATE TABLE t (id int PRIMARY KEY, g int NOT NULL GENERATED ALWAYS AS (id * 2) ${form})`,
      rows: 'INSERT INTO t VALUES (1)',
    });
    await replica.disable();
    await replica.pub.sql(`${change}; INSERT INTO t VALUES (2, 77)`);
    expect(await replica.succeeds('catch-up')).toMatch(/^(?![^]*DROP COLUMN)[^]*Left public.t.g generated/);
    await replica.succeeds('catch-up', '--yes', '--drop');
    expect(await replica.differing('t')).toEqual([]);
    await expect(replica.sub.query('UPDATE t SET g = NULL')).rejects.toMatchObject({ code: '23502' });
  });

  describe.runIf(newer >= 18)('a NOT NULL NO INHERIT', () => {
    const schema = 'CREATE TABLE t (id int PRIMARY KEY, a int); CREATE TABLE heir (PRIMARY KEY (id)) INHERITS (t)';
    const [rows, change] = ['INSERT INTO heir VALUES (1)', 'ALTER TABLE t ADD NOT NULL a NO INHERIT'];
    const LACKED = 'NOT NULL constraints that are NO INHERIT, which came with 18';
    const notNull = (database) =>
      database.sql("SELECT attrelid::regclass FROM pg_attribute WHERE attname = 'a' AND attnotnull");

    test("spares a child's NULL on the newer one, and is left out on the older", async () => {
      const wanted = await Database.create(servers.subscriber, `${schema}; ${change}`);
      const [same, old] = await Promise.all(
        [servers.subscriber, servers.publisher].map((server) => Database.create(server, `${schema}; ${rows}`)),
      );
      expect((await converge(wanted, same)).problems).toEqual([]);
      const script = await ddlFor(wanted, old, ALL);
      await old.sql(script);
      expect([script.includes(LACKED), await notNull(same), await notNull(old)]).toEqual([true, 't', '']);
    });

    test('is a plain one on the older, in a table without a child', async () => {
      const wanted = await Database.create(
        servers.subscriber,
        'CREATE TABLE t (a int NOT NULL NO INHERIT UNIQUE); ALTER TABLE t REPLICA IDENTITY USING INDEX t_a_key',
      );
      const old = await Database.create(servers.publisher);
      await old.sql(await ddlFor(wanted, old, ALL));
      expect([await ids(wanted, old), await notNull(old)]).toEqual([[], 't']);
    });

    test('is refused by migrate before it runs, for an older subscriber', async () => {
      const replica = servers.adopt(await Replica.create(servers.subscriber, servers.publisher, { schema, rows }));
      const { code, stderr } = await replica.cli('migrate', folderOf([change]), '--yes');
      expect([code, stderr, await notNull(replica.pub)]).toEqual([2, expect.stringContaining(LACKED), '']);
    });
  });

  test("a table that changes to a parent which gains a NOT NULL keeps none of its former parent's", async () => {
    const [wanted, current] = await Promise.all(
      [
        'CREATE TABLE p (a int NOT NULL); CREATE TABLE t (b int) INHERITS (p)',
        'CREATE TABLE p (c int); CREATE TABLE q (a int NOT NULL); CREATE TABLE t (b int) INHERITS (q)',
      ].map((sql) => Database.create(servers.subscriber, sql)),
    );
    expect((await converge(wanted, current)).problems).toEqual([]);
  });

  describe("a partition's NOT NULL that has a name of its own", () => {
    const partitioned = (root, child) => `CREATE TABLE p (a int ${root}) PARTITION BY LIST (a);
      CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1); CREATE TABLE p2 (a int ${child}); ALTER TABLE p ATTACH PARTITION p2 DEFAULT`;
    const databases = (...schemas) => Promise.all(schemas.map((sql) => Database.create(servers.subscriber, sql)));

    test('is made before the one of its parent', async () => {
      const [wanted, current] = await databases(partitioned('NOT NULL', 'NOT NULL'), partitioned('', ''));
      expect((await converge(wanted, current)).problems).toEqual([]);
    });

    test.for([ALL, { publication: 'p' }])(
      'is no difference once it is inherited, since it cannot be renamed',
      async (request) => {
        const [wanted, current] = await databases(
          `${partitioned('NOT NULL', 'NOT NULL')}; CREATE PUBLICATION p FOR ALL TABLES`,
          `${partitioned('', '')}; ALTER TABLE p ALTER a SET NOT NULL`,
        );
        expect((await diffSchemas(pairOf(wanted, current), request)).differences).toEqual([]);
      },
    );
  });

  test("a walsender takes a session's settings on both", async () => {
    for (const cluster of [servers.publisher, servers.subscriber]) {
      const digits = await closing(Session.open(new Database(cluster, 'postgres').endpoint()), (session) =>
        closing(session.walsender(), (sender) => sender.value('SHOW extra_float_digits')),
      );
      expect(digits).toBe('3');
    }
  });

  test('step, verify and resync work across them', async () => {
    const replica = await servers.replica({
      schema: 'CREATE TABLE t (id int PRIMARY KEY, f float8, at timestamptz, u uuid, n numeric)',
    });
    await replica.disable();
    await replica.pub.sql(
      Array.from(
        { length: 200 },
        (_, i) => `INSERT INTO t VALUES (${i}, random(), now(), md5('${i}')::uuid, 1.50);`,
      ).join(''),
    );
    expect([
      (await replica.cli('step', '--count', '150', '--yes')).code,
      await replica.sub.sql('SELECT count(*) FROM t'),
    ]).toEqual([0, '150']);
    await replica.cli('resume', '--yes');
    expect((await replica.cli('verify')).code).toBe(0);
    await replica.sub.sql('UPDATE t SET n = 1.5 WHERE id = 7');
    expect((await replica.json('verify')).tables[0].differences).toMatchObject([{ key: { id: '7' } }]);
    expect([(await replica.cli('resync', 't', '--yes')).code, await replica.differing('t')]).toEqual([0, []]);
  });
});
