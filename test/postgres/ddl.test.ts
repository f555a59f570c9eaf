import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { hazardsOf } from '../../src/engine/plan/plan';
import { execute, prepare } from '../../src/engine/plan/runner';
import { applyingDdl, planDdl } from '../../src/engine/schema/ddl';
import { describeSides } from '../../src/engine/schema/describe';
import { diffSchemas } from '../../src/engine/schema/diff';
import { converge, ddlFor, pairOf } from '../support/converge';
import { NOT_NULL_NAMES } from '../support/notNullNames';
import { openSession, startWriter, useServers } from '../support/replica';
import { Database, until } from '../support/servers';

// pg_dump can only judge two databases of one version.
const version = process.env.REPLICA_LENS_SUBSCRIBER;
const servers = useServers([version, version]);
const SINK = readFileSync('test/support/kitchenSink.sql', 'utf8');
const databases = (wanted, current) =>
  Promise.all([Database.create(servers.publisher, wanted), Database.create(servers.subscriber, current)]);
const ALL = { all: true };

async function expectConverges(wanted, current, request?) {
  const [pub, sub] = await databases(wanted, current);
  const { problems, script } = await converge(pub, sub, request);
  expect(problems, `${problems.join('\n')}\n${script}`).toEqual([]);
  return sub;
}

const retyped = (
  type,
) => `CREATE TABLE t (id int PRIMARY KEY, a ${type} DEFAULT 1); CREATE VIEW v AS SELECT a FROM t; CREATE VIEW w AS SELECT * FROM v;
  CREATE FUNCTION f() RETURNS SETOF w LANGUAGE sql AS 'SELECT * FROM public.w'; CREATE MATERIALIZED VIEW m AS SELECT * FROM f(); CREATE INDEX ON m (a)`;
const returning = (type) => `CREATE FUNCTION f(int) RETURNS ${type} LANGUAGE sql IMMUTABLE AS 'SELECT 1::${type}';
  CREATE TABLE t (a int DEFAULT f(1) CHECK (f(a) > 0)); CREATE INDEX ON t (f(a)); CREATE VIEW v AS SELECT f(a) FROM t`;
const keyed = (type) => `CREATE TABLE a (id ${type} PRIMARY KEY); CREATE TABLE b (a ${type} REFERENCES a)`;
const labelled = (labels, value) =>
  `CREATE TYPE e AS ENUM (${labels}); CREATE DOMAIN d AS e; CREATE TABLE t (a e DEFAULT '${value}' CHECK (a <> 'a'), b e[], c d); CREATE VIEW v AS SELECT a FROM t`;
const calling = (parameters, user) =>
  `CREATE TABLE t (a int); CREATE FUNCTION f(${parameters}) RETURNS bool LANGUAGE sql IMMUTABLE AS 'SELECT true'; ${user}`;
const nested = (type, rule) =>
  `CREATE DOMAIN d AS int ${rule}; CREATE TYPE c AS (x d); CREATE TYPE r AS RANGE (subtype = d); CREATE TABLE t (a ${type}); CREATE VIEW v AS SELECT a FROM t`;
const foreign = (
  wrapper,
  options,
) => `CREATE FOREIGN DATA WRAPPER one; CREATE FOREIGN DATA WRAPPER other; CREATE SERVER s FOREIGN DATA WRAPPER ${wrapper};
  CREATE USER MAPPING FOR postgres SERVER s OPTIONS ${options}; CREATE USER MAPPING FOR PUBLIC SERVER s;
  CREATE FOREIGN TABLE f (a int OPTIONS (x 'y') NOT NULL) SERVER s; CREATE VIEW v AS TABLE f`;
const ranging = (parameters) =>
  `CREATE TYPE r AS RANGE (${parameters}); CREATE TABLE t (a r DEFAULT r(1, 2), b r[]); INSERT INTO t VALUES ('[1,3)'); CREATE VIEW v AS SELECT isempty(r(1, 2))`;
const PARTITIONED =
  'CREATE TABLE p (id int PRIMARY KEY, a int CHECK (a > 0)) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1); CREATE INDEX ON p (a)';
const KEYLESS =
  'CREATE TABLE p (id int, a int) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1)';
const TWO_LEVELS =
  'CREATE TABLE m PARTITION OF p DEFAULT PARTITION BY LIST (id); CREATE TABLE l PARTITION OF m DEFAULT';
const TRIGGERED = `${PARTITIONED}; CREATE FUNCTION g() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
  CREATE TRIGGER g AFTER INSERT ON p FOR EACH ROW EXECUTE FUNCTION g()`;

describe.each([
  ['every kind of object', '', SINK],
  [
    'a column that becomes NOT NULL, and the replica identity',
    'CREATE TABLE t (a int); CREATE UNIQUE INDEX i ON t (a)',
    'CREATE TABLE t (a int NOT NULL); CREATE UNIQUE INDEX i ON t (a); ALTER TABLE t REPLICA IDENTITY USING INDEX i',
  ],
  ["a partition's trigger that fires otherwise", TRIGGERED, `${TRIGGERED}; ALTER TABLE p1 ENABLE REPLICA TRIGGER g`],
  [
    "a partition's trigger that stays as it is, while its parent's changes",
    `${TRIGGERED}; ALTER TABLE p1 DISABLE TRIGGER g`,
    `${TRIGGERED}; ALTER TABLE p ENABLE ALWAYS TRIGGER g; ALTER TABLE p1 DISABLE TRIGGER g`,
  ],
  [
    'a logged sequence whose table becomes unlogged',
    'CREATE TABLE t (a int); CREATE SEQUENCE s OWNED BY t.a',
    'CREATE UNLOGGED TABLE t (a int); CREATE SEQUENCE s OWNED BY t.a',
  ],
  [
    'a partition that is detached, and gets a column',
    PARTITIONED,
    `${PARTITIONED}; ALTER TABLE p DETACH PARTITION p1; ALTER TABLE p1 ADD b int`,
  ],
  [
    'a partition that becomes a child by INHERITS',
    `${PARTITIONED}; CREATE TABLE t ()`,
    `${PARTITIONED}; CREATE TABLE t (); ALTER TABLE p DETACH PARTITION p1; ALTER TABLE p1 INHERIT t`,
  ],
  [
    "a partition's own trigger that becomes its parent's",
    `${TRIGGERED.replace('INSERT ON p', 'INSERT ON p1')}; ALTER TABLE p1 DISABLE TRIGGER g`,
    `${TRIGGERED}; ALTER TABLE p1 DISABLE TRIGGER g`,
  ],
  [
    'triggers that fire otherwise on two levels of partitions',
    `${TRIGGERED}; ${TWO_LEVELS}; ALTER TABLE l ENABLE REPLICA TRIGGER g`,
    `${TRIGGERED}; ${TWO_LEVELS}; ALTER TABLE m DISABLE TRIGGER g; ALTER TABLE l ENABLE REPLICA TRIGGER g`,
  ],
  [
    'tables that become unlogged, and reference each other',
    'CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY REFERENCES a); CREATE TABLE c (id int REFERENCES b)',
    'CREATE UNLOGGED TABLE a (id int PRIMARY KEY); CREATE UNLOGGED TABLE b (id int PRIMARY KEY REFERENCES a); CREATE TABLE c (id int)',
  ],
  [
    "a NOT NULL that a partition's own key needs",
    'CREATE TABLE p (a int) PARTITION BY LIST (a); CREATE TABLE q PARTITION OF p (PRIMARY KEY (a)) DEFAULT',
    'CREATE TABLE p (a int NOT NULL) PARTITION BY LIST (a); CREATE TABLE q PARTITION OF p (PRIMARY KEY (a)) DEFAULT',
  ],
  [
    'statistics on a column that is added last',
    'CREATE TABLE t (b int)',
    'CREATE TABLE t (a int, b int); CREATE STATISTICS s ON a, b FROM t',
  ],
  [
    'a table that becomes a partition, and gives up a trigger with the name of one of its parent',
    `${TRIGGERED}; ALTER TABLE p DETACH PARTITION p1; CREATE TRIGGER g AFTER DELETE ON p1 FOR EACH ROW EXECUTE FUNCTION g()`,
    TRIGGERED,
  ],
  [
    'a table that becomes a partition, and keeps a trigger with the name of one that its parent loses',
    `${TRIGGERED}; ALTER TABLE p DETACH PARTITION p1; CREATE TRIGGER g AFTER DELETE ON p1 FOR EACH ROW EXECUTE FUNCTION g()`,
    TRIGGERED.replace('INSERT ON p', 'DELETE ON p1'),
  ],
  [
    'a table that becomes a partition, and gives up a trigger whose name its parent takes',
    `${TRIGGERED.replace('INSERT ON p', 'DELETE ON p1')}; ALTER TABLE p DETACH PARTITION p1`,
    TRIGGERED,
  ],
  [
    'a partition that outlives its parent, and the function of a check',
    `${PARTITIONED}; CREATE FUNCTION f(int) RETURNS int LANGUAGE sql AS 'SELECT 1'; ALTER TABLE p ADD CHECK (f(a) > 0)`,
    `${PARTITIONED}; ALTER TABLE p DETACH PARTITION p1; DROP TABLE p`,
  ],
  ...[
    'CREATE TABLE a1 PARTITION OF p DEFAULT',
    TWO_LEVELS,
    `${TWO_LEVELS} PARTITION BY LIST (id); CREATE TABLE z PARTITION OF l DEFAULT`,
  ].flatMap((added) =>
    [
      ['', ''],
      ['', 'ALTER INDEX p_a_idx RENAME TO other'],
      ['', 'DROP INDEX p_a_idx; CREATE INDEX ON p (a DESC)'],
      ['CREATE INDEX twin ON p (a)', 'DROP INDEX p_a_idx'],
      ['ALTER TABLE p ADD UNIQUE (id, a)', 'ALTER TABLE p RENAME CONSTRAINT p_id_a_key TO other'],
    ].map(([start, change]) => [
      `a new partition after ${change || 'no change'}: ${added}`,
      `${PARTITIONED}; ${start}`,
      `${PARTITIONED}; ${start}; ${change}; ${added}`,
    ]),
  ),
  ...[
    [TWO_LEVELS, 'DROP TABLE l; CREATE TABLE l (LIKE p INCLUDING ALL) PARTITION BY LIST (id)'],
    ['ALTER INDEX p1_a_idx RENAME TO other', 'DROP TABLE p1; CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1, 2)'],
    [
      'CREATE TABLE m PARTITION OF p DEFAULT PARTITION BY LIST (id)',
      'CREATE TABLE l PARTITION OF m DEFAULT; ALTER TABLE p ALTER a SET NOT NULL; ALTER TABLE l ADD UNIQUE (a); ALTER TABLE l REPLICA IDENTITY USING INDEX l_a_key',
    ],
    [
      `${TWO_LEVELS}; CREATE FUNCTION g() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
       CREATE TRIGGER k AFTER INSERT ON p FOR EACH ROW EXECUTE FUNCTION g(); ALTER TABLE l DISABLE TRIGGER k`,
      'DROP TABLE m',
    ],
    [
      'CREATE TABLE u (id int PRIMARY KEY); ALTER TABLE p1 ADD CONSTRAINT k CHECK (a > 1)',
      'DROP TABLE p1; ALTER TABLE p ADD CONSTRAINT k FOREIGN KEY (a) REFERENCES u',
    ],
    [
      `${TWO_LEVELS}; ALTER TABLE l ALTER a SET NOT NULL; CREATE UNIQUE INDEX u ON l (a); ALTER TABLE l REPLICA IDENTITY USING INDEX u`,
      'ALTER TABLE p ALTER a SET NOT NULL',
    ],
    ['', 'ALTER INDEX p1_a_idx RENAME TO other'],
    ['ALTER TABLE p1 REPLICA IDENTITY USING INDEX p1_pkey', 'ALTER INDEX p1_pkey RENAME TO "Other"'],
    [
      TWO_LEVELS,
      'ALTER INDEX m_pkey RENAME TO other; ALTER INDEX l_pkey RENAME TO last; ALTER INDEX m_a_idx RENAME TO more',
    ],
    ...['', 'ALTER TABLE p1 DROP CONSTRAINT k', 'ALTER TABLE p DROP CONSTRAINT k'].map((more) => [
      'CREATE TABLE u (id int PRIMARY KEY); ALTER TABLE p ADD CONSTRAINT k FOREIGN KEY (a) REFERENCES u',
      `ALTER TABLE p DETACH PARTITION p1; ${more}`,
    ]),
  ].map(([start, change]) => [
    `a partition tree after ${change}`,
    `${PARTITIONED}; ${start}`,
    `${PARTITIONED}; ${start}; ${change}`,
  ]),
  ...[
    'DROP TABLE p1; ALTER TABLE p ADD PRIMARY KEY (id); ALTER TABLE p ADD FOREIGN KEY (a) REFERENCES p',
    'ALTER TABLE p DETACH PARTITION p1; ALTER TABLE p ADD PRIMARY KEY (id)',
  ].map((change) => [`a partition tree without a key after ${change}`, KEYLESS, `${KEYLESS}; ${change}`]),
  ...NOT_NULL_NAMES,
  [
    "a partition that has validated its parent's check",
    `${PARTITIONED}; ${TWO_LEVELS}`,
    `${PARTITIONED}; ${TWO_LEVELS}; ALTER TABLE p ADD CONSTRAINT k CHECK (a < 9) NOT VALID; ALTER TABLE l VALIDATE CONSTRAINT k`,
  ],
  [
    "a partition that has validated its parent's check, which the other side has too",
    `${PARTITIONED}; ${TWO_LEVELS}; ALTER TABLE p ADD CONSTRAINT k CHECK (a < 9) NOT VALID; ALTER TABLE p1 VALIDATE CONSTRAINT k`,
    `${PARTITIONED}; ${TWO_LEVELS}; ALTER TABLE p ADD CONSTRAINT k CHECK (a < 9) NOT VALID; ALTER TABLE l VALIDATE CONSTRAINT k`,
  ],
  [
    "a partition's check with the name of its parent's key",
    PARTITIONED,
    `${PARTITIONED}; ALTER TABLE p1 ADD CONSTRAINT k CHECK (a < 9); ALTER TABLE p ADD CONSTRAINT k UNIQUE (id, a)`,
  ],
  [
    'new children of a table with a check that is NOT VALID',
    'CREATE TABLE t (a int)',
    'CREATE TABLE t (a int); ALTER TABLE t ADD CHECK (a < 9) NOT VALID; CREATE TABLE c () INHERITS (t); CREATE TABLE d () INHERITS (c)',
  ],
  ['a renamed public schema', '', 'CREATE TABLE t (a int); ALTER SCHEMA public RENAME TO app'],
  [
    'a view and a function that need each other',
    '',
    `CREATE VIEW v AS SELECT 1 AS a; CREATE FUNCTION f(v) RETURNS int LANGUAGE sql AS 'SELECT 1'; CREATE OR REPLACE VIEW v AS SELECT f(NULL) AS a`,
  ],
  [
    'a default that reads its table',
    '',
    `CREATE TABLE t (a int); CREATE FUNCTION f(t) RETURNS int LANGUAGE sql AS 'SELECT max(a) FROM public.t'; ALTER TABLE t ALTER a SET DEFAULT f(NULL)`,
  ],
  [
    'a check on the row type',
    '',
    `CREATE TABLE t (a int); CREATE FUNCTION f(t) RETURNS bool LANGUAGE sql AS 'SELECT true'; ALTER TABLE t ADD CHECK (f(t))`,
  ],
  [
    'a view that needs a primary key',
    'CREATE TABLE t (id int, a int)',
    'CREATE TABLE t (id int PRIMARY KEY, a int); CREATE VIEW v AS SELECT id, a FROM t GROUP BY id',
  ],
  [
    'mutual foreign keys',
    '',
    'CREATE TABLE a (id int PRIMARY KEY, b int); CREATE TABLE b (id int PRIMARY KEY, a int REFERENCES a); ALTER TABLE a ADD FOREIGN KEY (b) REFERENCES b',
  ],
  ['a retyped column under views and a function', retyped('int'), retyped('bigint')],
  ["a function's result type", returning('int'), returning('bigint')],
  ['a key retyped at both ends', keyed('text'), keyed('uuid')],
  ['an enum label that is added and used', labelled("'a', 'c'", 'c'), labelled("'z', 'a', 'b', 'c', 'd'", 'b')],
  [
    'a replica identity that moves to another index',
    'CREATE TABLE t (a int NOT NULL, b int NOT NULL); CREATE UNIQUE INDEX i ON t (a); ALTER TABLE t REPLICA IDENTITY USING INDEX i',
    'CREATE TABLE t (a int NOT NULL, b int NOT NULL); CREATE UNIQUE INDEX i ON t (b); ALTER TABLE t REPLICA IDENTITY USING INDEX i',
  ],
  [
    'a new partition, column, index and foreign key',
    PARTITIONED,
    `${PARTITIONED}; CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2); ALTER TABLE p ADD b text NOT NULL DEFAULT '', ADD CHECK (b <> 'x'); CREATE INDEX ON p (b); CREATE TABLE r (id int REFERENCES p)`,
  ],
  [
    'serial and identity',
    'CREATE TABLE t (id serial PRIMARY KEY)',
    'CREATE TABLE t (id int GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY)',
  ],
  [
    'a table that becomes a view',
    'CREATE TABLE t (a int); CREATE VIEW v AS TABLE t',
    'CREATE VIEW t AS SELECT 1 AS a; CREATE VIEW v AS TABLE t',
  ],
  [
    'a generated column over a retyped one',
    'CREATE TABLE t (a int, g int GENERATED ALWAYS AS (a + 1) STORED)',
    'CREATE TABLE t (a bigint, g int GENERATED ALWAYS AS (a + 1) STORED)',
  ],
  ...[
    ['a policy', 'CREATE POLICY p ON t USING (f(a))'],
    ['a view and a check', 'CREATE VIEW v AS SELECT f(a) FROM t; ALTER TABLE t ADD CHECK (f(a))'],
  ].flatMap(([user, sql]) =>
    ['a int, b int DEFAULT 0', 'a anyelement'].map((parameters) => [
      `the function of ${user}, replaced by (${parameters})`,
      calling('a int', sql),
      calling(parameters, sql),
    ]),
  ),
  [
    'a changed view whose function gains a default',
    calling('a int', 'CREATE VIEW v AS SELECT f(a) FROM t'),
    calling('a int, b int DEFAULT 0', 'CREATE VIEW v AS SELECT f(a) FROM t WHERE a > 0'),
  ],
  [
    'materialized views that read each other through functions',
    '',
    `CREATE MATERIALIZED VIEW z AS SELECT 1 AS n; CREATE VIEW through AS TABLE z;
     CREATE FUNCTION g() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT n FROM public.through); END'; CREATE FUNCTION f() RETURNS int LANGUAGE sql AS 'SELECT public.g()';
     CREATE MATERIALIZED VIEW m AS SELECT f(); CREATE FUNCTION h() RETURNS int LANGUAGE sql AS 'SELECT f AS a FROM public.m'; CREATE MATERIALIZED VIEW a AS SELECT h()`,
  ],
  ...['c', 'd[]', 'c[]', 'r'].flatMap((type) => [
    [`a new domain with a constraint, in a column of ${type}`, '', nested(type, 'CHECK (VALUE > 0)')],
    [`a new constraint on a domain, in a column of ${type}`, nested(type, ''), nested(type, 'CHECK (VALUE > 0)')],
  ]),
  ['NOT NULL on a domain inside a composite type', nested('c', ''), nested('c', 'NOT NULL')],
  [
    'a constraint on a domain that comes with the column that nests it',
    nested('int', ''),
    nested('c', 'CHECK (VALUE > 0)').replace('a c', 'a int, b c'),
  ],
  [
    'an enum inside a composite type that loses a label',
    ...["'a', 'b'", "'a'"].map(
      (labels) => `CREATE TYPE e AS ENUM (${labels}); CREATE TYPE c AS (x e); CREATE TABLE t (a c)`,
    ),
  ],
  [
    'an extension that cannot be relocated',
    ...['public', 's'].map(
      (schema) =>
        `CREATE SCHEMA s; CREATE EXTENSION xml2 SCHEMA ${schema}; CREATE VIEW v AS SELECT ${schema}.xml_valid('')`,
    ),
  ],
  ['a foreign server that changes its wrapper', foreign('one', '("user" \'a\')'), foreign('other', '("user" \'a\')')],
  ["a user mapping's options", foreign('one', "(\"user\" 'a', x 'y')"), foreign('one', '("user" \'b\')')],
  ['a user mapping with its server', '', foreign('one', '("user" \'a\')')],
  ["a range type's subtype", ranging('subtype = int'), ranging('subtype = numeric')],
  [
    "a range type's difference function",
    ranging('subtype = float8'),
    ranging('subtype = float8, subtype_diff = float8mi'),
  ],
  ...['a bigserial', 'a int NOT NULL CHECK (a > 0)'].map((column) => [
    `a table that changes to a parent which gains ${column}`,
    `CREATE TABLE p (c int); CREATE TABLE q (${column}); CREATE TABLE t (b int) INHERITS (q)`,
    `CREATE TABLE p (${column}); CREATE TABLE t (b int) INHERITS (p)`,
  ]),
  [
    'an index that moves to another table',
    ...['t', 'u'].map(
      (table) => `CREATE TABLE t (a int); CREATE TABLE u (a int); CREATE UNIQUE INDEX i ON ${table} (a)`,
    ),
  ],
  [
    'a renamed partition, whose indexes keep their names',
    ...['', 'ALTER TABLE r1 RENAME TO r1_old'].map(
      (rename) =>
        `CREATE TABLE r (id int PRIMARY KEY, a int) PARTITION BY RANGE (id); CREATE TABLE r1 PARTITION OF r DEFAULT; CREATE INDEX ON r (a); ${rename}`,
    ),
  ],
  [
    'hostile names',
    '',
    `CREATE SCHEMA "S.""1"; CREATE TYPE "S.""1"."$$" AS ENUM (E'\\\\''\\n'); CREATE TABLE "S.""1"."a\n-- b; DROP" ("select" serial PRIMARY KEY, "名 前" "S.""1"."$$" UNIQUE, "'" int CHECK ("'" > 0)); COMMENT ON COLUMN "S.""1"."a\n-- b; DROP"."'" IS E'\\\\ :x'`,
  ],
])('%s', (_name, before, after) => {
  test('converges forwards', () => expectConverges(after, before).then(() => undefined));
  test('converges backwards', () => expectConverges(before, after).then(() => undefined));
});

test('a partition leaves only in post-data, though its parent gains a primary key, and that key is valid', async () => {
  const start = `${KEYLESS}; CREATE TABLE p2 PARTITION OF p DEFAULT`;
  const [pub, sub] = await databases(
    `${start}; ALTER TABLE p DETACH PARTITION p1; ALTER TABLE p ADD PRIMARY KEY (id)`,
    start,
  );
  const keys = 'SELECT indexrelid::regclass::text FROM pg_index WHERE indisvalid AND indexrelid > 16383 ORDER BY 1';
  await sub.sql(await ddlFor(pub, sub, { ...ALL, drop: true, section: 'pre-data' }));
  expect(await sub.sql(`INSERT INTO p VALUES (1) RETURNING tableoid::regclass; ${keys}`)).toBe('p1\np2_pkey');
  expect((await converge(pub, sub)).problems).toEqual([]);
  expect(await sub.sql(keys)).toBe('p2_pkey\np_pkey');
});

test('a partitioned table that is made again as a plain one has its primary key in pre-data', async () => {
  const [pub, sub] = await databases('CREATE TABLE p (id int PRIMARY KEY, a int)', KEYLESS);
  await sub.sql(await ddlFor(pub, sub, { ...ALL, drop: true, section: 'pre-data' }));
  expect(await sub.sql("SELECT relkind, to_regclass('p_pkey') FROM pg_class WHERE relname = 'p'")).toBe('r|p_pkey');
});

test('rows survive, and a rebuilt object keeps its owner and grants', async () => {
  const extras =
    'CREATE ROLE reader; INSERT INTO t VALUES (1, 5); ALTER TABLE t ADD local int NOT NULL DEFAULT 9; GRANT SELECT ON v TO reader; ALTER VIEW w OWNER TO reader; CREATE VIEW mine AS SELECT a FROM t; GRANT SELECT (a) ON mine TO reader; CREATE TABLE own AS SELECT 1';
  const [pub, sub] = await databases(
    `${retyped('bigint')}; INSERT INTO t VALUES (1, 5); ALTER TABLE t ADD added int NOT NULL DEFAULT 3; ALTER TABLE t ALTER added SET DEFAULT 4`,
    `${retyped('int')}; ${extras}`,
  );
  const script = await ddlFor(pub, sub, ALL);
  expect(script).not.toMatch(/DROP (TABLE|COLUMN)|CASCADE/);
  await sub.sql(script);
  expect(
    await sub.sql(
      `SELECT id, a, local, added FROM t; TABLE own; TABLE m; SELECT has_table_privilege('reader', 'v', 'SELECT'), has_column_privilege('reader', 'mine', 'a', 'SELECT'), relowner::regrole FROM pg_class WHERE relname = 'w'`,
    ),
  ).toBe('1|5|9|3\n1\n5\nt|t|reader');
});

test('a table that is not compared keeps its keys and indexes, though a new table needs their names', async () => {
  const tables = `CREATE TABLE t (id int PRIMARY KEY, a int); CREATE INDEX i ON t (a);
    CREATE TABLE r (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE r1 PARTITION OF r DEFAULT; CREATE INDEX ON r (id)`;
  const [pub, sub] = await databases(
    `${tables}; ALTER TABLE t RENAME TO t_old; ALTER TABLE r1 RENAME TO r1_old; CREATE PUBLICATION p FOR ALL TABLES`,
    `${tables}; CREATE TABLE own (t int REFERENCES t)`,
  );
  const request = { publication: 'p', drop: true };
  await sub.sql(await ddlFor(pub, sub, request));
  expect(
    await sub.sql(
      "SELECT string_agg(tablename || '.' || indexname, ' ' ORDER BY indexname) FROM pg_indexes WHERE schemaname = 'public'",
    ),
  ).toBe(
    't_old.i t.i_replaced r1_old.r1_id_idx r1.r1_id_idx_replaced r1_old.r1_pkey r1.r1_pkey_replaced r.r_id_idx r.r_pkey t_old.t_pkey t.t_pkey_replaced',
  );
  expect((await diffSchemas(pairOf(pub, sub), request)).differences).toEqual([]);
});

test('a retype that would lose detail waits for --drop, and one that fails loses nothing', async () => {
  const view = 'CREATE VIEW v AS SELECT b FROM t';
  const [pub, sub] = await databases(
    `CREATE TABLE t (a numeric(5,1), b varchar(2)); ${view}`,
    `CREATE TABLE t (a numeric(5,2), b text); ${view}; INSERT INTO t VALUES (1.25, 'long')`,
  );
  const script = await ddlFor(pub, sub, ALL);
  expect(script).toContain('Left out column public.t.a: it would destroy detail');
  await expect(sub.sql(script)).rejects.toThrow('too long');
  expect(await sub.sql('TABLE t; TABLE v')).toBe('1.25|long\nlong');
  const request = { all: true, drop: true };
  expect(hazardsOf(planDdl(await diffSchemas(pairOf(pub, sub), request), request)).map(({ kind }) => kind)).toEqual([
    'data-loss',
    'rewrite',
    'needs-resync',
    'rewrite',
    'may-fail',
  ]);
});

test('pre-data has the keys that apply needs and nothing of post-data, and the text is the same every time', async () => {
  const [pub, sub] = await databases(SINK, '');
  const script = await ddlFor(pub, sub, { all: true, section: 'pre-data' });
  const twin = await Database.create(servers.publisher, `CREATE TABLE shifts_oids (); DROP TABLE shifts_oids; ${SINK}`);
  expect(await ddlFor(twin, sub, { all: true, section: 'pre-data' })).toBe(script);
  await sub.sql(script);
  const late = `SELECT count(*) FROM pg_constraint WHERE contype = 'f' UNION ALL SELECT count(*) FROM pg_trigger UNION ALL SELECT count(*) FROM pg_policy UNION ALL SELECT count(*) FROM pg_matviews
    UNION ALL SELECT count(*) FROM pg_rules WHERE schemaname = 'app' UNION ALL SELECT count(*) FROM pg_index WHERE indexrelid > 16384 AND NOT indisprimary AND NOT indisreplident`;
  expect(await sub.sql(`${late}; SELECT count(*) FROM pg_index WHERE indisreplident`)).toBe('0\n0\n0\n0\n0\n0\n1');
  expect((await converge(pub, sub, { all: true, section: 'post-data' })).problems).toEqual([]);
  expect(await sub.sql('SELECT ispopulated FROM pg_matviews')).toBe('t');
  const sides = describeSides(
    await diffSchemas(pairOf(pub, sub), { all: true, inFull: ['app.person', 'app.event', 'app.heir'] }),
  );
  expect([
    sides.subscriber.text,
    sides.publisher.text.split('\n')[sides.publisher.lines.get('column app.person.age')],
  ]).toEqual([sides.publisher.text, '    age app.positive,']);
});

test('what a dump and restore spells differently is no difference', async () => {
  const pub = await Database.create(
    servers.publisher,
    "CREATE TABLE t (a int CHECK (a BETWEEN 1 AND 9 AND a <> 5), b varchar CHECK (b IN ('x', 'y')))",
  );
  const sub = await Database.create(servers.subscriber, await pub.dump());
  expect(await sub.dump()).not.toBe(await pub.dump());
  expect((await diffSchemas(pairOf(pub, sub), ALL)).differences).toEqual([]);
});

test('owners and grants are compared on request', async () => {
  const objects =
    "CREATE SCHEMA s; CREATE TABLE s.t (id serial, a int); CREATE FUNCTION s.f() RETURNS int LANGUAGE sql AS 'SELECT 1'; CREATE TYPE s.e AS ENUM ()";
  const role = 'CREATE ROLE "App User"';
  const granted = `${objects}; ALTER TABLE s.t OWNER TO "App User"; GRANT USAGE ON SCHEMA s TO PUBLIC; GRANT UPDATE (a) ON s.t TO pg_monitor WITH GRANT OPTION; REVOKE ALL ON FUNCTION s.f FROM PUBLIC`;
  const [pub, sub] = await databases(`${role}; ${granted}`, `${objects}; GRANT DELETE ON s.t TO pg_monitor`);
  expect((await diffSchemas(pairOf(pub, sub), ALL)).differences).toEqual([]);
  expect(await ddlFor(pub, sub, { all: true, privileges: true })).toContain('the subscriber has no role "App User"');
  await sub.sql(role);
  expect((await converge(pub, sub, { all: true, privileges: true })).problems).toEqual([]);
});

test("foreign servers' secrets are never shown, and what is not compared is listed", async () => {
  const [pub, sub] = await databases(
    `CREATE FOREIGN DATA WRAPPER w; CREATE SERVER s FOREIGN DATA WRAPPER w OPTIONS (host 'h', password 'hunter2', api_key 'hunter2', url 'x://u:hunter2@h');
     CREATE USER MAPPING FOR PUBLIC SERVER s OPTIONS (password 'hunter2'); CREATE OPERATOR FAMILY fam USING btree`,
    '',
  );
  const diff = await diffSchemas(pairOf(pub, sub), ALL);
  const everything = JSON.stringify([[...diff.wanted], planDdl(diff, ALL)]);
  expect([everything.includes('hunter2'), everything.includes('set api_key, password, url by hand')]).toEqual([
    false,
    true,
  ]);
  expect(diff.notCompared).toEqual(['owners and grants', 'operator families (1 on the publisher)']);
});

test('a possible rename is offered, and only made when confirmed', async () => {
  const table = (column) =>
    `CREATE TABLE t (id int PRIMARY KEY, ${column} text NOT NULL DEFAULT ''); CREATE INDEX i ON t (lower(${column}))`;
  const [pub, sub] = await databases(table('new_name'), `${table('old_name')}; INSERT INTO t VALUES (1, 'kept')`);
  expect(
    (await diffSchemas(pairOf(pub, sub), ALL)).differences.find(({ id }) => id === 'column public.t.new_name')
      .possiblyRenamedFrom,
  ).toEqual(['old_name']);
  expect(await ddlFor(pub, sub, ALL)).not.toContain('RENAME');
  const { script, problems } = await converge(pub, sub, { all: true, renames: ['T.old_name = new_name'] });
  expect([problems, /DROP|CREATE/.test(script), await sub.sql('SELECT new_name FROM t')]).toEqual([[], false, 'kept']);
});

test('a plan is refused once the schema has changed, and by a read-only connection', async () => {
  const [pub, sub] = await databases('CREATE TABLE t (a int)', '');
  const pair = pairOf(pub, sub);
  let isMarked = false;
  const plan = await prepare(
    applyingDdl({ ...pair, subscriber: { ...pair.subscriber, isReadOnly: () => isMarked } }, ALL),
  );
  isMarked = true;
  await expect(execute(plan)).rejects.toThrow('marked read-only');
  isMarked = false;
  await pub.sql('ALTER TABLE t ADD b int');
  await expect(execute(plan)).rejects.toThrow('have changed since');
  expect(await sub.sql("SELECT to_regclass('t') IS NULL")).toBe('t');
});

test('a locked table gives the name of the holder, and a diff can be cancelled', async () => {
  const [pub, sub] = await databases(SINK, SINK);
  const holder = await openSession(sub, "SET application_name = 'migrator'; BEGIN; LOCK app.person");
  await expect(diffSchemas(pairOf(pub, sub), ALL)).rejects.toThrow(
    `On the subscriber, app.person is locked by process ${holder.processID} (postgres, migrator)`,
  );
  const cancellation = new AbortController();
  const cancelled = expect(diffSchemas(pairOf(pub, sub), ALL, cancellation)).rejects.toMatchObject({
    code: 'cancelled',
  });
  const waiting = () => sub.sql('SELECT count(*) FROM pg_locks WHERE NOT granted');
  await until('the diff waits', async () => (await waiting()) === '1');
  cancellation.abort();
  await cancelled;
  expect(await waiting()).toBe('0');
  await holder.end();
});

test('on a live subscriber, apply goes on while an index build waits', async () => {
  const replica = await servers.replica({ schema: 'CREATE TABLE t (id int PRIMARY KEY, a int)' });
  await replica.pub.sql(
    'CREATE INDEX ON t (a); ALTER TABLE t ALTER a SET NOT NULL, ADD UNIQUE (a), ADD CHECK (a > 0), ADD FOREIGN KEY (a) REFERENCES t',
  );
  const stop = startWriter(replica.pub, 'INSERT INTO t VALUES ($n, $n)');
  const oldSnapshot = await openSession(replica.sub, 'BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
  const applying = replica.cli('ddl', '--apply', '--yes');
  await until(
    'the build waits',
    async () =>
      (await replica.sub.sql(
        "SELECT count(*) FROM pg_stat_progress_create_index WHERE phase LIKE 'waiting for old%'",
      )) === '1',
  );
  await replica.caughtUp();
  await oldSnapshot.end();
  const { code, stderr } = await applying;
  await stop();
  expect([
    code,
    stderr.match(/VALIDATE/g).length,
    (await replica.cli('diff')).code,
    await replica.differing('t'),
  ]).toEqual([0, 3, 0, []]);
});

test('an ignored column stays out, with all that needs it', async () => {
  const tables = (more) =>
    `CREATE TABLE t (id int ${more}); CREATE TABLE m (id int ${more}) PARTITION BY LIST (id); CREATE TABLE m1 PARTITION OF m DEFAULT`;
  const [pub, sub] = await databases(
    `${tables(', secret int NOT NULL DEFAULT 1 CHECK (secret > 0), other int')}; CREATE INDEX ON t (secret); CREATE VIEW v AS SELECT secret FROM t; CREATE TABLE fresh (id int, secret int UNIQUE)`,
    tables(''),
  );
  const ignored = ['t', 'm', 'fresh'].map((table) => ({ id: `column public.${table}.secret` }));
  await sub.sql(await ddlFor(pub, sub, { all: true, ignored }));
  expect(
    await sub.sql(
      "SELECT attname, count(*) FROM pg_attribute WHERE attname IN ('secret', 'other') GROUP BY 1; SELECT count(*) FROM fresh",
    ),
  ).toBe('other|3\n0');
});

test.for([
  ['numeric(5,2)', 'numeric(5,1)', true],
  ['double precision', 'real', true],
  ['timestamp', 'timestamp(0)', true],
  ['timestamptz', 'date', true],
  ['bigint', 'int', false],
  ['text', 'varchar(9)', false],
])('widening to %s from %s says whether the values that it holds are wrong', async ([sent, stored, wrong]) => {
  const [pub, sub] = await databases(`CREATE TABLE t (a ${sent})`, `CREATE TABLE t (a ${stored})`);
  const script = await ddlFor(pub, sub, { all: true, drop: true });
  expect([script.includes('TYPE'), script.includes('needs-resync')]).toEqual([true, wrong]);
});

test("a column that the subscriber's own publication names is retyped or dropped, and the table stays published", async ({
  skip,
}) => {
  skip(servers.subscriber.version < 15);
  const own = `CREATE TABLE t (id int PRIMARY KEY, a int, b int, c int); CREATE PUBLICATION onward FOR TABLE t (id, a, b) WHERE (id > 0)`;
  const published = 'SELECT attnames, rowfilter FROM pg_publication_tables';
  const retypedAll = await expectConverges('CREATE TABLE t (id bigint PRIMARY KEY, a text, b int, c int)', own);
  expect(await retypedAll.sql(published)).toBe('{id,a,b}|(id > 0)');
  const narrowed = await expectConverges('CREATE TABLE t (id int PRIMARY KEY, b bigint)', own);
  expect(await narrowed.sql(published)).toBe('{id,b}|(id > 0)');
  const [pub, sub] = await databases(
    'CREATE TABLE t (id int)',
    'CREATE TABLE t (id int, a int); CREATE PUBLICATION onward FOR TABLE t WHERE (a > 0)',
  );
  const script = await ddlFor(pub, sub, { all: true, drop: true });
  expect(script).toContain('Kept column public.t.a, because published table public.t in publication onward needs it');
  await sub.sql(script);
});

test('a user mapping is compared without its password, which is neither printed nor destroyed unasked', async () => {
  const mapping = (wrapper, user, password) => foreign(wrapper, `("user" '${user}', password '${password}')`);
  const [pub, sub] = await databases(mapping('one', 'a', 'there'), mapping('one', 'b', 'here'));
  const script = await ddlFor(pub, sub, ALL);
  expect(script).not.toMatch(/there|'here/);
  await sub.sql(script);
  const options = 'SELECT umoptions FROM pg_user_mappings WHERE umuser <> 0';
  expect([await sub.sql(options), (await diffSchemas(pairOf(pub, sub), ALL)).differences]).toEqual([
    '{user=a,password=here}',
    [],
  ]);
  const moved = await Database.create(servers.publisher, mapping('other', 'a', 'there'));
  expect(await ddlFor(moved, sub, ALL)).toContain('Left out server s: it would destroy the passwords');
});

test('a column that is to be inherited only keeps its values, and the script says what stays', async () => {
  const [pub, sub] = await databases(
    'CREATE TABLE p (e int); CREATE TABLE t () INHERITS (p)',
    'CREATE TABLE p (); CREATE TABLE t (e int) INHERITS (p); INSERT INTO t VALUES (1)',
  );
  const script = await ddlFor(pub, sub, { all: true, drop: true });
  expect(script).toContain('Column public.t.e stays declared in its own table');
  await sub.sql(script);
  expect(await sub.sql('SELECT e FROM p')).toBe('1');
});
