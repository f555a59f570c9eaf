// Made-up migration files: a few statements about one table's key, columns and publication, with writes between them.
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { applyErrors, folderOf } from '../support/migrations';
import { useServers } from '../support/replica';
import { clientTool, Database } from '../support/servers';

const servers = useServers();
const FIRST = Number(process.env.REPLICA_LENS_SEED ?? 1);

const alter = (action) => `ALTER TABLE t ${action}`;
const [KEY, FULL] = ['ADD PRIMARY KEY (id)', 'REPLICA IDENTITY FULL'].map(alter);
const TABLES =
  'CREATE TABLE u (id int PRIMARY KEY); CREATE TABLE t (id int NOT NULL, k int NOT NULL, n int, c int DEFAULT 3)';
const ROWS = 'INSERT INTO t (id, k, n) VALUES (1, 1, 1), (2, 2, 2)';
const PUBLICATION = 'FOR TABLE t, u';
const KINDS = [
  [KEY, FULL, 'CREATE UNIQUE INDEX i ON t (k)', 'DROP INDEX i'].concat(
    ['REPLICA IDENTITY DEFAULT', 'REPLICA IDENTITY USING INDEX i', 'DROP CONSTRAINT t_pkey', 'ADD PRIMARY KEY (k)'].map(
      alter,
    ),
  ),
  ['ADD d int', 'ADD d int NOT NULL DEFAULT 4', 'ADD c int', 'DROP c', 'DROP d', 'RENAME c TO d'].map(alter),
  ['c SET NOT NULL', 'c DROP NOT NULL', 'c SET DEFAULT 9', 'd DROP DEFAULT', 'c TYPE bigint', 'k DROP NOT NULL'].map(
    (action) => alter(`ALTER ${action}`),
  ),
  ['t (id, k, n), u', 't (id, k, n, d), u', 't, u'].map((tables) => `ALTER PUBLICATION p SET TABLE ${tables}`),
];

const write = (id) => `INSERT INTO t (id, k, n) VALUES (${id}, ${id}, 0); UPDATE t SET n = n + 1`;

/** Only statements that the server takes, and after which it still takes writes. */
async function makeUp(seed) {
  let state = Math.imul(seed, 2654435761);
  const pick = (choices) => choices[((state = Math.imul(state, 1664525) + 1013904223) >>> 8) % choices.length];
  const schema = `${TABLES}; ${pick([KEY, FULL, `${KEY}; ${FULL}`])}`;
  const trial = await Database.create(servers.publisher, `${schema}; ${ROWS}; CREATE PUBLICATION p ${PUBLICATION}`);
  const statements = [write(10)];
  for (let id = 11, left = pick([2, 3, 4, 5]); left && id < 60; id++) {
    const ddl = pick(KINDS[pick([0, 0, 0, 1, 1, 2, 3])]);
    if (statements.includes(ddl) || (await trial.query(`${ddl}; ${write(id)}`).catch(() => null)) === null) continue;
    statements.push(ddl, ...pick([[], [], [write(id)]]));
    left--;
  }
  await trial.drop();
  const sql = [...statements, write(60)].join(';\n');
  return { schema, sql: pick([sql, sql, `BEGIN; ${sql}; COMMIT`]), isByTool: pick([false, false, true]) };
}

test.each(Array.from({ length: 100 }, (_, i) => FIRST + i))('every write of file %s arrives', async (seed) => {
  const file = await makeUp(seed);
  const replica = await servers.replica({ schema: file.schema, rows: ROWS, publication: PUBLICATION });
  const { pub, sub } = replica;
  const folder = folderOf([file.sql]);
  const tool = ['--around', `${clientTool(pub.cluster, 'psql')} -X ${pub.uri} -f ${join(folder, '1.sql')}`];
  const { code, stderr } = await replica.cli(
    'migrate',
    folder,
    ...(file.isByTool ? tool : []),
    '--yes',
    '--drop',
    '--overwrite',
  );
  const story = `${JSON.stringify(file)}\n${stderr}`;
  expect([code, await applyErrors(replica)], story).toEqual([0, 0]);
  await pub.query(write(61));
  await replica.caughtUp();
  const sent = await pub.query(
    "SELECT array_to_string(attnames, ',') FROM pg_publication_tables WHERE tablename = 't'",
  );
  const rows = `SELECT ${sent} FROM t ORDER BY id`;
  expect(await sub.query(rows), story).toBe(await pub.query(rows));
});
