import { spawn } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { afterEach, expect, test } from 'vitest';
import { examplesIn, followPage } from '../support/manual';
import { Replica } from '../support/replica';
import { clientTool, Database, startCluster, until } from '../support/servers';
import { configure, prepareForSync, standbyOf, syncSlots } from '../support/standby';

const clusters = [];
const servers = { further: async (starting) => clusters[clusters.push(await starting) - 1] };
afterEach(() => Promise.all(clusters.splice(0).map((cluster) => cluster.remove())));

const SCHEMA = 'CREATE TABLE orders (id serial PRIMARY KEY, customer text, note text)';
const ROWS = "INSERT INTO orders (customer) SELECT 'customer ' || n FROM generate_series(1, 100) n";

async function shopOn(version, sql, settings = {}) {
  const cluster = await servers.further(startCluster(version, { shared_buffers: '16MB', ...settings }));
  await new Database(cluster, 'postgres').query('CREATE DATABASE shop');
  const database = new Database(cluster, 'shop');
  await database.sql(sql);
  return database;
}

async function shop(options = '') {
  const [pub, sub] = await Promise.all([
    shopOn(17, `${SCHEMA}; ${ROWS}; CREATE PUBLICATION p FOR ALL TABLES`),
    shopOn(17, SCHEMA),
  ]);
  const replica = new Replica(pub, sub, 'shop_copy');
  await replica.subscribe(options);
  return replica;
}

/** For a page about one pair, which must be running and equal in the end. */
const onePair =
  (prepare = undefined) =>
  async (page) => {
    const replica = await shop();
    await prepare?.(replica);
    await followPage(page, { PRIMARY: replica.pub, REPLICA: replica.sub });
    expect(await replica.differing('orders')).toEqual([]);
  };

const damage = ({ sub }) => sub.query("UPDATE orders SET customer = 'edited by hand' WHERE id = 7");

const PAGES = {
  async 'README.md'(page) {
    const { pub, sub } = await shop();
    await pub.query('ALTER TABLE orders ADD currency text');
    await followPage(page, { PRIMARY: pub, REPLICA: sub });
  },
  'docs/guides/stopped.md': onePair(async (replica) => {
    await replica.sub.query("INSERT INTO orders VALUES (101, 'a test')");
    await replica.failing(() => replica.pub.query("INSERT INTO orders (customer) VALUES ('Ada')"));
  }),
  'docs/guides/schema-change.md': onePair(),
  'docs/rows.md': onePair(damage),
  'docs/plans.md': onePair(damage),
  'docs/pairs.md': onePair(),
  'docs/alerts.md': onePair(({ pub }) =>
    pub.query("SELECT pg_create_logical_replication_slot('audit_feed', 'pgoutput')"),
  ),
  'docs/schemas.md': onePair(({ pub }) =>
    pub.query('ALTER TABLE orders ADD currency text; CREATE INDEX ON orders (customer)'),
  ),
  'docs/stepping.md': onePair(),
  'docs/slots.md': onePair(),
  'docs/rollouts.md': onePair(),
  'docs/migrations.md': onePair(),

  async 'docs/guides/upgrade.md'(page) {
    const [OLD, NEW] = await Promise.all([shopOn(14, `${SCHEMA}; ${ROWS}`), shopOn(18, '')]);
    await followPage(page, { OLD, NEW });
    await NEW.query("INSERT INTO orders (customer) VALUES ('after the move')");
    expect(await new Replica(NEW, OLD, 'upgrade_reverse').differing('orders')).toEqual([]);
  },

  async 'docs/guides/disk.md'(page) {
    const settings = {
      max_wal_size: '32MB',
      min_wal_size: '32MB',
      max_slot_wal_keep_size: '20GB',
      wal_sender_timeout: 0,
    };
    const PRIMARY = await shopOn(
      17,
      `${SCHEMA}; CREATE PUBLICATION p FOR ALL TABLES; SELECT pg_create_logical_replication_slot('audit_feed', 'pgoutput')`,
      settings,
    );
    const options = [
      '-S',
      'audit_feed',
      '--start',
      '-s',
      '1',
      '-F',
      '1',
      '-f',
      '-',
      '-o',
      'proto_version=1',
      '-o',
      'publication_names=p',
    ];
    const consumer = spawn(clientTool(PRIMARY.cluster, 'pg_recvlogical'), ['-d', PRIMARY.uri, ...options], {
      stdio: 'ignore',
    });
    const holder = spawn(clientTool(PRIMARY.cluster, 'psql'), [`${PRIMARY.uri}?application_name=nightly_report`], {
      stdio: ['pipe', 'ignore', 'ignore'],
    });
    try {
      holder.stdin.write(`BEGIN; ${ROWS};\n`);
      const open =
        "SELECT count(*) FROM pg_stat_activity WHERE backend_xid IS NOT NULL AND xact_start < now() - interval '1 s'";
      await until('it is open', async () => (await PRIMARY.query(open)) === '1');
      await PRIMARY.sql('INSERT INTO orders DEFAULT VALUES; SELECT pg_switch_wal();'.repeat(8) + ROWS);
      const behind = 'SELECT pg_current_wal_lsn() - confirmed_flush_lsn < 1e5 FROM pg_replication_slots';
      await until('all is confirmed', async () => (await PRIMARY.query(behind)) === 't');
      await followPage(page, { PRIMARY });
      expect(await PRIMARY.query(open)).toBe('0');
    } finally {
      for (const child of [consumer, holder]) child.kill('SIGKILL');
    }
  },

  async 'docs/guides/failover.md'(page) {
    const { pub, sub, name } = await shop('failover');
    const STANDBY = await standbyOf(pub, servers);
    await prepareForSync(pub, STANDBY);
    await configure(STANDBY, { sync_replication_slots: 'on' });
    await syncSlots(pub, STANDBY);
    await followPage(
      page,
      { PRIMARY: pub, REPLICA: sub, STANDBY },
      (command) => command.includes('pg_promote') && pub.cluster.stop(),
    );
    await STANDBY.query(ROWS);
    expect(await new Replica(STANDBY, sub, name).differing('orders')).toEqual([]);
  },
};

test.for(Object.keys(PAGES))('the examples in %s run, and print what it shows', (page) => PAGES[page](page));

test('no page has examples that are not run', () => {
  const pages = readdirSync('docs', { recursive: true }).filter((name) => name.endsWith('.md'));
  expect(pages.map((name) => `docs/${name}`).filter((page) => examplesIn(page).length && !PAGES[page])).toEqual([]);
});
