import { createHash } from 'node:crypto';
import { COLUMNS, createTable, KEYS, LAYOUTS, TYPES } from './tables';

// A situation is one choice in each dimension. The first choice is the plain one, and shrinking goes back to it.
// `pub` and `sub` are SQL for a side; `since` gives the versions that a choice needs, as [publisher, subscriber].

const PUBLICATIONS = {
  'all tables': { what: 'ALL TABLES' },
  table: { what: 'TABLE other, t' },
  only: { what: 'TABLE other, ONLY t' },
  schema: { what: 'TABLES IN SCHEMA public', since: [15] },
  'filter on id': { what: 'TABLE other, t WHERE (id <> 2)', filter: 'id <> 2', since: [15] },
  'filter on k': { what: 'TABLE other, t WHERE (k <> 2)', filter: 'k <> 2', since: [15] },
  'list of all': { what: 'TABLE other, t (id, k, v)', columns: ['id', 'k', 'v'], since: [15] },
  'list without v': { what: 'TABLE other, t (id, k)', columns: ['id', 'k'], since: [15] },
  'list with g': { what: 'TABLE other, t (id, k, v, g)', columns: ['id', 'k', 'v', 'g'], since: [15] },
};

const PUBLISH = {
  everything: {},
  inserts: { option: "publish = 'insert'" },
  'no deletes': { option: "publish = 'insert, update, truncate'" },
  nothing: { option: "publish = ''" },
  'generated columns': { option: 'publish_generated_columns = stored', since: [18] },
};

const OPTIONS = {
  none: {},
  binary: { option: 'binary', since: [14, 14] },
  streaming: { option: 'streaming = on', since: [14, 14] },
  parallel: { option: 'streaming = parallel', since: [16, 16] },
  'two-phase': { option: 'two_phase', since: [15, 15] },
  origin: { option: 'origin = none', since: [16, 16] },
  'run as owner': { option: 'run_as_owner', since: [0, 16] },
  'disable on error': { option: 'disable_on_error', since: [0, 15] },
};

const set = (side, setting, whose = 'DATABASE $db') => ({ [side]: `ALTER ${whose} SET ${setting}` });
const ROLE = 'ROLE postgres IN DATABASE $db';
const SETTINGS = {
  none: {},
  'publisher zone': set('pub', "TimeZone = 'IST-5:30'"),
  'subscriber zone': set('sub', "TimeZone = 'PET5'", ROLE),
  'publisher dates': set('pub', "DateStyle = 'SQL, DMY'", ROLE),
  'subscriber dates': set('sub', "DateStyle = 'German'"),
  'publisher intervals': set('pub', 'IntervalStyle = sql_standard'),
  'publisher floats': set('pub', 'extra_float_digits = 0'),
  'array nulls': set('sub', 'array_nulls = off'),
  'publisher path': set('pub', 'search_path = nowhere'),
  'subscriber path': set('sub', 'search_path = nowhere', ROLE),
  'subscriber timeouts': set('sub', "lock_timeout = '1ms'", ROLE),
  'publisher read-only': set('pub', 'default_transaction_read_only = on'),
  'subscriber read-only': set('sub', 'default_transaction_read_only = on'),
  'subscriber in LATIN1': { database: "ENCODING 'LATIN1' TEMPLATE template0" },
  'subscriber collation': { database: "LOCALE_PROVIDER icu ICU_LOCALE 'sv' TEMPLATE template0", since: [0, 15] },
};

const trigger = (body, mode) => `CREATE TABLE audit (id int);
CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $f$BEGIN ${body}; RETURN NEW; END$f$;
CREATE TRIGGER f AFTER INSERT ON $leaf FOR EACH ROW EXECUTE FUNCTION f(); ALTER TABLE $leaf ENABLE ${mode} TRIGGER f`;
const both = (sql) => ({ pub: sql, sub: sql });
const APPLIER = 'ALTER SUBSCRIPTION s OWNER TO applier; ALTER ROLE applier NOSUPERUSER';
const AS_ITSELF = 'ALTER SUBSCRIPTION s SET (run_as_owner)';
const GRANTED = `${APPLIER}; GRANT ALL ON ALL TABLES IN SCHEMA public TO applier`;

/** `rows` says that it makes the rows differ in a way that no catalog shows. A change that the server rejects is left out. */
const DRIFTS = {
  none: {},
  'publisher adds a column': { pub: 'ALTER TABLE t ADD x int' },
  'publisher adds a default': { pub: 'ALTER TABLE t ADD x int NOT NULL DEFAULT 7' },
  'publisher drops a column': { pub: 'ALTER TABLE t DROP g' },
  'publisher widens': { pub: 'ALTER TABLE t ALTER v TYPE $wider' },
  'publisher drops the key': { pub: 'ALTER TABLE t DROP CONSTRAINT t_pkey' },
  'publisher goes full': { pub: 'ALTER TABLE $leaf REPLICA IDENTITY FULL' },
  'publisher stops logging': { pub: 'ALTER TABLE $leaf SET UNLOGGED' },
  'publisher renames a partition': { pub: 'ALTER TABLE t1 RENAME TO t1_old' },
  'publisher moves a partition': { pub: 'CREATE SCHEMA archive; ALTER TABLE t1 SET SCHEMA archive' },
  'publisher detaches': {
    pub: 'ALTER TABLE t DETACH PARTITION t1',
    rows: true,
    probes: ['INSERT INTO t1 (id, k) VALUES (8, 8)', 'UPDATE t1 SET k = k', 'DELETE FROM t1 WHERE id = 3'],
  },
  'publisher adds a partition': { pub: 'CREATE TABLE t3 PARTITION OF t FOR VALUES FROM (100) TO (200)' },
  'both add a partition': both('CREATE TABLE t3 PARTITION OF t FOR VALUES FROM (100) TO (200)'),
  'both add a child': both('CREATE TABLE late (PRIMARY KEY (id)) INHERITS (t)'),
  'both add a column': both('ALTER TABLE t ADD y int DEFAULT 3'),
  'publisher adds a label': { pub: "ALTER TYPE e ADD VALUE 'new'" },
  'another publication filters': { pub: 'CREATE PUBLICATION q FOR TABLE $leaf WHERE (k > 0)' },
  'another publication lists': { pub: 'CREATE PUBLICATION q FOR TABLE $leaf (k, v)' },
  'a second publication lists': {
    pub: 'CREATE PUBLICATION q FOR TABLE $leaf (id, k)',
    sub: 'ALTER SUBSCRIPTION s SET PUBLICATION p, q WITH (refresh = false)',
  },
  'publisher takes it out': { pub: 'ALTER PUBLICATION p DROP TABLE t' },
  'subscriber adds a column': { sub: 'ALTER TABLE t ADD z int' },
  'subscriber adds a default': { sub: 'ALTER TABLE t ADD z int DEFAULT 7' },
  'subscriber demands a value': {
    sub: 'ALTER TABLE t ADD z int NOT NULL DEFAULT 7; ALTER TABLE t ALTER z DROP DEFAULT',
  },
  'subscriber drops a column': { sub: 'ALTER TABLE t DROP v' },
  'subscriber narrows': { sub: 'ALTER TABLE t ALTER v TYPE $narrower' },
  'subscriber widens': { sub: 'ALTER TABLE t ALTER v TYPE $wider' },
  'subscriber forbids NULL': { sub: 'ALTER TABLE t ALTER v SET NOT NULL' },
  'subscriber checks': { sub: 'ALTER TABLE t ADD CHECK (k < 20)' },
  'subscriber checks a partition': { sub: 'ALTER TABLE $leaf ADD CHECK (k < 20)' },
  'subscriber wants unique': { sub: 'CREATE UNIQUE INDEX ON $leaf ((k / 2), (k % 2 = 0 OR k > 14))' },
  'subscriber indexes': { sub: 'CREATE INDEX ON t (k)' },
  'subscriber narrows the domain': { sub: 'ALTER DOMAIN d ADD CHECK (VALUE < 5)' },
  'subscriber drops the key': { sub: 'ALTER TABLE t DROP CONSTRAINT t_pkey' },
  'subscriber drops a partition': { sub: 'DROP TABLE t1', rows: true },
  'subscriber refers to it': { sub: 'CREATE TABLE child (id int REFERENCES t (id))' },
  'subscriber refers from it': { sub: 'ALTER TABLE $leaf ADD FOREIGN KEY (k) REFERENCES other NOT VALID' },
  'an ordinary trigger': { sub: trigger('INSERT INTO audit VALUES (1)', '') },
  'an unqualified trigger': { sub: trigger('INSERT INTO audit VALUES (1)', 'ALWAYS'), since: [0, 13] },
  'a trigger that deletes': { sub: trigger('DELETE FROM public.t WHERE id = NEW.id', 'REPLICA') },
  'an unqualified check': {
    ...both(`CREATE FUNCTION one() RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN 1; END';
CREATE FUNCTION ok(n int) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN n >= one(); END'; ALTER TABLE t ADD CHECK (ok(k))`),
    since: [0, 13],
  },
  'row security': { sub: 'ALTER TABLE t OWNER TO plain, ENABLE ROW LEVEL SECURITY' },
  'forced row security': { sub: 'ALTER TABLE t OWNER TO plain, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY' },
  'an owner with grants': { sub: GRANTED, since: [0, 15] },
  'an owner who may not delete': { sub: `${GRANTED}; REVOKE DELETE ON t FROM applier`, since: [0, 15] },
  'an owner who runs as itself': { sub: `${AS_ITSELF}; ${GRANTED}`, since: [0, 16] },
  'an owner who may not update': { sub: `${AS_ITSELF}; ${GRANTED}; REVOKE UPDATE ON t FROM applier`, since: [0, 16] },
  'a planted row': { sub: 'INSERT INTO t (id, k) VALUES (4, 4)', rows: true },
  'a planted k': { sub: 'INSERT INTO t (id, k) VALUES (9, 7)', rows: true },
  'a lost row': { sub: 'DELETE FROM t WHERE id = 11', rows: true },
  'a changed row': { sub: 'UPDATE t SET v = NULL WHERE id = 12', rows: true },
};

const named = (names) => Object.fromEntries(names.map((name) => [name, {}]));
const onSubscriber = (table) =>
  Object.fromEntries(Object.entries(table).map(([name, { since }]) => [name, { since: [0, since] }]));
const onPublisher = (table) =>
  Object.fromEntries(Object.entries(table).map(([name, { since }]) => [name, { since: [since] }]));

/** Each with how often it leaves its plain choice. */
const DIMENSIONS = {
  type: [0.6, named(Object.keys(TYPES))],
  column: [0.3, onPublisher(COLUMNS)],
  layout: [0.4, named(Object.keys(LAYOUTS))],
  key: [0.55, named(Object.keys(KEYS))],
  subscriberColumn: [0.1, { same: {}, ...onSubscriber(COLUMNS) }],
  subscriberLayout: [0.12, named(['same', ...Object.keys(LAYOUTS)])],
  subscriberKey: [0.2, named(['same', ...Object.keys(KEYS)])],
  publication: [0.5, PUBLICATIONS],
  viaRoot: [0.5, { no: {}, yes: { since: [13] } }],
  publish: [0.12, PUBLISH],
  option: [0.35, OPTIONS],
  setting: [0.35, SETTINGS],
  drift: [0.65, DRIFTS],
  moreDrift: [0.2, DRIFTS],
  before: [0.3, named(['nothing', 'ddl', 'setup', 'advice'])],
  after: [0.7, named(['nothing', 'verify', 'repair', 'resync', 'fenced resync', 'catch-up'])],
  state: [0.15, named(['enabled', 'disabled'])],
};

export const plainChoice = (dimension) => Object.keys(DIMENSIONS[dimension][1])[0];

/** Each choice has a lot of its own, so a seed keeps most of its situation when choices are added. */
export function draw(seed, versions) {
  const lot = (...words) =>
    createHash('sha256')
      .update([seed, ...words].join())
      .digest()
      .readUInt32BE() /
    2 ** 32;
  return Object.fromEntries(
    Object.entries(DIMENSIONS).map(([dimension, [odds, choices]]) => {
      const [plain, ...others] = Object.keys(choices).filter((name) =>
        (choices[name].since ?? []).every((since = 0, side) => versions[side] >= since),
      );
      const [other = plain] = others.sort((a, b) => lot(dimension, a) - lot(dimension, b));
      return [dimension, lot(dimension) < odds ? other : plain];
    }),
  );
}

/** The situation's SQL, and what a replica of it should hold. */
export function spell(situation) {
  const { type, layout } = situation;
  const own = (choice, otherwise) => (choice === 'same' ? otherwise : choice);
  const here = {
    type,
    column: own(situation.subscriberColumn, situation.column),
    layout: own(situation.subscriberLayout, layout),
    key: own(situation.subscriberKey, situation.key),
  };
  const { what, filter, columns } = PUBLICATIONS[situation.publication];
  const options = [
    PUBLISH[situation.publish].option,
    situation.viaRoot === 'yes' && 'publish_via_partition_root',
  ].filter(Boolean);
  const drifts = [...new Set([situation.drift, situation.moreDrift])].map((name) => DRIFTS[name]);
  const filled = (sql, leaves) =>
    sql
      ?.replace(
        /\$(wider|narrower)/,
        (_all, size) => TYPES[type][size] && `${TYPES[type][size]} USING v::text::${TYPES[type][size]}`,
      )
      .replaceAll('$leaf', leaves.at(-1));
  const [a, b, awkward] = TYPES[type].values;
  const insert = (id, value, table = layout === 'inherited' && id >= 10 ? 'heir' : 't') =>
    `INSERT INTO ${table} (id, k, v) VALUES (${id}, ${id}, ${value})`;
  const OTHER = 'CREATE TABLE other (id int PRIMARY KEY)';
  return {
    pub: [
      OTHER,
      'INSERT INTO other VALUES (1)',
      ...createTable(situation),
      ...[1, 2, 3, 11, 12, 13].map((id) => insert(id, a)),
      `CREATE PUBLICATION p FOR ${what}${options.length ? ` WITH (${options.join(', ')})` : ''}`,
    ],
    sub: [OTHER, ...createTable(here)],
    setting: SETTINGS[situation.setting],
    option: OPTIONS[situation.option].option,
    drifts: drifts.map(({ pub, sub, rows }) => ({
      pub: filled(pub, LAYOUTS[layout].leaves),
      sub: filled(sub, LAYOUTS[here.layout].leaves),
      rows,
    })),
    filter,
    columns,
    // Some fit only where a drift has made room for them.
    probes: [
      'INSERT INTO other VALUES (2)',
      insert(4, a),
      insert(14, a),
      `UPDATE t SET v = ${b} WHERE id IN (1, 11)`,
      'UPDATE t SET k = k + 5 WHERE id IN (2, 12)',
      'UPDATE t SET id = id + 5 WHERE id IN (1, 11)',
      'UPDATE t SET id = 30, k = 30 WHERE id = 3',
      'DELETE FROM t WHERE id IN (4, 13)',
      ...drifts.flatMap(({ probes = [] }) => probes),
      insert(5, awkward),
      insert(15, 'NULL'),
      'DELETE FROM t WHERE id IN (5, 15)',
      insert(150, a),
      `UPDATE t SET v = ${b} WHERE id = 150`,
      insert(40, a, 'late'),
      ...(type === 'enum' ? [insert(41, "'new'")] : []),
      insert(42, awkward),
    ],
  };
}
