import { expect, test } from 'vitest';
import { severity } from '../../src/engine/schema/difference';
import { diffSchemas } from '../../src/engine/schema/diff';
import { useServers } from '../support/replica';
import { until } from '../support/servers';

// Each case asks for the verdict, then lets a real apply worker show what it does.

const servers = useServers();
const table = (columns) => `CREATE TABLE t (id int PRIMARY KEY${columns && `, ${columns}`})`;
const types = (sent, stored, bad, more = {}) => ({
  name: `${more.options ?? ''} ${sent} into ${stored}`.trim(),
  pub: table(`a ${sent}`),
  sub: table(`a ${stored}`),
  good: "INSERT INTO t VALUES (1, '1')",
  bad: `INSERT INTO t VALUES (2, '${bad}')`,
  ...more,
});
const INSERT = 'INSERT INTO t VALUES (1, 1)';
const UPDATE = `${INSERT}; UPDATE t SET a = 2`;
const FULL = 'ALTER TABLE t REPLICA IDENTITY FULL';
const BINARY = { options: 'binary', since: 14 };
const trigger = (body, mode = '') =>
  `${table('a int')}; CREATE TABLE audit (id int); CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN ${body}; RETURN NEW; END$$;
   CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f(); ${mode && `ALTER TABLE t ENABLE ${mode} TRIGGER f`}`;
const CLONED = trigger('NEW.a := NEW.a + 1').replace(
  ';',
  ' PARTITION BY LIST (id); CREATE TABLE t1 PARTITION OF t DEFAULT;',
);
const OWN_LAYOUT = `CREATE TABLE t (id int NOT NULL, a int) PARTITION BY LIST (id); CREATE TABLE t1 PARTITION OF t DEFAULT;
  ALTER TABLE t ADD PRIMARY KEY (id)`;
const FIRES_IN_ONE = 'ALTER TABLE t1 ENABLE REPLICA TRIGGER f';
const UNQUALIFIED = `${table('a int')}; CREATE FUNCTION g(int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT $1';
  CREATE FUNCTION f(int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN g($1); END'`;
const owned = (security) =>
  `${table('a int')}; DO $$BEGIN CREATE ROLE plain; EXCEPTION WHEN duplicate_object THEN NULL; END$$; ALTER TABLE t OWNER TO plain, ${security}`;

const CASES = {
  'stops-apply': [
    { name: 'a missing table', afterwards: 'DROP TABLE t' },
    { name: 'a missing column', sub: table('') },
    { name: 'an extra NOT NULL column', sub: table('a int, b int NOT NULL') },
    types('numeric(5,1)', 'int', 1),
    types('int', 'bigint', 1, BINARY),
    types('bigint', 'int', 1, BINARY),
    { name: 'a column generated on the subscriber only', sub: table('a int GENERATED ALWAYS AS (id) STORED') },
    { name: 'no key on the subscriber', sub: `CREATE TABLE t (id int NOT NULL, a int); ${FULL}`, bad: UPDATE },
    { name: 'a key on other columns', sub: 'CREATE TABLE t (id int NOT NULL, a int PRIMARY KEY)', bad: UPDATE },
    { name: 'a deferrable key', sub: 'CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, a int)', bad: UPDATE, before: 18 },
    {
      name: 'FULL with json',
      pub: `CREATE TABLE t (id int, a int, j json DEFAULT '{}'); ${FULL}`,
      same: true,
      bad: UPDATE,
    },
    {
      name: 'an ALWAYS trigger with an unqualified name',
      sub: trigger('INSERT INTO audit VALUES (1)', 'ALWAYS'),
      // The first releases of 12 did not yet empty the worker's search_path.
      since: 13,
    },
    {
      name: 'an unqualified name in a check that only quotes a WHERE',
      sub: `${UNQUALIFIED}; ALTER TABLE t ADD CHECK (f(a)::text <> ' WHERE ')`,
      since: 13,
    },
    { name: 'forced row security', sub: owned('ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY'), since: 16 },
  ],
  'stops-on-some-rows': [
    types('bigint', 'int', 3000000000),
    types('text', 'varchar(3)', 'long'),
    types('text', 'e', 'unknown', { ...BINARY, sub: `CREATE TYPE e AS ENUM ('1'); ${table('a e')}` }),
    {
      name: 'NOT NULL on the subscriber only',
      sub: table('a int NOT NULL DEFAULT 0'),
      good: INSERT,
      bad: 'INSERT INTO t VALUES (2, NULL)',
    },
    {
      name: 'a missing enum label',
      pub: `CREATE TYPE e AS ENUM ('1', '2'); ${table('a e')}`,
      sub: `CREATE TYPE e AS ENUM ('1'); ${table('a e')}`,
      good: "INSERT INTO t VALUES (1, '1')",
      bad: "INSERT INTO t VALUES (2, '2')",
    },
    {
      name: 'a narrower key',
      pub: 'CREATE TABLE t (id int, a int, PRIMARY KEY (id, a))',
      sub: table('a int NOT NULL'),
      good: INSERT,
      bad: 'INSERT INTO t VALUES (1, 2)',
    },
    {
      name: 'UNIQUE on the subscriber only',
      sub: table('a int UNIQUE'),
      good: INSERT,
      bad: 'INSERT INTO t VALUES (2, 1)',
    },
    {
      name: 'CHECK on the subscriber only',
      sub: table('a int CHECK (a < 2)'),
      good: INSERT,
      bad: 'INSERT INTO t VALUES (2, 2)',
    },
    ...Object.entries({
      'a trigger with WHEN': `${trigger('INSERT INTO audit VALUES (1)').replace('ROW', 'ROW WHEN (NEW.a > 1)')} ALTER TABLE t ENABLE ALWAYS TRIGGER f`,
      'a partial index': `${UNQUALIFIED}; CREATE INDEX ON t (f(a)) WHERE a > 1`,
      'a partial exclusion constraint': `${UNQUALIFIED}; ALTER TABLE t ADD EXCLUDE ((f(a)) WITH =) WHERE (a > 1)`,
    }).map(([name, sub]) => ({
      name: `an unqualified name behind ${name}`,
      sub,
      good: INSERT,
      bad: 'INSERT INTO t VALUES (2, 2)',
      since: 13,
    })),
    ...Object.entries({
      'a check': ['ALTER TABLE t1 ADD CHECK (a < 2)', 2],
      'NOT NULL': ['ALTER TABLE t1 ALTER a SET NOT NULL', 'NULL'],
      'a unique index': ['CREATE UNIQUE INDEX ON t1 (a)', 1],
      'an exclusion constraint': ['ALTER TABLE t1 ADD EXCLUDE (a WITH =)', 1],
    }).map(([name, [sql, value]]) => ({
      name: `${name} of the subscriber's own partition`,
      sub: `${OWN_LAYOUT}; ${sql}`,
      good: INSERT,
      bad: `INSERT INTO t VALUES (2, ${value})`,
      since: 13,
    })),
    {
      name: "a check of a partition that takes rows of the publisher's default one",
      pub: OWN_LAYOUT,
      publication: 'FOR TABLE t WITH (publish_via_partition_root)',
      sub: `${OWN_LAYOUT}; CREATE TABLE t2 PARTITION OF t (CHECK (a < 2)) FOR VALUES IN (2)`,
      good: INSERT,
      bad: 'INSERT INTO t VALUES (2, 2)',
      since: 13,
    },
    {
      name: 'no matching partition',
      sub: `${table('a int')} PARTITION BY LIST (id); CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1)`,
      good: INSERT,
      bad: 'INSERT INTO t VALUES (2, 2)',
      since: 13,
    },
  ],
  'silently-changes-data': [
    types('numeric(6,2)', 'numeric(6,1)', 1.25),
    types('float8', 'float4', 1.23456789012),
    types('timestamptz', 'timestamp(0)', '2020-01-01 10:00:00.4+02'),
    types('int', 'float4', 1, BINARY),
    {
      name: 'different generation expressions',
      pub: table('a int GENERATED ALWAYS AS (id * 2) STORED'),
      sub: table('a int GENERATED ALWAYS AS (id * 3) STORED'),
      bad: 'INSERT INTO t VALUES (1)',
    },
    {
      name: 'a column generated on the publisher only',
      pub: table('a int GENERATED ALWAYS AS (id * 2) STORED'),
      bad: 'INSERT INTO t VALUES (1)',
    },
    {
      name: 'FULL with an extra default',
      pub: `CREATE TABLE t (id int, a int); ${FULL}`,
      sub: `CREATE TABLE t (id int, a int, b int DEFAULT 1); ${FULL}`,
      bad: UPDATE,
    },
    {
      name: 'a deferrable key on 18',
      sub: 'CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, a int)',
      bad: UPDATE,
      since: 18,
      before: 19,
    },
    { name: 'a REPLICA trigger', sub: trigger('NEW.a := 0', 'REPLICA') },
    {
      name: 'an ALWAYS trigger that only the publisher has disabled in a partition',
      pub: `${CLONED}; ALTER TABLE t ENABLE ALWAYS TRIGGER f; ALTER TABLE t1 DISABLE TRIGGER f`,
      sub: `${CLONED}; ALTER TABLE t ENABLE ALWAYS TRIGGER f`,
      since: 13,
    },
    {
      name: "a plain table's trigger with the name of one in the publisher's partition",
      pub: `${CLONED.replace('TABLE t ', 'TABLE p ').replace('t1 PARTITION OF t', 't PARTITION OF p').replace('ON t', 'ON p')}; ALTER TABLE t DISABLE TRIGGER f`,
      sub: trigger('NEW.a := NEW.a + 1', 'ALWAYS'),
      since: 13,
    },
    { name: 'a trigger that fires during apply in one partition only', sub: `${CLONED}; ${FIRES_IN_ONE}`, since: 13 },
    {
      name: 'a trigger of both sides that fires during apply in one partition',
      pub: CLONED,
      sub: `${CLONED}; ${FIRES_IN_ONE}`,
      since: 13,
    },
  ],
  'rejects-writes': [
    { name: 'no replica identity', pub: 'CREATE TABLE t (id int, a int)', same: true },
    {
      name: 'a deferrable key on the publisher',
      pub: 'CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, a int)',
      same: true,
    },
    { name: 'a row filter outside the identity', publication: 'FOR TABLE t WHERE (a > 0)', since: 15 },
    {
      name: 'a column list without the identity',
      pub: 'CREATE TABLE t (id int PRIMARY KEY DEFAULT 1, a int)',
      same: true,
      publication: 'FOR TABLE t (a)',
      since: 15,
      among: true,
    },
  ],
  harmless: [
    {
      name: 'extra nullable, default, serial and identity columns',
      sub: table('a int, b int, c int NOT NULL DEFAULT 1, d serial, e int GENERATED ALWAYS AS IDENTITY'),
      bad: UPDATE,
    },
    { name: 'reordered columns and a wider type', sub: 'CREATE TABLE t (a bigint, id int PRIMARY KEY)', bad: UPDATE },
    {
      name: 'identity ALWAYS on both',
      pub: 'CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, a int)',
      same: true,
      bad: 'INSERT INTO t (a) VALUES (1); UPDATE t SET a = 2',
    },
    types('text', 'varchar', 'any', BINARY),
    { name: 'FULL without a key', pub: `CREATE TABLE t (id int, a int); ${FULL}`, same: true, bad: UPDATE },
    {
      name: 'a foreign key on the subscriber only',
      sub: `CREATE TABLE parent (id int PRIMARY KEY); ${table('a int REFERENCES parent')}`,
    },
    {
      name: "rules of the subscriber's own partition that every row keeps",
      pub: table('a int NOT NULL UNIQUE CHECK (a > 0)'),
      sub: `${OWN_LAYOUT}; ALTER TABLE t ADD b int DEFAULT 1; CREATE UNIQUE INDEX ON t1 (a);
        ALTER TABLE t1 ALTER a SET NOT NULL, ALTER b SET NOT NULL, ADD CHECK (a > 0)`,
      since: 13,
    },
    {
      name: 'a check of a partition that the publisher no longer has',
      pub: OWN_LAYOUT.replace('DEFAULT', 'FOR VALUES IN (1)'),
      publication: 'FOR TABLE t WITH (publish_via_partition_root)',
      sub: `${OWN_LAYOUT.replace('DEFAULT', 'FOR VALUES IN (1)')}; CREATE TABLE t2 PARTITION OF t (CHECK (a < 0)) FOR VALUES IN (2)`,
      since: 13,
    },
    { name: 'an ordinary trigger', sub: trigger("RAISE 'fired'") },
    { name: 'row security', sub: owned('ENABLE ROW LEVEL SECURITY') },
    {
      name: 'a published generated column',
      pub: table('a int GENERATED ALWAYS AS (id * 2) STORED'),
      publication: 'FOR TABLE t WITH (publish_generated_columns = stored)',
      bad: 'INSERT INTO t VALUES (1)',
      since: 18,
    },
  ],
};

async function outcome(replica, sql) {
  const { cluster } = replica.sub;
  const before = cluster.log.length;
  if (
    await replica.pub.sql(sql).then(
      () => false,
      (error) => /cannot update table/.test(error.message) || Promise.reject(error),
    )
  )
    return 'rejects-writes';
  const lsn = await replica.mark();
  const failed = () => /ERROR: /.test(cluster.log.slice(before));
  await until('apply passes or fails', async () => failed() || replica.hasPassed(lsn));
  if (failed()) return 'stops';
  const [sent, stored] = await Promise.all(
    [replica.pub, replica.sub].map((side) => side.sql('SET timezone = 0; SELECT id, a FROM t ORDER BY id')),
  );
  return sent === stored ? 'harmless' : 'silently-changes-data';
}

for (const [verdict, cases] of Object.entries(CASES)) {
  test.for(cases)(`${verdict}: $name`, async (each, { skip }) => {
    const {
      pub = table('a int'),
      same,
      sub = same ? pub : table('a int'),
      afterwards = '',
      good,
      bad = verdict === 'rejects-writes' ? UPDATE : INSERT,
    } = each;
    const { publication = 'FOR TABLE t', options, since = 12, before = Infinity, among } = each;
    skip(
      Math.min(servers.publisher.version, servers.subscriber.version) < since || servers.subscriber.version >= before,
    );
    const replica = await servers.replica({
      schema: pub,
      subscriberSchema: sub,
      publication,
      options: ['copy_data = false', options].filter(Boolean).join(),
    });
    await replica.sub.sql(afterwards);
    const { differences, risks } = await diffSchemas(replica.link, {});
    const verdicts = [...differences, ...risks].map((found) => found.verdict).sort((a, b) => severity(b) - severity(a));
    expect(among ? verdicts : [verdicts[0] ?? 'harmless']).toContain(verdict);
    if (verdict === 'stops-on-some-rows') expect(await outcome(replica, good)).toBe('harmless');
    expect(await outcome(replica, bad)).toBe(verdict.startsWith('stops') ? 'stops' : verdict);
  });
}

test('a replicated TRUNCATE fails on a foreign key that only the subscriber has, as its reason warns', async () => {
  const replica = await servers.replica({ schema: `${table('a int')}; CREATE TABLE u (id int PRIMARY KEY)` });
  await replica.sub.sql('ALTER TABLE u ADD FOREIGN KEY (id) REFERENCES t');
  expect((await diffSchemas(replica.link, {})).differences[0].reason).toContain('TRUNCATE');
  expect(await outcome(replica, 'TRUNCATE t')).toBe('stops');
});

test("a crash empties an unlogged partition of the subscriber's own, as its risk warns", async ({ skip }) => {
  skip(servers.subscriber.version < 13);
  const replica = await servers.replica({
    schema: table('a int'),
    subscriberSchema: `${OWN_LAYOUT}; ALTER TABLE t1 SET UNLOGGED`,
  });
  const { risks } = await diffSchemas(replica.link, {});
  expect(risks).toMatchObject([{ verdict: 'silently-changes-data', reason: expect.stringContaining('public.t1') }]);
  expect(await outcome(replica, INSERT)).toBe('harmless');
  await replica.disable();
  await servers.subscriber.stop('immediate');
  await servers.subscriber.start();
  expect(await replica.sub.sql('SELECT count(*) FROM t')).toBe('0');
});
