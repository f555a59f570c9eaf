import { openSession } from './replica';

// Makes up rows for a schema that it has never seen. Row n has n in every key, so most foreign keys hold by themselves.

const USER = "relnamespace::regnamespace::text !~ '^(pg_|information_schema)'";
const TABLES = `SELECT c.oid::regclass::text AS name,
    (SELECT json_agg(json_build_object('name', quote_ident(attname), 'type', format_type(atttypid, atttypmod), 'number', attnum, 'nullable', NOT attnotnull,
       'labels', ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = atttypid))) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '') AS columns,
    (SELECT json_agg(json_build_object('name', conname, 'columns', conkey, 'text', pg_get_constraintdef(oid))) FROM pg_constraint WHERE conrelid = c.oid AND contype = 'c') AS checks,
    pg_get_expr(relpartbound, c.oid) AS bound
  FROM pg_class c WHERE relkind = 'r' AND relpersistence = 'p' AND ${USER} ORDER BY 1`;
const ORPHANS = `SELECT format('DELETE FROM ONLY %s c WHERE ROW(%s) IS NOT NULL AND NOT EXISTS (SELECT FROM %s p WHERE ROW(%s) = ROW(%2$s))', conrelid::regclass,
    (SELECT string_agg('c.' || quote_ident(attname), ',' ORDER BY array_position(conkey, attnum)) FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey)), confrelid::regclass,
    (SELECT string_agg('p.' || quote_ident(attname), ',' ORDER BY array_position(confkey, attnum)) FROM pg_attribute WHERE attrelid = confrelid AND attnum = ANY (confkey))) AS sql
  FROM pg_constraint WHERE contype = 'f'`;

const GENERAL = [
  (n) => `${n}`,
  (n) => `00000000-0000-0000-0000-${String(n).padStart(12, '0')}`,
  (n) => `2000-01-01 00:00:${(n / 100).toFixed(2)}`,
  (n) => `2001-01-01 01:00:${(n / 100).toFixed(2)}`,
  (n) => `user${n}`,
  (n) => `u${n}@example.com`,
  (n) => `https://example.com/${n}`,
  ...['1', '2', 't', '{}', '1970-01-01', '2000', '10', '0'].map((text) => () => text),
];

export async function filler(database) {
  // Neither the schema's triggers nor its foreign keys take part; orphans are removed before each commit.
  const client = await openSession(database, 'SET session_replication_role = replica');
  const tables = (await client.query(TABLES)).rows.filter(({ columns }) => columns);
  // A migration may add a foreign key at any time, until our writes hold their locks. So the keys are read after those.
  const removeOrphans = async () => {
    const deletes = (await client.query(ORPHANS)).rows.map(({ sql }) => sql);
    return [await client.query(deletes.join(';'))].flat().some(({ rowCount }) => rowCount);
  };
  const attempt = (sql, values?) =>
    client.query(sql, values).then(
      () => undefined,
      (error) => error,
    );
  const insert = ({ name, columns }, n) => [
    `INSERT INTO ${name} (${columns.map((column) => column.name)}) OVERRIDING SYSTEM VALUE VALUES (${columns.map((_, i) => `$${i + 1}`)}) ON CONFLICT DO NOTHING`,
    columns.map(({ options, choice }) => options[choice % options.length](n)),
  ];
  for (const table of tables) {
    const rules = [table.bound, ...(table.checks ?? []).map(({ text }) => text)].join(' ');
    const literals = [...rules.matchAll(/'([^']*)'/g)].map(
      ([, text]) =>
        () =>
          text,
    );
    for (const column of table.columns) {
      Object.assign(column, { options: [], choice: 0 });
      const all = [...column.labels.map((label) => () => label), ...GENERAL, ...literals];
      const isChecked = table.bound || table.checks?.some(({ columns }) => columns?.includes(column.number));
      for (const option of all) {
        if (column.options.length && !isChecked) break;
        const fits = (option(999)?.length ?? 0) <= (Number(/^char.*\((\d+)\)/.exec(column.type)?.[1]) || 99);
        if (fits && !(await attempt(`SELECT $1::text::${column.type}`, [option(999)]))) column.options.push(option);
      }
      if (column.nullable || !column.options.length) column.options.push(() => null);
    }
    for (let tries = 1, error; tries < 400 && (error = await attempt(...insert(table, 1))); tries++) {
      const blamed = table.checks?.find(({ name }) => name === error.constraint)?.columns;
      const suspects = table.columns.filter(({ number, type }) => blamed?.includes(number) ?? /date|time/.test(type));
      if (suspects.length) suspects[tries % suspects.length].choice += 1 + (tries % 3 === 0);
    }
  }
  /** One transaction: adds these rows to every table, rewrites a row of each, and deletes one. */
  async function write(...numbers) {
    await client.query('ROLLBACK; BEGIN');
    for (const table of tables) {
      const { name, columns } = table;
      const last = columns.at(-1).name;
      const one = `ctid = (SELECT max(ctid) FROM ONLY ${name})`;
      const changes = [
        ...numbers.map((n) => insert(table, n)),
        [`UPDATE ONLY ${name} SET ${last} = ${last} WHERE ${one}`],
      ];
      if (numbers[0] % 3 === 0) changes.push([`DELETE FROM ONLY ${name} WHERE ${one}`]);
      for (const change of changes) {
        await client.query('SAVEPOINT s');
        await client.query((await attempt(...change)) ? 'ROLLBACK TO s; RELEASE s' : 'RELEASE s');
      }
    }

    while (await removeOrphans());
    await client.query('COMMIT');
  }
  return { tables: tables.map(({ name }) => name), write, end: () => client.end() };
}
