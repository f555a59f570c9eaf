import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { openSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { execute, prepare } from '../../src/engine/plan/runner';
import { resyncing } from '../../src/engine/resync/run';
import { controlling } from '../../src/engine/subscription/control';
import { repairing } from '../../src/engine/verify/repair';
import { catchingUp } from '../../src/engine/workflows/catchUp/run';
import { Checklist } from '../../src/engine/workflows/cutover/checklist';
import { cuttingOver } from '../../src/engine/workflows/cutover/run';
import { dropping } from '../../src/engine/workflows/drop';
import { schemaDifferences } from '../support/dump';
import { interruptCli, openSession, Replica, useServers } from '../support/replica';
import { startRelay } from '../support/relay';
import { Database, startCluster, until } from '../support/servers';
import { cli, withStepper } from '../support/subscribe';

const servers = useServers(undefined, { max_prepared_transactions: 2 });
const schema = 'CREATE TABLE t (id int PRIMARY KEY, v text)';
const rows = 'INSERT INTO t SELECT generate_series(1, 10)';
const count = (database) => database.sql('SELECT count(*) FROM t');

describe('what runs is what was confirmed', () => {
  test('a repair stops rather than destroy more rows', async () => {
    const replica = await servers.replica({ schema, rows });
    await replica.sub.sql('INSERT INTO t SELECT generate_series(101, 103)');
    const prepared = await prepare(repairing(replica.link, { tables: [] }));
    await replica.sub.sql('INSERT INTO t SELECT generate_series(104, 601)');
    await expect(execute(prepared)).rejects.toThrow('would now delete or overwrite 501 rows, and the plan was for 3');
    expect(await count(replica.sub)).toBe('511');
  });

  test.for([
    ['more rows than are listed', schema, 'INSERT INTO t SELECT generate_series(101, 3100)', 'up to 3,000 rows'],
    [
      'doubles in a table without a key',
      'CREATE TABLE t (id int); ALTER TABLE t REPLICA IDENTITY FULL',
      'INSERT INTO t VALUES (1), (1), (77), (77)',
      'overwrites 4 rows',
    ],
  ])('its bound counts %s', async ([, table, damage, bound]) => {
    const replica = await servers.replica({ schema: table, rows });
    await replica.sub.sql(damage);
    expect(await replica.cli('repair', '--yes')).toMatchObject({ code: 0, stderr: expect.stringContaining(bound) });
    expect(await replica.differing('t')).toEqual([]);
  });

  test('a plan runs once, and not on a subscription or table that was made anew', async () => {
    const replica = await servers.replica({ schema, rows });
    const resync = () => prepare(resyncing(replica.link, { tables: ['t'] }));
    const [twice, late, pause] = [await resync(), await resync(), await prepare(controlling('pause', replica.link))];
    const outcomes = await Promise.allSettled([execute(twice), execute(twice)]);
    expect(outcomes.map(({ reason }) => reason?.message)).toEqual([
      undefined,
      expect.stringContaining('applied already'),
    ]);
    await replica.sub.sql(`DROP TABLE t; ${schema}; ALTER SUBSCRIPTION ${replica.name} REFRESH PUBLICATION`);
    await replica.ready();
    await expect(execute(late)).rejects.toMatchObject({ code: 'stale' });
    await replica.remove();
    await replica.subscribe('copy_data = false');
    await expect(execute(pause)).rejects.toMatchObject({ code: 'stale' });
  });

  test.for([
    ['a drop', 'publisher', (link) => dropping(link)],
    ['a repair', 'publisher', (link) => repairing(link, { tables: [] })],
    ['a fenced copy', 'publisher', (link) => resyncing(link, { tables: ['t'], method: 'fenced' })],
    ['a cutover that drops', 'publisher', (link) => cuttingOver(link, { drop: true }, new Checklist())],
    ['a swap', 'subscriber', (link) => resyncing(link, { tables: ['t'] })],
    ['a catch-up', 'subscriber', (link) => catchingUp(link, {})],
  ])('%s is refused by a read-only mark on the %s that came after its plan', async ([, side, operation]) => {
    const replica = await servers.replica({ schema, rows });
    await replica.sub.sql('DELETE FROM t WHERE id = 1');
    let isMarked = false;
    const prepared = await prepare(
      operation({ ...replica.link, [side]: { ...replica.link[side], isReadOnly: () => isMarked } }),
    );
    isMarked = true;
    await expect(execute(prepared)).rejects.toThrow('marked read-only');
    expect([await replica.property('subenabled'), await count(replica.sub)]).toEqual(['t', '9']);
  });

  test('every subscription that a plan touches is claimed', async () => {
    const first = await servers.replica({ schema, rows });
    const second = new Replica(
      await Database.create(servers.publisher, `${schema}; CREATE PUBLICATION p FOR ALL TABLES`),
      first.sub,
    );
    await second.subscribe();
    const wanted = await Database.create(servers.publisher, `${schema}; ALTER TABLE t ADD w int`);
    await first.pub.sql('CREATE INDEX ON t (v)');
    await withStepper(second.link, async () => {
      for (const args of [
        ['resync', 't', '--where', 'id < 100'],
        ['rollout', '--wanted', wanted.uri, '--also', second.pub.uri],
        ['ddl', '--apply'],
      ])
        expect((await first.cli(...args, '--yes')).stderr).toContain(
          `Another Replica Lens operation is working on subscription "${second.name}"`,
        );
    });
  });

  test('a script runs in psql, or says on its first line that it does not', async () => {
    const replica = await servers.replica({ schema, rows });
    await replica.sub.sql('DELETE FROM t WHERE id = 1');
    const wanted = await Database.create(servers.publisher, `${schema}; ALTER TABLE t ADD w int`);
    for (const args of [['repair'], ['resync', 't'], ['rollout', '--wanted', wanted.uri], ['step'], ['drop']])
      expect((await replica.cli(...args)).stdout).toMatch(/^-- For review only/);
    await replica.disable();
    await replica.sub.sql(await replica.succeeds('resume'));
    expect(await replica.property('subenabled')).toBe('t');
  });
});

describe('a pause that would harm the publisher', () => {
  const configure = (database, setting) => database.sql(`ALTER SYSTEM ${setting}; SELECT pg_reload_conf()`);

  test('is refused for a synchronous standby, and shows once it has happened', async () => {
    const replica = await servers.replica({ schema, options: 'synchronous_commit = local' });
    await configure(replica.pub, `SET synchronous_standby_names = 'FIRST 1 (absent, "${replica.name.toUpperCase()}")'`);
    try {
      await until('it is synchronous', () =>
        replica.pub.sql("SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"),
      );
      for (const command of ['pause', 'step', 'catch-up'])
        expect(await replica.cli(command, '--yes')).toMatchObject({
          code: 2,
          stderr: expect.stringContaining('synchronous_standby_names'),
        });
      expect(await replica.succeeds('resync', 't')).toContain('every commit there waits');
      await replica.disable();
      expect((await replica.json('check')).findings[0].code).toBe('commits-wait');
      await replica.succeeds('resume', '--yes');
    } finally {
      await configure(replica.pub, 'RESET synchronous_standby_names');
    }
  });

  test('shows the time until idle_replication_slot_timeout', async () => {
    const pub = await Database.create(
      await servers.further(startCluster(18, { idle_replication_slot_timeout: '2h' })),
      `${schema}; CREATE PUBLICATION p FOR ALL TABLES`,
    );
    const replica = servers.adopt(new Replica(pub, await Database.create(servers.subscriber, schema)));
    await replica.subscribe();
    expect((await replica.cli('pause', '--yes')).stderr).toContain(
      'idle_replication_slot_timeout invalidates the slot after 2 h',
    );
    expect((await replica.cli('check')).stdout).toMatch(/Slot is lost in (120 min|2 h) \(slot-times-out\)/);
  });

  test('resume names the tables whose backlog it discards', async () => {
    const replica = await servers.replica({ schema });
    await replica.disable();
    // As pg_upgrade from before 17 leaves it.
    await replica.sub.sql('DELETE FROM pg_subscription_rel');
    expect((await cli('resume', '--subscriber', replica.sub.uri)).stdout).toContain(
      'Discards the changes that wait for the tables of p',
    );
    expect(await replica.succeeds('resume', '--yes')).toContain('Discards the changes that wait for public.t');
  });
});

describe('DDL for many tables', () => {
  const each = (sql) =>
    `SELECT format('${sql}', lpad(n::text, 3, '0')) FROM generate_series(1, 150) n \\gexec\nSELECT;`;
  const tables = each('CREATE TABLE t%s (id int PRIMARY KEY, v int)');
  const indexes = (database, condition) =>
    database.sql(`SELECT count(*) FROM pg_index WHERE indexrelid >= 16384 AND NOT indisprimary AND ${condition}`);

  test('is set up without a round trip for each', async () => {
    const replica = await servers.blank(`${tables}
      ${each('CREATE INDEX ON t%s (v)')}
      ${each('ALTER TABLE t%s ADD FOREIGN KEY (v) REFERENCES t001')}`);
    const relay = await startRelay(replica.sub.cluster.port);
    const subscriber = relay.route(replica.sub.uri);
    const asked = { ddl: 0 };
    relay.onRequest = (bytes) =>
      (asked.ddl += Number(/CREATE TABLE|REFERENCES|VALIDATE CONSTRAINT/.test(bytes.toString())));
    const { code, stderr } = await cli(
      ...['setup', '--publication', 'p', '--all-tables', '--yes', '--subscription', replica.name],
      ...['--publisher', replica.pub.uri, '--subscriber', subscriber],
    ).finally(() => relay.close());
    expect(code, stderr).toBe(0);
    const args = ['-s', '-t', 't*'];
    // Only dumps of one version can be the same to the letter.
    if (servers.publisher.version === servers.subscriber.version)
      expect(await replica.sub.dump(args)).toBe(await replica.pub.dump(args));
    else expect(await schemaDifferences(replica.sub, replica.pub, args)).toEqual([]);
    expect(asked.ddl).toBeGreaterThan(0);
    expect(asked.ddl).toBeLessThan(30);
  });

  test('stops at the statement that fails, and drops the index that it left invalid', async () => {
    const replica = await servers.replica({ schema: tables });
    await replica.pub.sql(each('CREATE UNIQUE INDEX ON t%s (v)'));
    await replica.sub.sql('INSERT INTO t070 VALUES (1, 1), (2, 1)');
    const { code, stderr } = await replica.cli('ddl', '--apply', '--yes');
    expect([code, stderr]).toEqual([2, expect.stringContaining('could not create unique index "t070_v_idx"')]);
    expect([await indexes(replica.sub, 'indisvalid'), await indexes(replica.sub, 'NOT indisvalid')]).toEqual([
      '69',
      '0',
    ]);
  });

  test('names the step that met a lock and its holder, and keeps the steps before it', async () => {
    const replica = await servers.replica({ schema: tables });
    await replica.pub.sql(each('ALTER TABLE t%s ADD CHECK (v > 0)'));
    const holder = await openSession(replica.sub, 'BEGIN; TABLE t070');
    const { stderr } = await replica.cli('ddl', '--apply', '--yes');
    await holder.end();
    expect(stderr).toMatch(
      new RegExp(`Process ${holder.processID} .* holds a lock .*\\(Step \\d+ of \\d+: ALTER TABLE public.t070 `),
    );
    expect(await replica.sub.sql("SELECT max(conname) FROM pg_constraint WHERE conname ~ '_v_check'")).toBe(
      't069_v_check',
    );
  });
});

describe('dead ends', () => {
  test('a wait names a prepared transaction', async () => {
    const replica = await servers.blank(`${schema}; ${rows}`);
    await replica.pub.sql("BEGIN; SELECT txid_current(); PREPARE TRANSACTION 'forgotten'");
    const { sent } = await interruptCli(
      replica,
      ['setup', '--publication', 'p', '--all-tables', '--yes'],
      /Waiting for prepared transaction 'forgotten' on the publisher/,
      'SIGINT',
    );
    await replica.pub.sql("ROLLBACK PREPARED 'forgotten'");
    expect(sent).toBe(true);
  });

  test('a lock that is not had in time is named by its holder', async () => {
    const replica = await servers.replica({ schema });
    await replica.pub.sql('ALTER TABLE t ADD w int');
    const holder = await openSession(replica.sub, 'BEGIN; TABLE t');
    expect((await replica.cli('ddl', '--apply', '--yes')).stderr).toMatch(
      new RegExp(`Process ${holder.processID} .* holds a lock on the subscriber`),
    );
    await holder.end();
  });

  test('a closed pipe stops nothing, and output that cannot be written is exit 2', async () => {
    const replica = await servers.replica({ schema, rows });
    await replica.sub.sql('DELETE FROM t');
    const start = (args, stdout) =>
      spawn(process.execPath, ['dist/cli.js', ...args, ...replica.flags], { stdio: ['ignore', stdout, 'pipe'] });
    const resync = start(['resync', 't', '--yes'], 'pipe');
    for (const pipe of [resync.stdout, resync.stderr]) pipe.destroy();
    expect([(await once(resync, 'exit'))[0], await count(replica.sub)]).toEqual([0, '10']);
    const status = start(['status'], openSync('dist/cli.js', 'r'));
    const [said] = await Promise.all([status.stderr.toArray(), once(status, 'exit')]);
    expect([status.exitCode, said.join('')]).toEqual([
      2,
      expect.stringMatching(/^replica-lens: The output could not be written.*\n$/),
    ]);
  });
});
