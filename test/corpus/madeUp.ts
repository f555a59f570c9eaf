// Made-up migration files: a few statements on one theme, with writes between them.
import pg from 'pg';
import { Database } from '../support/servers';
import { picker } from './seeds';

const on =
  (table) =>
  (...actions) =>
    actions.map((action) => `ALTER TABLE ${table} ${action}`);
const [t, u, n] = ['t', 'u', 'n'].map(on);
const publishing = (...actions) => actions.map((action) => `ALTER PUBLICATION p ${action}`);
const [KEY, FULL] = t('ADD PRIMARY KEY (id)', 'REPLICA IDENTITY FULL');
const ALL = 'FOR ALL TABLES';
const COLUMNS = t('ADD d int', 'ADD d int NOT NULL DEFAULT 4', 'ADD c int', 'DROP c', 'DROP d', 'RENAME c TO d');
const KEYS = [KEY, FULL, 'CREATE UNIQUE INDEX i ON t (k)', 'DROP INDEX i'].concat(
  t(
    'REPLICA IDENTITY DEFAULT',
    'REPLICA IDENTITY USING INDEX i',
    'DROP CONSTRAINT t_pkey',
    'ADD PRIMARY KEY (k)',
    'ADD UNIQUE (c)',
    'DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, c)',
  ),
);
const part = (name, from) => `${name} FOR VALUES FROM (${from}) TO (${from + 100})`;
const partitionOf = (name, from) => `CREATE TABLE ${part(`${name} PARTITION OF t`, from)}`;

/** One of the `kinds` is drawn, and then one of its statements. */
export const THEMES = {
  keys: {
    schemas: [KEY, FULL, `${KEY}; ${FULL}`].map(
      (key) => `CREATE TABLE t (id int NOT NULL, k int NOT NULL, n int, c int DEFAULT 3); ${key}`,
    ),
    publications: ['FOR TABLE t', 'FOR TABLE t', 'FOR TABLE t (id, k, n)'],
    kinds: [
      KEYS,
      KEYS,
      COLUMNS,
      [
        'c SET NOT NULL',
        'c DROP NOT NULL',
        'c SET DEFAULT 9',
        'd DROP DEFAULT',
        'd SET NOT NULL',
        'c TYPE bigint',
        'k DROP NOT NULL',
      ].flatMap((action) => t(`ALTER ${action}`)),
      publishing('SET TABLE t (id, k, n)', 'SET TABLE t (id, k, n, d)', 'SET TABLE t'),
    ],
  },
  tables: {
    schemas: [
      `CREATE SCHEMA other; CREATE TABLE t (id int PRIMARY KEY, k int, c int DEFAULT 3); CREATE TABLE u (id int PRIMARY KEY, k int, c int)`,
    ],
    publications: [ALL, ALL, 'FOR TABLE t, u', 'FOR TABLE t, u'],
    kinds: [
      ['n', 't', 'u'].flatMap((name) => [
        `CREATE TABLE ${name} (id int PRIMARY KEY, k int, e text)`,
        `DROP TABLE ${name} CASCADE`,
      ]),
      [...t('RENAME TO n', 'RENAME TO u'), ...u('RENAME TO n', 'RENAME TO t'), ...n('RENAME TO t', 'RENAME TO u')],
      [
        ...t('SET SCHEMA other'),
        ...n('SET SCHEMA other'),
        ...on('other.t')('SET SCHEMA public'),
        'ALTER SCHEMA other RENAME TO another',
        'ALTER SCHEMA public RENAME TO old; CREATE SCHEMA public',
      ],
      [
        ...u('ADD CONSTRAINT f FOREIGN KEY (id) REFERENCES t', 'DROP CONSTRAINT f'),
        ...n('ADD FOREIGN KEY (id) REFERENCES t ON DELETE CASCADE'),
      ],
      ['TRUNCATE t CASCADE', 'TRUNCATE u', 'TRUNCATE n', 'INSERT INTO n (id, k) SELECT id, k FROM t'],
      COLUMNS,
      publishing('ADD TABLE n', 'DROP TABLE t', 'ADD TABLE t', 'SET TABLE n, u'),
    ],
  },
  partitions: {
    schemas: [
      `CREATE TABLE t (id int PRIMARY KEY, k int, c int DEFAULT 3) PARTITION BY RANGE (id); ${partitionOf('t0', 0)}; ${partitionOf('t1', 100)};
       CREATE TABLE t2 (id int PRIMARY KEY, k int, c int DEFAULT 3)`,
    ],
    publications: [ALL, 'FOR TABLE t'].flatMap((tables) => [tables, `${tables} WITH (publish_via_partition_root)`]),
    kinds: [
      [
        partitionOf('t3', 200),
        partitionOf('t1', 100),
        partitionOf('t3', 100),
        'CREATE TABLE rest PARTITION OF t DEFAULT',
      ],
      t(...[part('t2', 200), part('t1', 100), part('t0', 0)].map((bounds) => `ATTACH PARTITION ${bounds}`)),
      t('DETACH PARTITION t0', 'DETACH PARTITION t1', 'DETACH PARTITION t2', 'DETACH PARTITION t3'),
      ['DROP TABLE t1', 'DROP TABLE t2', 'TRUNCATE t', 'ALTER TABLE t1 RENAME TO t3', 'ALTER TABLE t RENAME TO n'],
      [...COLUMNS, 'ALTER TABLE t ALTER c TYPE text', 'CREATE UNIQUE INDEX ON t (id, k)'],
    ],
  },
  values: {
    schemas: ['', FULL].map(
      (
        identity,
      ) => `CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE DOMAIN size AS int CONSTRAINT small CHECK (VALUE < 200);
        CREATE TABLE t (id int PRIMARY KEY, k int UNIQUE, c int DEFAULT 3 CHECK (c < 200), m mood, s size); ${identity}`,
    ),
    publications: [ALL, ALL, 'FOR TABLE t WHERE (id % 2 = 0)'],
    kinds: [
      ["ADD VALUE 'glad'", "RENAME VALUE 'sad' TO 'blue'", "RENAME VALUE 'ok' TO 'sad'", 'RENAME TO feeling'].map(
        (action) => `ALTER TYPE mood ${action}`,
      ),
      ['DROP CONSTRAINT small', 'ADD CHECK (VALUE < 100)', 'SET NOT NULL', 'SET DEFAULT 1'].map(
        (action) => `ALTER DOMAIN size ${action}`,
      ),
      t(
        'DROP CONSTRAINT t_c_check',
        'ADD CHECK (c < 100)',
        'DROP CONSTRAINT t_k_key',
        'ADD UNIQUE (c)',
        'ALTER c SET NOT NULL',
        'ALTER c DROP NOT NULL',
        'ALTER c SET DEFAULT 9',
      ),
      [
        'k TYPE text',
        'k TYPE int USING k::int',
        'c TYPE numeric(9, 2)',
        'c TYPE int USING c - 1',
        'k TYPE bigint USING id',
        'id TYPE bigint',
        'm TYPE text',
        's TYPE int',
      ].flatMap((action) => t(`ALTER ${action}`)),
      t(
        'ADD d serial',
        'ADD d float DEFAULT random()',
        'ADD d timestamptz DEFAULT now()',
        'ADD d int GENERATED ALWAYS AS (id * 2) STORED',
        'ALTER d DROP EXPRESSION',
        'ALTER d DROP DEFAULT',
      ),
      [...COLUMNS, ...t('RENAME k TO c', 'RENAME d TO k', 'DROP m', 'DROP c, ADD c int DEFAULT 5')],
    ],
  },
};

const TABLES = `SELECT c.oid::regclass::text AS name, json_agg(json_build_object('name', attname, 'type', atttypid::regtype,
    'labels', (SELECT json_agg(enumlabel ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = atttypid)) ORDER BY attnum) AS columns
  FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
  WHERE c.oid >= 16384 AND relkind IN ('r', 'p') GROUP BY c.oid ORDER BY 1`;

/** Columns that are not sent and cannot do without a value. Lint refuses those. */
const UNFILLABLE = `SELECT FROM pg_publication_rel JOIN pg_attribute ON attrelid = prrelid
  WHERE attnum > 0 AND attnotnull AND NOT atthasdef AND attnum <> ALL (prattrs::int2[])`;

/** Only statements that the server takes, and after which it still takes writes. */
export async function makeUp(cluster, theme, seed) {
  const pick = picker(seed);
  const schema = pick(theme.schemas);
  // With REPLICA IDENTITY FULL the publisher takes no update under a column list.
  const publication = pick(theme.publications.filter((each) => !schema.includes(FULL) || !each.endsWith('n)')));
  const trial = await Database.create(cluster, `${schema}; CREATE PUBLICATION p ${publication}`);
  const client = new pg.Client(trial.uri);
  await client.connect();
  const takes = (sql) => client.query(sql).then(Boolean, () => false);
  const tables = async () => (await client.query(TABLES)).rows;
  let count = 0;
  const valueOf = ({ name, type, labels }, id) => {
    if (name === 'id' || (name === 'k' && pick([true, true, false]))) return `'${id}'`;
    const values = labels ?? (type.startsWith('timestamp') ? ['2001-02-03'] : [1, count, 150, 500]);
    return pick([...values.map((value) => `'${value}'`), 'DEFAULT', 'NULL']);
  };
  const write = ({ name, columns }, kind) => {
    const id = pick([0, 100, 200]) + (++count % 100);
    const column = pick(columns.slice(1));
    if (kind === 'insert')
      return `INSERT INTO ${name} (${columns.map((each) => each.name)}) VALUES (${columns.map((each) => valueOf(each, id))})`;
    if (kind === 'delete') return `DELETE FROM ${name} WHERE id % 3 = ${pick([0, 1, 2])}`;
    return `UPDATE ${name} SET ${column.name} = ${valueOf(column, id)}${pick(['', ' WHERE id % 2 = 0'])}`;
  };
  /** One of each kind, in some or all tables, as far as their constraints allow. */
  const writes = async (kinds, isChosen = () => true) => {
    const made = [];
    for (const table of (await tables()).filter(isChosen))
      for (const kind of kinds)
        for (const sql of Array.from({ length: 6 }, () => write(table, kind)))
          if (await takes(sql)) {
            made.push(sql);
            break;
          }
    return made;
  };
  const someWrites = () =>
    writes(pick([['insert', 'update'], ['insert', 'update'], ['update'], ['insert', 'delete']]), () =>
      pick([true, true, false]),
    );
  const isSound = async (ddl) => {
    await client.query('BEGIN');
    let isTaken = await takes(ddl);
    for (const { name } of isTaken ? await tables() : [])
      isTaken &&= await takes(`UPDATE ${name} SET id = id WHERE id < 0`);
    isTaken &&= !(await client.query(UNFILLABLE)).rowCount;
    await client.query(isTaken ? 'COMMIT' : 'ROLLBACK');
    return isTaken;
  };

  const rows = await writes(['insert', 'insert', 'insert']);
  const statements = await someWrites();
  for (let tries = 60, left = pick([2, 3, 4, 5, 6]); left && tries; tries--) {
    const ddl = pick(pick(theme.kinds));
    if (statements.includes(ddl) || !(await isSound(ddl))) continue;
    statements.push(ddl, ...(pick([true, false]) ? await someWrites() : []));
    left--;
  }
  statements.push(...(await someWrites()));
  const afterwards = await writes(['insert', 'update']);
  await client.end();
  await trial.drop();

  const cut = pick(statements.map((_sql, i) => i));
  const files = pick([[statements], [statements], [statements.slice(0, cut), statements.slice(cut)]]).filter(
    ({ length }) => length,
  );
  // A new label cannot be used until it is committed.
  const isWhole = (file) => pick([false, false, true]) && !file.some((sql) => sql.includes('ADD VALUE'));
  return {
    ...{ schema, publication, rows: rows.join('; '), afterwards: afterwards.join('; ') },
    files: files.map((file) => (isWhole(file) ? ['BEGIN', ...file, 'COMMIT'] : file).join(';\n')),
    isByTool: pick([false, false, true]),
    hasCascade: pick([false, true]),
  };
}
