// Needs REPLICA_LENS_CORPUS: a folder with schemas/NAME.sql, and optionally roles.sql.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, expect, test } from 'vitest';
import { startApplication } from '../support/application';
import { dumpDifferences } from '../support/dump';
import { filler } from '../support/fill';
import { openSession, Replica, useServers } from '../support/replica';
import { clientTool, Database, PASSWORD } from '../support/servers';

const { REPLICA_LENS_CORPUS: corpus, REPLICA_LENS_PUBLISHER = 14, REPLICA_LENS_SUBSCRIBER = 18 } = process.env;
if (!corpus) throw new Error('Set REPLICA_LENS_CORPUS to the folder of a corpus.');
const read = (...path) => readFileSync(join(corpus, ...path), 'utf8');
const servers = useServers([REPLICA_LENS_PUBLISHER, REPLICA_LENS_SUBSCRIBER], { max_sync_workers_per_subscription: 8 });

beforeAll(async () => {
  for (const cluster of [servers.publisher, servers.subscriber])
    await new Database(cluster, 'postgres').sql(`CREATE ROLE application LOGIN PASSWORD '${PASSWORD}'`);
  for (const cluster of existsSync(join(corpus, 'roles.sql')) ? [servers.publisher, servers.subscriber] : [])
    await new Database(cluster, 'postgres').sql(read('roles.sql'));
});

const IDENTIFY = `SELECT format('ALTER TABLE %s REPLICA IDENTITY FULL', oid::regclass) FROM pg_class WHERE relkind = 'r' AND oid >= 16384
  AND oid NOT IN (SELECT indrelid FROM pg_index WHERE indisprimary AND indimmediate) \\gexec`;

const GRANTS = `CREATE SCHEMA books; CREATE TABLE books.ledger (id serial PRIMARY KEY, scan oid);
  SELECT format('GRANT USAGE ON SCHEMA %I TO application; GRANT ALL ON ALL TABLES IN SCHEMA %1$I TO application; GRANT ALL ON ALL SEQUENCES IN SCHEMA %1$I TO application', nspname)
    FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema)' \\gexec
  ALTER ROLE application IN DATABASE :DBNAME SET search_path = books, public`;

const QUERIES = `SELECT format('SELECT count(*) FROM %s', oid::regclass) FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm') AND oid >= 16384
  UNION ALL SELECT format('UPDATE ONLY %s SET %I = %2$I WHERE ctid = (SELECT min(ctid) FROM ONLY %1$s)', attrelid::regclass, attname)
    FROM pg_class JOIN pg_attribute ON attrelid = oid AND attnum = relnatts AND attgenerated = '' AND NOT attisdropped WHERE relkind = 'r' AND oid >= 16384 AND relname <> 'ledger'`;

/** A read of each table and view, and a write to each table, as far as the application's role can run them there. */
async function workingQueries({ cluster, name }) {
  const client = await openSession({ uri: cluster.uri(name, 'application') }, 'BEGIN');
  const working = [];
  for (const [sql] of (await client.query({ text: QUERIES, rowMode: 'array' })).rows) {
    await client.query(sql).then(
      () => working.push(sql),
      () => undefined,
    );
    await client.query('ROLLBACK; BEGIN');
  }
  await client.end();
  return working.sort();
}

/** There and back, under an application that never stops and is no superuser. */
async function cutOverAndBack(replica) {
  const queries = await workingQueries(replica.pub);
  const updates = queries.filter((sql) => sql.startsWith('UPDATE'));
  let turn = 0;
  const write = async (pool) =>
    (
      await pool.query(
        `${updates[turn++ % updates.length]}; INSERT INTO ledger (scan) VALUES (lo_from_bytea(0, 'scan')) RETURNING id`,
      )
    )[1].rows[0].id;
  const app = startApplication(
    [replica.pub, replica.sub].map(({ cluster, name }) => cluster.uri(name, 'application')),
    write,
    { clients: 1, pause: 10 },
  );
  const back = servers.adopt(new Replica(replica.sub, replica.pub, `${replica.name}_reverse`));
  const outages = [];
  try {
    for (const [link, ending] of [
      [replica, '--reverse'],
      [back, '--drop'],
    ]) {
      await app.writes();
      const { code, error, outageMs } = await link.json('cutover', '--block-writes', '--yes', ending, ...app.onSwitch);
      expect(code, error?.message).toBe(0);
      outages.push(outageMs);
      await app.writes(updates.length);
      // More may work there, since its sequences have passed the made-up rows.
      expect(await workingQueries(link.sub)).toEqual(expect.arrayContaining(queries));
    }
  } finally {
    await app.stop();
  }
  const { acknowledged, errors } = app.seen;
  expect([
    errors,
    await replica.pub.sql("SELECT id FROM ledger WHERE lo_get(scan) = 'scan' ORDER BY 1", 'application'),
  ]).toEqual([[], acknowledged.sort((a, b) => a - b).join('\n')]);
  return `${queries.length} queries work, ${acknowledged.length} commits arrived, outages of ${outages.join(' and ')} ms`;
}

test.for(readdirSync(join(corpus, 'schemas')))(
  '%s is set up, cut over and cut back, all under writes',
  async (file) => {
    // A dump made by 17 or later sets this, which older servers lack.
    const replica = await servers.blank(
      `${read('schemas', file).replace(/^SET transaction_timeout.*/m, '')}\n;${IDENTIFY}`,
    );
    const { tables, write, end } = await filler(replica.pub);
    await write(...Array.from({ length: 10 }, (_, i) => i + 1));
    await replica.pub.sql(GRANTS);
    let [running, n] = [true, 10];
    const writing = (async () => {
      for (; running; await sleep(100)) await write(++n);
    })();
    const outcome = await replica.cli('setup', '--publication', 'p', '--all-tables', '--yes');
    running = false;
    await writing.finally(end);
    expect(outcome.code, outcome.stdout + outcome.stderr.slice(-1500)).toBe(0);
    await replica.caughtUp();
    const checksums = tables
      .map(
        (table) =>
          `SELECT count(*), md5(string_agg(to_jsonb(r)::text, ',' ORDER BY to_jsonb(r)::text COLLATE "C")) FROM ONLY ${table} r;`,
      )
      .join('');
    const [sent, own] = await Promise.all(
      [replica.pub, replica.sub].map((side) => side.sql(`SET timezone = 0; ${checksums}`)),
    );
    expect(own).toBe(sent);
    const filled = sent.split('\n').filter((line) => !line.startsWith('0|')).length;
    console.log(`${file}: rows in ${filled} of ${tables.length} tables, ${n - 10} transactions during the set-up`);
    expect([filled > tables.length / 2, n > 11]).toEqual([true, true]);
    const tool = clientTool(
      servers.publisher.version > servers.subscriber.version ? servers.publisher : servers.subscriber,
      'pg_dump',
    );
    // Each version prints views in its own way, so the judge is what pg_dump itself makes of the schema on the subscriber's.
    const restored = await Database.create(
      servers.subscriber,
      (await replica.pub.dump(undefined, tool)).replace(/^SET transaction_timeout.*/m, ''),
    );
    expect(dumpDifferences(await replica.sub.dump(), await restored.dump())).toEqual([]);
    console.log(`${file}: ${await cutOverAndBack(replica)}`);
  },
);
