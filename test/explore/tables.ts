// The one table that a round is about, in its many forms. It always has the columns id, k and v.

const LONG = (salt) => `(SELECT string_agg(md5(n || '${salt}'), '') FROM generate_series(1, 150) n)`;

/** Two ordinary values and an awkward one, and what the subscriber might have in place of the type. */
export const TYPES = {
  int: { values: ['1', '2', '2000000000'], narrower: 'smallint', wider: 'bigint' },
  text: { values: ["'a'", "'b'", "E'\\\\N\\t\\u4e16 '"], narrower: 'varchar(3)', wider: 'varchar' },
  toasted: { type: 'text', values: [LONG('a'), LONG('b'), "''"], wider: 'varchar' },
  numeric: { values: ['1', '2', '1.005'], narrower: 'numeric(9,2)', wider: 'text' },
  float8: { values: ['1', '2', '0.1::float8 + 0.2'], narrower: 'real', wider: 'text' },
  json: { values: [`'{"a": 1}'`, `'[2]'`, `'{"b":1,  "a":2}'`], narrower: 'jsonb', wider: 'text' },
  point: { values: ["'(1,1)'", "'(2,2)'", "'(0.30000000000000004,1)'"], wider: 'text' },
  'int[]': { values: ["'{1}'", "'{2}'", "'{NULL,70000}'"], narrower: 'smallint[]', wider: 'bigint[]' },
  timestamptz: {
    values: ["'2020-01-01 0:00Z'", "'2020-02-02 0:00Z'", "'2020-03-04 5:06:07.8Z'"],
    narrower: 'timestamptz(0)',
  },
  interval: { values: ["'1 day'", "'2 days'", "'-1 day -2 hours'"], narrower: 'interval day' },
  citext: { needs: 'CREATE EXTENSION citext', values: ["'a'", "'b'", "'A'"], wider: 'text' },
  domain: { type: 'd', needs: 'CREATE DOMAIN d AS int CHECK (VALUE > 0)', values: ['1', '2', '9'], wider: 'int' },
  enum: { type: 'e', needs: "CREATE TYPE e AS ENUM ('a', 'b', 'c')", values: ["'a'", "'b'", "'c'"], wider: 'text' },
  composite: { type: 'c', needs: 'CREATE TYPE c AS (n int, j json)', values: ["'(1,1)'", "'(2,2)'", "'(,)'"] },
};

export const COLUMNS = {
  none: {},
  generated: { column: 'g int GENERATED ALWAYS AS (id * 2) STORED' },
  virtual: { column: 'g int GENERATED ALWAYS AS (id * 2) VIRTUAL', since: 18 },
  identity: { column: 'g int GENERATED ALWAYS AS IDENTITY' },
  plain: { column: 'g int' },
  dropped: { column: 'g int', afterwards: 'ALTER TABLE t DROP g' },
};

const LOW = 'FOR VALUES FROM (0) TO (10)';
const HIGH = 'FOR VALUES FROM (10) TO (100)';
const ranges = (column, second = 't2', kind = '') => ({
  by: `RANGE (${column})`,
  on: [column],
  leaves: ['t1', second],
  sql: [`CREATE TABLE t1 PARTITION OF t ${LOW}`, `CREATE ${kind} TABLE ${second} PARTITION OF t ${HIGH}`],
});

/** `on` are the columns that every unique index must have. */
export const LAYOUTS = {
  plain: { leaves: ['t'] },
  'by id': ranges('id'),
  'by k': ranges('k'),
  'in two schemas': ranges('id', 's.t2'),
  'with an unlogged partition': ranges('id', 't2', 'UNLOGGED'),
  'two levels': {
    ...ranges('id'),
    on: ['id', 'k'],
    leaves: ['t1', 't2a'],
    between: ['t2'],
    sql: [
      `CREATE TABLE t1 PARTITION OF t ${LOW}`,
      `CREATE TABLE t2 PARTITION OF t ${HIGH} PARTITION BY RANGE (k)`,
      `CREATE TABLE t2a PARTITION OF t2 ${HIGH}`,
    ],
  },
  hashed: {
    by: 'HASH (k)',
    on: ['k'],
    leaves: ['h0', 'h1'],
    sql: [0, 1].map((n) => `CREATE TABLE h${n} PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER ${n})`),
  },
  inherited: { leaves: ['t', 'heir'], sql: ['CREATE TABLE heir () INHERITS (t)'] },
};

const roots = ({ by, leaves }) => (by ? ['t'] : leaves);
const levels = ({ leaves, between = [] }) => [...new Set([...leaves, ...between, 't'])];
const columns = ({ on = [] }, first) => [...new Set([first, ...on])].join(', ');
const key = (layout, first = 'id', how = '', tables = roots(layout)) =>
  tables.map((table) => `ALTER TABLE ${table} ADD PRIMARY KEY (${columns(layout, first)}) ${how}`);
const identity = (tables, mode) => tables.map((table) => `ALTER TABLE ${table} REPLICA IDENTITY ${mode}`);
const indexOf = (table) => `${table.split('.').at(-1)}_k`;
const unique = (layout) =>
  levels(layout).map((table) => `CREATE UNIQUE INDEX ${indexOf(table)} ON ${table} (${columns(layout, 'k')})`);
const usingIndex = (tables) => tables.flatMap((table) => identity([table], `USING INDEX ${indexOf(table)}`));

export const KEYS = {
  'primary key': (layout) => key(layout),
  'primary key on k': (layout) => key(layout, 'k'),
  none: () => [],
  full: (layout) => identity(levels(layout), 'FULL'),
  'full with a key': (layout) => [...key(layout), ...identity(levels(layout), 'FULL')],
  'using index': (layout) => [...unique(layout), ...usingIndex(levels(layout))],
  'using index beside a key': (layout) => [...key(layout), ...unique(layout), ...usingIndex(levels(layout))],
  'unique index alone': unique,
  deferrable: (layout) => key(layout, 'id', 'DEFERRABLE'),
  'deferrable and full': (layout) => [...key(layout, 'id', 'DEFERRABLE'), ...identity(levels(layout), 'FULL')],
  nothing: (layout) => [...key(layout), ...identity(levels(layout), 'NOTHING')],
  'keys on the leaves': (layout) => key(layout, 'id', '', layout.leaves),
  'full on the leaves': (layout) => identity(layout.leaves, 'FULL'),
  'full on the root': (layout) => [...key(layout), ...identity(['t'], 'FULL')],
  'using index on the leaves': (layout) => [...key(layout), ...unique(layout), ...usingIndex(layout.leaves)],
};

export function createTable({ type, column, layout, key }) {
  const [{ needs, type: name = type }, extra, parts] = [TYPES[type], COLUMNS[column], LAYOUTS[layout]];
  const all = ['id int NOT NULL', 'k int NOT NULL', extra.column, `v ${name}`].filter(Boolean).join(', ');
  return [
    needs,
    layout === 'in two schemas' && 'CREATE SCHEMA s',
    `CREATE TABLE t (${all})${parts.by ? ` PARTITION BY ${parts.by}` : ''}`,
    ...(parts.sql ?? []),
    extra.afterwards,
    ...KEYS[key](parts),
  ].filter(Boolean);
}
