import { resolve } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { findingsOf } from '../../src/engine/migrations/fileRules';
import { toMigrationFile } from '../../src/engine/migrations/files';
import { beginRehearsal } from '../../src/engine/migrations/lint';
import { Linter } from '../../src/engine/migrations/linter';
import { Scratch } from '../../src/engine/migrations/scratch';
import { folderOf } from '../support/migrations';
import { useServers } from '../support/replica';
import { run } from '../support/servers';
import { cli } from '../support/subscribe';

const servers = useServers();
let scratch;
beforeAll(async () => void (scratch = await Scratch.open()));
afterAll(() => scratch?.close());

const SCHEMA = `CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE t (id int PRIMARY KEY, a text NOT NULL, b int CHECK (b > 0), m mood);
  CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (9); CREATE TABLE loose (id int PRIMARY KEY)`;
const LISTED = 'CREATE PUBLICATION some_of FOR TABLE t (id, a) WHERE (id > 0)';

async function lint(sql, more = '') {
  const { rehearsal } = await beginRehearsal(scratch, { dump: { path: 'dump', text: `${SCHEMA}; ${more}` } });
  return findingsOf(await rehearsal.rehearse(toMigrationFile('1.sql', sql)));
}
const verdicts = (findings) => findings.map(({ line, severity, code }) => `${line} ${severity} ${code}`);

test.for([
  ['CREATE INDEX CONCURRENTLY ON t (a); COMMENT ON TABLE t IS $$a;b$$; UPDATE t SET b = 1 WHERE id = 1', []],
  [
    `CREATE TABLE n (id int PRIMARY KEY);\nALTER TABLE t ADD c int;\nALTER TYPE mood ADD VALUE 'ok';\nALTER TABLE t DROP CONSTRAINT t_b_check;\nALTER TABLE t ALTER b SET NOT NULL`,
    ['1 note new-table', '2 note new-column', '3 note new-label', '4 note looser-rule', '5 note stricter-rule'],
  ],
  [
    `ALTER TABLE t RENAME a TO z;\nALTER TABLE t RENAME TO u;\nALTER TYPE mood RENAME VALUE 'sad' TO 'blue';\nALTER TABLE u DROP z;\nDROP TABLE loose`,
    [
      '1 note renamed-column',
      '2 note renamed-table',
      '3 note renamed-label',
      '4 warning dropped-column',
      '5 warning dropped-table',
    ],
  ],
  [
    `ALTER TABLE t ALTER b TYPE bigint;\nALTER TABLE t ALTER a TYPE text USING upper(a);\nUPDATE t SET b = 1;\nALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (a)`,
    ['1 note type-change', '2 note rows-not-sent', '3 note large-transaction', '4 note key-change'],
  ],
  [
    'ALTER TABLE p ATTACH PARTITION loose FOR VALUES FROM (9) TO (20);\nALTER TABLE p DETACH PARTITION p1;\nALTER TABLE t SET UNLOGGED',
    ['1 note partition-attached', '2 note partition-detached', '3 error stops-sending'],
  ],
  [
    'SELECT 1;\nCREATE TABLE n (a int);\nUPDATE n SET a = 1',
    ['2 note new-table', '2 error no-replica-identity', '3 error rejects-writes'],
  ],
  [
    'ALTER TABLE loose DROP CONSTRAINT loose_pkey;\nALTER TABLE loose ADD PRIMARY KEY (id)',
    expect.arrayContaining(['1 error replica-identity-gap']),
  ],
  [
    'BEGIN; ALTER TABLE loose DROP CONSTRAINT loose_pkey; ALTER TABLE loose ADD PRIMARY KEY (id); COMMIT',
    expect.not.arrayContaining(['1 error replica-identity-gap']),
  ],
  ['CREATE TABLE n (a json); ALTER TABLE n REPLICA IDENTITY FULL', ['1 note new-table', '1 error breaks-apply']],
  [
    `CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END'; CREATE DOMAIN d AS int CHECK (VALUE > 0); ALTER TABLE loose ADD c int GENERATED ALWAYS AS (1) STORED;\nALTER TABLE loose ALTER c DROP EXPRESSION`,
    ['1 note new-column', '2 note schema-differs'],
  ],
  [
    `DO $$ BEGIN EXECUTE 'ALTER TABLE t ADD ' || 'c int'; END $$;\nCREATE EXTENSION postgis;\nSELEKT`,
    ['1 note new-column', '2 warning not-checked', '3 warning not-checked'],
  ],
  [
    '-- replica-lens-ignore No-Replica-Identity\r\nCREATE TABLE n (a int);\r\nCREATE TABLE o (a int);',
    ['2 note new-table', '3 note new-table', '3 error no-replica-identity'],
  ],
  [
    'ALTER TABLE t ADD c int;\nALTER TABLE t DROP a;\nALTER PUBLICATION some_of ADD TABLE loose',
    ['1 note left-out', '2 error published-column', '3 note needs-refresh'],
    LISTED,
  ],
])('%s', async ([sql, expected, more]) => expect(verdicts(await lint(sql, more))).toEqual(expected));

test.each([
  'CREATE TABLE n (a int)',
  'CREATE TABLE n (a int); UPDATE n SET a = 1; ALTER TABLE n ADD PRIMARY KEY (a)',

  'ALTER TABLE loose DROP CONSTRAINT loose_pkey',
  'ALTER TABLE loose DROP CONSTRAINT loose_pkey;\r\nALTER TABLE loose ADD PRIMARY KEY (id)',
])('the quick fix mends %s', async (sql) => {
  const errors = async (text) => (await lint(text)).filter(({ severity }) => severity === 'error');
  const [{ fix }] = await errors(sql);
  const fixed = fix.insertions.reduceRight(
    (text, { offset, text: more }) => text.slice(0, offset) + more + text.slice(offset),
    sql,
  );
  expect(await errors(fixed)).toEqual([]);
});

test('a file that is linted again starts where it began, also after another one', async () => {
  const linter = new Linter();
  const earlier = [toMigrationFile('1.sql', SCHEMA)];
  const codes = async (sql, before = earlier) =>
    verdicts(await linter.lint(async () => ({ start: {}, earlier: before, file: toMigrationFile('2.sql', sql) })));
  try {
    for (let i = 0; i < 2; i++) expect(await codes('ALTER TABLE t ADD c int')).toEqual(['1 note new-column']);
    expect(await codes('ALTER TABLE t ADD c int', [])).toEqual(['1 warning not-checked']);
  } finally {
    linter.dispose();
  }
});

test('each format names the file, line and code, and the exit code says whether anything is wrong', async () => {
  const folder = folderOf({
    'V10__b.sql': 'SELECT 1;\nALTER TABLE t DROP CONSTRAINT t_pkey;',
    'V2__a.sql': 'CREATE TABLE t (id int PRIMARY KEY)',
    'U10__b.sql': 'DROP TABLE t',
  });
  const github = await cli('lint', folder, '--format', ' GitHub');
  expect([github.code, github.stdout]).toEqual([
    1,
    expect.stringMatching(/^::error file=.*V10__b.sql,line=2,title=no-replica-identity::/m),
  ]);
  const [{ results }] = JSON.parse((await cli('lint', folder, '--format', 'sarif')).stdout).runs;
  expect(results.find(({ level }) => level === 'error')).toMatchObject({
    ruleId: 'no-replica-identity',
    locations: [{ physicalLocation: { region: { startLine: 2 } } }],
  });
  const piped = await run(process.execPath, [resolve('dist/cli.js'), 'lint', '--format', 'json'], {
    input: '\uFEFFBEGIN;\r\nCREATE TABLE t (id int PRIMARY KEY);\r\nCOMMIT;',
  });
  expect([piped.code, JSON.parse(piped.stdout).findings]).toMatchObject([
    0,
    [{ file: '<stdin>', line: 2, code: 'new-table' }],
  ]);
  expect(JSON.parse((await cli('lint', 'absent.sql', '--format', 'json')).stdout).error.code).toBe('input');
});

test('with connections it starts from their schemas and publications, and changes nothing there', async () => {
  const replica = await servers.replica({
    schema: SCHEMA,
    subscriberSchema: `${SCHEMA}; ALTER TABLE t ADD c int`,
    publication: 'FOR TABLE t',
  });
  const before = await replica.pub.dump();
  const { code, findings } = await replica.json(
    'lint',
    folderOf(['ALTER TABLE t ADD c int;\nALTER TABLE t ADD d int;\nALTER TABLE loose DROP id']),
  );
  expect([code, verdicts(findings)]).toEqual([0, ['2 note new-column']]);
  expect(await replica.pub.dump()).toBe(before);
});
