import { spawn } from 'node:child_process';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { findPromtool } from '../support/promtool';
import { runProgram } from '../../src/cli/program';
import { openSession, Replica, startWriter, useServers } from '../support/replica';
import { clientTool, Database, run, startCluster, until } from '../support/servers';
import { cli } from '../support/subscribe';

// These wait a minute or two for real delays, on servers of their own, so they run side by side.

const SCHEMA = 'CREATE TABLE t (id serial PRIMARY KEY, v text); CREATE TABLE other (id int)';
const BULK = (megabytes) =>
  `SELECT pg_logical_emit_message(false, 'bulk', repeat('x', 1000000)) FROM generate_series(1, ${megabytes}); SELECT txid_current()`;

async function publisher({ onTestFinished }, settings = {}) {
  const cluster = await startCluster(process.env.REPLICA_LENS_PUBLISHER, {
    wal_sender_timeout: 0,
    shared_buffers: '16MB',
    ...settings,
  });
  const children = [];
  onTestFinished(async () => {
    for (const child of children) child.kill('SIGKILL');
    await cluster.remove();
  });
  const pub = await Database.create(cluster, `${SCHEMA}; CREATE PUBLICATION p FOR TABLE t`);
  const json = async (command, ...args) => {
    const { code, stdout } = await cli(command, '--json', '--publisher', pub.uri, ...args);
    return { code, ...JSON.parse(stdout) };
  };
  return {
    pub,
    json,
    slot: async (name = 'feed') => (await json('status')).slots.find((each) => each.name === name),
    async found(...args) {
      const { code, findings } = await json('check', ...args);
      return [code, ...findings.map((each) => `${each.severity} (${each.code}) ${each.object}: ${each.message}`)];
    },
    create: (name = 'feed', plugin = 'pgoutput') =>
      pub.query(`SELECT pg_create_logical_replication_slot('${name}', '${plugin}')`),
    async consume(name = 'feed', args = ['-s', '1', '-F', '1'], plugin = 'pgoutput') {
      if (name !== 'late') await this.create(name, plugin);
      const options = plugin === 'pgoutput' ? ['-o', 'proto_version=1', '-o', 'publication_names=p'] : [];
      const file = join(cluster.directory, name);
      const child = spawn(
        clientTool(cluster, 'pg_recvlogical'),
        ['-d', pub.uri, '-S', name, '--start', '-f', file, ...options, ...args],
        { stdio: 'ignore' },
      );
      children.push(child);
      await until('it has replied', () =>
        pub.query(
          `SELECT reply_time FROM pg_stat_replication JOIN pg_replication_slots ON pid = active_pid WHERE slot_name = '${name}'`,
        ),
      );
      return child;
    },
  };
}

const since = (time) => (Date.now() - time) / 1000;
const delay = (time, seconds) => until(`${seconds} s have passed`, () => since(time) > seconds, 200_000);

/** Commits a row, and gives the moments between which that happened. */
async function write(pub) {
  const from = Date.now();
  await pub.query("INSERT INTO t (v) VALUES ('waits')");
  return [from, Date.now()];
}

/** The figure must be the age of that write at some moment of the reading. */
async function expectAge([from, to], read) {
  const least = since(to);
  const seconds = await read();
  expect(seconds).toBeGreaterThan(least - 0.1);
  expect(seconds).toBeLessThan(since(from) + 0.1);
}

const metric = (text, name, labels = '') =>
  Number(new RegExp(`^replica_lens_${name}\\{.*${labels}.*\\} (.*)$`, 'm').exec(text)?.[1]);

describe.concurrent('with only the publisher in view', { timeout: 300_000 }, () => {
  test('a consumer that is silent for a minute, or answers but never confirms, is a warning; one that confirms each minute never is', async (context) => {
    const server = await publisher(context);
    const [hung, idle] = [await server.consume('hung'), await publisher(context)];
    await server.create('late');
    await server.consume('minutely', ['-s', '60', '-F', '60']);
    await server.consume('unconfirming', ['-s', '1', '-F', '100000'], 'test_decoding');
    (await idle.consume()).kill('SIGSTOP');
    await write(server.pub);
    hung.kill('SIGSTOP');
    const stop = startWriter(server.pub, 'INSERT INTO t DEFAULT VALUES', 500);
    const start = Date.now();
    const stalled = (slot, cause) =>
      expect.stringMatching(
        `^warning .consumer-stalled. slot ${slot}: .*pg_recvlogical.*${cause}.*pg_terminate_backend`,
      );
    const inactive = expect.stringContaining('(slot-inactive) slot late');
    await delay(start, 66);
    expect(await server.found()).toEqual([1, stalled('hung', 'has not answered for \\d+ s'), inactive]);
    await delay(start, 110);
    expect(await server.found()).toEqual([1, stalled('hung', 'has not answered'), inactive]);
    await delay(start, 134);
    // Its changes are old, but it has only just come back.
    await server.consume('late', ['-s', '60', '-F', '60']);
    expect((await server.found()).filter((each) => !String(each).startsWith('note'))).toEqual([
      1,
      stalled('hung', 'has not answered'),
      stalled('unconfirming', 'confirms nothing'),
    ]);
    expect((await server.json('check', '--fail-on', 'error')).findings[0].code).toBe('consumer-stalled');
    await stop();
    expect(await idle.found()).toEqual([0]);
  });

  test('a burst does not count against a consumer that confirms within the minute, and a quiet database is told from it', async (context) => {
    const server = await publisher(context, { max_wal_size: '32MB', min_wal_size: '32MB' });
    await server.consume('feed', ['-s', '8', '-F', '1']);
    await server.pub.query(`${BULK(110)}; INSERT INTO t DEFAULT VALUES`);
    expect((await server.found())[0]).toBe(0);

    const quiet = await publisher(context, { max_wal_size: '32MB', min_wal_size: '32MB' });
    (await quiet.consume()).kill('SIGSTOP');
    await new Database(quiet.pub.cluster, 'postgres').query(BULK(350));
    expect(await quiet.found()).toEqual([
      1,
      expect.stringMatching(/^warning \(slot-retains-wal\) slot feed: .*quiet in a busy cluster.*heartbeat/),
    ]);
    const elsewhere = await cli('check', '--publisher', quiet.pub.cluster.uri('postgres'));
    expect([elsewhere.code, elsewhere.stdout]).toEqual([1, expect.stringContaining('(slot-retains-wal)')]);
  });

  test('a long or prepared transaction is named, and spilling is seen', async (context) => {
    const server = await publisher(context, { max_prepared_transactions: 1 });
    await server.consume();
    const holder = await openSession(
      server.pub,
      "SET application_name = 'report'; BEGIN; INSERT INTO other VALUES (1)",
    );
    await server.pub.query(`CHECKPOINT; ${BULK(40)}; INSERT INTO t DEFAULT VALUES`);
    await until('all is confirmed', async () => (await server.slot()).unconfirmedBytes < 1e5);
    await delay(Date.now(), 1);
    const retains = (cause) => [1, expect.stringMatching(`^warning \\(slot-retains-wal\\) slot feed: .*${cause}`)];
    expect(await server.found('--max-retained', '30MB')).toEqual(retains(`process ${holder.processID} .*report`));
    expect(await server.found()).toEqual([0]);
    // Early minor releases before 17 may start a slot from another slot's saved state, without waiting, unless it exports a snapshot.
    const exporting = 'CREATE_REPLICATION_SLOT orders_2026_sync_1 LOGICAL pgoutput EXPORT_SNAPSHOT';
    const making =
      server.pub.cluster.version >= 17
        ? server.create('orders_2026_sync_1')
        : run(clientTool(server.pub.cluster, 'psql'), [`${server.pub.uri}?replication=database`, '-c', exporting]);
    await until(
      'a slot that is being made names it too',
      async () => (await server.slot('orders_2026_sync_1'))?.growth.cause === 'transaction',
    );
    await holder.query("PREPARE TRANSACTION 'pay'");
    await holder.end();
    expect((await server.slot()).growth).toMatchObject({
      cause: 'transaction',
      message: expect.stringContaining("'pay'"),
    });
    await server.pub.query("ROLLBACK PREPARED 'pay'");
    await making;

    if (server.pub.cluster.version < 14) return;
    await server.pub.sql("ALTER SYSTEM SET logical_decoding_work_mem = '64kB'; SELECT pg_reload_conf()");
    await server.consume('spilling', ['-s', '60']);
    const loader = await openSession(server.pub, "BEGIN; INSERT INTO t (v) SELECT 'x' FROM generate_series(1, 20000)");
    let isLoading = true;
    const loading = (async () => {
      while (isLoading)
        await loader.query("INSERT INTO t (v) SELECT 'x' FROM generate_series(1, 1000); SELECT pg_sleep(0.1)");
    })();
    await until('it spills', async () => (await server.slot('spilling')).growth.cause === 'spills').finally(
      () => (isLoading = false),
    );
    await loading.finally(() => loader.end());
  });

  test('the lag of a slot whose consumer is gone is the age of its oldest change, and its time left follows the rate of WAL', async (context) => {
    const server = await publisher(
      context,
      Number(process.env.REPLICA_LENS_PUBLISHER ?? 17) > 12 ? { max_slot_wal_keep_size: '1GB' } : {},
    );
    const { pub } = server;
    await Promise.all([server.create(), server.create('text', 'test_decoding')]);
    await delay(Date.now(), 2);
    const written = await write(pub);
    await pub.query(
      `SELECT pg_switch_wal(); CREATE ROLE watcher LOGIN IN ROLE pg_monitor PASSWORD '${pub.cluster.password}'`,
    );
    await delay(written[1], 5);
    for (const name of ['feed', 'text']) await expectAge(written, async () => (await server.slot(name)).lagSeconds);
    await expectAge(written, async () =>
      metric((await cli('metrics', '--publisher', pub.uri)).stdout, 'slot_lag_seconds', 'feed'),
    );

    // A role that cannot decode gets a lower bound from the WAL files.
    const least = since(written[1]) - 3;
    const [bound] = JSON.parse(
      (await cli('status', '--json', '--publisher', pub.cluster.uri(pub.name, 'watcher'))).stdout,
    ).slots;
    expect(bound).toMatchObject({ lagIsAtLeast: true, growth: { cause: 'gone' } });
    expect([bound.lagSeconds > least, bound.lagSeconds < since(written[0]) + 3]).toEqual([true, true]);

    const behind =
      "SELECT pg_current_wal_flush_lsn() - confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = 'feed'";
    const stop = startWriter(pub, "SELECT pg_logical_emit_message(true, 'load', repeat('x', 20000))", 20);
    const [before, start] = [Number(await pub.query(behind)), Date.now()];
    const slot = await server.slot();
    const [after, rate] = [Number(await pub.query(behind)), (Number(await pub.query(behind)) - before) / since(start)];
    await stop();
    expect([slot.unconfirmedBytes > before, slot.unconfirmedBytes <= after]).toEqual([true, true]);
    expect([slot.walBytesPerSecond > rate / 3, slot.walBytesPerSecond < rate * 3]).toEqual([true, true]);
    if (pub.cluster.version > 12) expect((slot.secondsUntilLost * slot.walBytesPerSecond) / 2 ** 30).toBeCloseTo(1, 1);
    if (pub.cluster.version < 18) return;
    await pub.sql("ALTER SYSTEM SET idle_replication_slot_timeout = '5min'; SELECT pg_reload_conf()");
    const idle = await server.slot();
    expect([
      idle.lostBy,
      idle.secondsUntilLost < 300 - 7,
      idle.secondsUntilLost > 300 - 3 - since(written[0]) - 30,
    ]).toEqual(['idle_replication_slot_timeout', true, true]);
  });

  test('a subscriber that is not in view is seen to be slower than the writes, to catch up, and to time out', async (context) => {
    const server = await publisher(context);
    const { pub } = server;
    const cluster = await startCluster(process.env.REPLICA_LENS_SUBSCRIBER, { shared_buffers: '16MB' });
    context.onTestFinished(() => cluster.remove());
    const slowly = `CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.05); RETURN NEW; END';
      CREATE TRIGGER slow BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION slow(); ALTER TABLE t ENABLE ALWAYS TRIGGER slow`;
    const replica = new Replica(pub, await Database.create(cluster, `${SCHEMA}; ${slowly}`), 'feed');
    await replica.subscribe();
    await pub.query('ALTER TABLE t ALTER v SET STORAGE EXTERNAL');
    const row = "INSERT INTO t (v) VALUES (repeat('x', 100000))";
    const stop = startWriter(pub, `${row}; ${row}`, 10);
    await until('it is slow', async () => (await server.slot()).growth.cause === 'slow');
    expect(await server.found('--max-lag', '1MB')).toEqual([
      1,
      expect.stringMatching(/^warning \(slot-lags\) slot feed: /),
    ]);
    await until(
      'there is a backlog',
      async () =>
        Number(await pub.query('SELECT count(*) FROM t')) >
        Number(await replica.sub.query('SELECT count(*) FROM t')) + 400,
    );
    await stop();
    await until('it catches up', async () => (await server.slot()).growth.cause === 'catching up');
    const { secondsToCatchUp } = await until('its end is foretold', async () =>
      (await replica.json('status')).subscriptions.find((each) => each.secondsToCatchUp),
    );
    const start = Date.now();
    await until(
      'it has caught up',
      async () => (await replica.sub.query('SELECT count(*) FROM t')) === (await pub.query('SELECT count(*) FROM t')),
      200_000,
    );
    expect([secondsToCatchUp > since(start) / 2, secondsToCatchUp < since(start) * 2]).toEqual([true, true]);

    if (pub.cluster.version < 15) return;
    // The filter keeps the walsender busy, and sending nothing, for longer than the worker waits.
    await pub.query("ALTER PUBLICATION p SET TABLE t WHERE (id < 0 OR md5(repeat('x', 4000000 + id)) = '')");
    await replica.sub.sql("ALTER SYSTEM SET wal_receiver_timeout = '500ms'; SELECT pg_reload_conf()");
    // Builds differ in speed, and a walsender that outlasts a check is never seen to change. This is 3 s of work.
    const now = 'extract(epoch FROM clock_timestamp())';
    const perRow = `SELECT 4 * min(-${now} + 0 * length(md5(repeat('x', 1000000 + n))) + ${now}) FROM generate_series(1, 30) n`;
    await pub.query(`INSERT INTO t (v) SELECT 'x' FROM generate_series(1, ceil(3 / (${perRow}))::int)`);
    // Lag is the age of a change that waits, and the rows that the filter drops are none.
    await pub.query("INSERT INTO t VALUES (-1, 'waits')");
    const found = await until(
      'it is seen to start again',
      async () => (await server.found('--max-lag', '1s')).find((each) => /keeps (start|connect)ing again/.test(each)),
      120_000,
    );
    expect([found, cluster.log]).toEqual([
      expect.stringContaining('wal_receiver_timeout'),
      expect.stringContaining('worker due to timeout'),
    ]);
  });
});

describe('with both sides in view', () => {
  const servers = useServers();

  test('a finding can be acknowledged until a time, stays visible, and counts by --fail-on', async () => {
    const replica = await servers.replica({ schema: 'CREATE TABLE t (id serial PRIMARY KEY, v text)' });
    await replica.disable();
    const written = await write(replica.pub);
    await delay(written[1], 3);
    await expectAge(written, async () => (await replica.json('status')).subscriptions[0].lagSeconds);
    const config = ['--config', join(servers.publisher.directory, 'policy.json')];
    const codes = (...args) =>
      Promise.all(
        ['error', ' Warning', 'note'].map(
          async (from) => (await replica.cli('check', '--fail-on', from, ...args)).code,
        ),
      );
    expect([await codes(), await codes(...config)]).toEqual([
      [0, 1, 1],
      [2, 2, 2],
    ]);
    await cli(
      'acknowledge',
      'disabled',
      'subscription',
      'other',
      '--reason',
      'not this one',
      '--until',
      '1h',
      ...config,
    );
    expect(await codes(...config)).toEqual([0, 1, 1]);
    await cli(
      'acknowledge',
      'Disabled',
      `subscription ${replica.name}`,
      '--reason',
      'moving house',
      '--until',
      '1h',
      ...config,
    );
    expect(await codes(...config)).toEqual([0, 0, 1]);
    expect(await replica.succeeds('check', ...config)).toMatch(
      /warning: Disabled[^]*Acknowledged until .*moving house/,
    );
    expect(await replica.succeeds('metrics', ...config)).toMatch(
      /code="disabled",severity="warning",acknowledged="true"\} 1/,
    );
    expect((await replica.json('check', ...config, '--max-lag', '2s')).findings).toContainEqual(
      expect.objectContaining({ code: 'slot-lags', severity: 'warning' }),
    );
    expect((await replica.cli('check', ...config, '--max-lag', '1h')).code).toBe(0);
    await cli(
      'acknowledge',
      'disabled',
      `subscription ${replica.name}`,
      '--reason',
      'briefly',
      '--until',
      '1s',
      ...config,
    );
    await until('it has expired', async () => (await replica.cli('check', ...config)).code === 1);
  });

  test('metrics satisfy promtool, do not grow with the tables, and show a server that is down', async () => {
    const tables = (from, to) =>
      Array.from({ length: to - from }, (_, i) => `CREATE TABLE t${from + i} (id int PRIMARY KEY)`).join(';');
    const replica = await servers.replica({ schema: tables(0, 2) });
    await replica.sub.query(`ALTER SUBSCRIPTION ${replica.name} RENAME TO "a""b\\\n{}"`);
    const down = await servers.further();
    await down.stop();
    const flags = ['--db', replica.pub.uri, '--db', replica.sub.uri, '--db', down.uri('postgres')];
    const names = (text) => text.match(/^replica_lens_(?!findings)\S+\{.*\}/gm);
    const first = await cli('metrics', ...flags);
    expect(await run(findPromtool(), ['check', 'metrics'], { input: first.stdout })).toEqual({
      code: 0,
      stdout: '',
      stderr: '',
    });
    expect([
      first.code,
      metric(first.stdout, 'up', down.port),
      metric(first.stdout, 'subscription_state', '"streaming"'),
    ]).toEqual([0, 0, 1]);

    let printed = '';
    const cancellation = new AbortController();
    const serving = runProgram(['metrics', ...flags, '--listen', '0'], {
      out() {},
      err: (text) => (printed += text),
      isTty: false,
      signal: cancellation.signal,
    });
    const [url] = await until('it serves', () => /http:\/\/127.0.0.1:\S+/.exec(printed));
    const scrape = async () => (await fetch(url)).text();
    try {
      for (const side of [replica.pub, replica.sub]) await side.query(tables(2, 12));
      await replica.sub.query('ALTER SUBSCRIPTION "a""b\\\n{}" REFRESH PUBLICATION');
      await until('all are ready', async () => metric(await scrape(), 'subscription_tables', '"ready"') === 12);
      await until('it has the same series', async () => String(names(await scrape())) === String(names(first.stdout)));
      await replica.sub.query('INSERT INTO t0 VALUES (1)');
      const from = Date.now();
      await replica.pub.query('INSERT INTO t0 VALUES (1)');
      await until('it fails', async () => metric(await scrape(), 'findings', 'apply-failing') === 1);
      const lag = await until('it lags', async () =>
        [metric(await scrape(), 'subscription_lag_seconds')].find((seconds) => seconds > 4),
      );
      expect([lag < since(from) + 0.1, lag > since(from) / 2 - 2]).toEqual([true, true]);
      expect((await fetch(`${url}x`)).status).toBe(404);
    } finally {
      cancellation.abort();
    }
    expect(await serving).toBe(0);
  });
});
