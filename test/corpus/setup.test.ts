// Needs REPLICA_LENS_CORPUS: a folder with schemas/NAME.sql, and optionally roles.sql.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, expect, test } from 'vitest';
import { dumpDifferences } from '../support/dump';
import { filler } from '../support/fill';
import { useServers } from '../support/replica';
import { clientTool, Database } from '../support/servers';

const { REPLICA_LENS_CORPUS: corpus, REPLICA_LENS_PUBLISHER = 14, REPLICA_LENS_SUBSCRIBER = 18 } = process.env;
if (!corpus) throw new Error('Set REPLICA_LENS_CORPUS to the folder of a corpus.');
const read = (...path) => readFileSync(join(corpus, ...path), 'utf8');
const servers = useServers([REPLICA_LENS_PUBLISHER, REPLICA_LENS_SUBSCRIBER], { max_sync_workers_per_subscription: 8 });

beforeAll(async () => {
  for (const cluster of existsSync(join(corpus, 'roles.sql')) ? [servers.publisher, servers.subscriber] : [])
    await new Database(cluster, 'postgres').sql(read('roles.sql'));
});

const IDENTIFY = `SELECT format('ALTER TABLE %s REPLICA IDENTITY FULL', oid::regclass) FROM pg_class WHERE relkind = 'r' AND oid >= 16384
  AND oid NOT IN (SELECT indrelid FROM pg_index WHERE indisprimary AND indimmediate) \\gexec`;

test.for(readdirSync(join(corpus, 'schemas')))('%s is set up under writes, and then cut over', async (file) => {
  // A dump made by 17 or later sets this, which older servers lack.
  const replica = await servers.blank(
    `${read('schemas', file).replace(/^SET transaction_timeout.*/m, '')}\n;${IDENTIFY}`,
  );
  const { tables, write, end } = await filler(replica.pub);
  await write(...Array.from({ length: 10 }, (_, i) => i + 1));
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
  await replica.succeeds('cutover', '--yes', '--drop', '--quiet', '1');
});
