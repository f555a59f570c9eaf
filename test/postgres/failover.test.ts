import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, expect, test } from 'vitest';
import { failAt } from '../support/failAt';
import { exhaustive, Replica, startWriter } from '../support/replica';
import { clientTool, Database, PASSWORD, startCluster, until } from '../support/servers';
import { configure, cutOff, prepareForSync, standbyOf, syncSlots } from '../support/standby';
import { cli } from '../support/subscribe';

const clusters = [];
const servers = { further: async (starting) => clusters[clusters.push(await starting) - 1] };
afterEach(() => Promise.all(clusters.splice(0).map((cluster) => cluster.remove())));

const schema =
  'CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE log (n int); CREATE INDEX ON log (n); ALTER TABLE log REPLICA IDENTITY FULL';
// A new primary hands out again the keys of the commits that were lost.
const WRITE = (who) =>
  `INSERT INTO t SELECT coalesce(max(id), 0) + 1, '${who}' FROM t; UPDATE t SET v = v || '+' WHERE id = $n / 2; INSERT INTO log VALUES (1)`;

async function pair(version, options = '') {
  const [publisher, subscriber] = await Promise.all(
    [0, 1].map(() => servers.further(startCluster(version, { shared_buffers: '16MB' }))),
  );
  return Replica.create(publisher, subscriber, { schema, rows: "INSERT INTO t VALUES (1, 'first')", options });
}

const total = async (database) => Number(await database.query('SELECT count(*) FROM t'));
async function rowsArrive(database) {
  const before = await total(database);
  await until('rows arrive', async () => (await total(database)) > before + 5);
}

const codes = async (replica, ...args) =>
  (await replica.json('check', ...args)).findings.map(({ code }) => code).filter((code) => code !== 'pair-unproven');
const saveIn = ({ sub }) => ['--save-in', join(sub.cluster.directory, 'saved')];
const repoint = (replica, standby, ...args) =>
  replica.json('repoint', '--source', standby.uri, ...saveIn(replica), ...args);

async function missing(replica, standby) {
  const { code, survivors } = await replica.json('failover', '--standby', standby.uri);
  expect(code).toBe(survivors.every(({ survives }) => survives) ? 0 : 1);
  return survivors.flatMap((each) => each.missing);
}

/** Runs each fix where it belongs, as a user would. */
async function follow(pieces, databases) {
  for (const { on, statements } of pieces.flatMap(({ fix }) => fix ?? []))
    for (const sql of statements)
      await until(sql, () =>
        databases[on].query(sql).then(
          () => true,
          (error) => (error.code === '55006' || /is active/.test(error.message) ? false : Promise.reject(error)),
        ),
      );
}

test.for([17, 18])(
  'on %i, each missing piece is named, its fix works, and then a promotion under writes loses nothing',
  async (version) => {
    const replica = await pair(version);
    const { pub, sub } = replica;
    const standby = await standbyOf(pub, servers);
    await configure(standby, { primary_conninfo: pub.cluster.uri('') });
    const stop = startWriter(pub, WRITE('old'), 10);
    const pieces = await until('it streams again', async () =>
      [await missing(replica, standby)].find((all) => all[0].code !== 'not-streaming'),
    );
    expect(pieces.map(({ code }) => code)).toEqual([
      ...[
        'primary-slot-name',
        'primary-conninfo-dbname',
        'hot-standby-feedback',
        'sync-replication-slots',
        'synchronized-standby-slots',
      ],
      ...['failover-option', 'not-synced'],
    ]);
    await pub.query("SELECT pg_create_physical_replication_slot('standby')");
    await configure(standby, { primary_conninfo: pub.cluster.uri('postgres') });
    await follow(pieces.toReversed(), { primary: pub, standby, subscriber: sub });
    await until(
      'all survives',
      async () => (await pub.query('SELECT pg_log_standby_snapshot()')) && !(await missing(replica, standby)).length,
      120_000,
    );
    expect((await repoint(replica, standby)).error.message).toContain('still a standby');

    await rowsArrive(sub);
    await pub.cluster.stop('immediate');
    await stop();
    await standby.cluster.promote();
    const moved = new Replica(standby, sub, replica.name);
    const stopAgain = startWriter(standby, WRITE('new'), 10);
    await rowsArrive(standby);
    expect(await repoint(replica, standby, '--yes')).toMatchObject({ code: 0, proof: { state: 'proven' }, mended: [] });
    await stopAgain();
    expect([await moved.differing('t', 'log'), await codes(moved)]).toEqual([[], []]);
    expect(await repoint(moved, standby, '--yes')).toMatchObject({ code: 0, proof: { state: 'proven' } });

    await moved.disable();
    expect((await cli('check', '--publisher', standby.uri)).stdout).toContain('(slot-inactive)');

    // The old primary comes back as a standby.
    writeFileSync(join(pub.cluster.data, 'standby.signal'), '');
    await pub.cluster.start();
    const { findings } = JSON.parse((await cli('check', '--json', '--publisher', pub.uri)).stdout);
    expect(findings).toContainEqual(
      expect.objectContaining({ code: 'slot-left-behind', object: `slot ${replica.name}` }),
    );
  },
);

/** A promotion that loses commits which the subscriber has. From 17 the slot is there, as it was some time before. */
async function promotedEarly(version) {
  const replica = await pair(version, version >= 17 ? 'failover' : '');
  const { pub, sub } = replica;
  const standby = await standbyOf(pub, servers);
  const stop = startWriter(pub, WRITE('old'), 10);
  if (version >= 17) await prepareForSync(pub, standby).then(() => syncSlots(pub, standby));
  const pieces = (await missing(replica, standby)).map(({ code }) => code);
  expect(pieces).toContain(version >= 17 ? 'synchronized-standby-slots' : 'version');
  await cutOff(standby);
  await stop();
  await pub.query("INSERT INTO t SELECT (SELECT max(id) FROM t) + n, 'lost' FROM generate_series(1, 3000) n");
  await replica.caughtUp();
  await pub.cluster.stop('immediate');
  await standby.cluster.promote();
  return { replica, standby, moved: new Replica(standby, sub, replica.name) };
}

test('a role with the privileges that the manual lists can repoint and repair', async () => {
  const { replica, standby, moved } = await promotedEarly(17);
  const { sub, name } = replica;
  const role = `CREATE ROLE keeper LOGIN PASSWORD '${PASSWORD}'`;
  await standby.sql(`${role} REPLICATION; GRANT SELECT ON t, log TO keeper`);
  await sub.sql(`${role} IN ROLE pg_create_subscription; ALTER TABLE t OWNER TO keeper; ALTER TABLE log OWNER TO keeper;
    GRANT CREATE ON DATABASE ${sub.name} TO keeper; ALTER SUBSCRIPTION ${name} OWNER TO keeper;
    GRANT EXECUTE ON FUNCTION pg_replication_origin_progress(text, boolean), pg_replication_origin_advance(text, pg_lsn) TO keeper`);
  const as = ({ cluster, name }) => cluster.uri(name, 'keeper');
  await replica.succeeds('repoint', '--source', as(standby), '--subscriber', as(sub), ...saveIn(replica), '--yes');
  await standby.query(WRITE('new').replace('$n', '2'));
  expect([await moved.differing('t', 'log'), await codes(moved)]).toEqual([[], []]);
});

test.for([16, 17, 18])(
  'on %i, a subscriber that is ahead is repaired under writes, and its lost rows are saved',
  async (version) => {
    const { replica, standby, moved } = await promotedEarly(version);
    expect(await codes(moved)).toContain('subscriber-ahead');
    // Its position no longer lies beyond the new WAL.
    await standby.query('SELECT pg_switch_wal()');
    const stop = startWriter(standby, WRITE('new'), 10);
    const before = await replica.sub.checksum('t');
    expect([await repoint(replica, standby), await replica.sub.checksum('t')]).toMatchObject([
      { ran: false, proof: { state: 'ahead' } },
      before,
    ]);
    const { code, saved } = await repoint(replica, standby, '--yes').finally(stop);
    expect([code, await moved.differing('t', 'log'), await codes(moved)]).toEqual([0, [], []]);
    expect(
      readFileSync(
        saved.find((path) => path.includes('public.t.')),
        'utf8',
      ).match(/,lost$/gm),
    ).toHaveLength(3000);
    if (version >= 17) expect(await standby.query('SELECT failover FROM pg_replication_slots')).toBe('t');
  },
);

test('moved by hand, a subscriber that was ahead skips commits, which is said until its rows are verified', async () => {
  const { replica, standby, moved } = await promotedEarly(17);
  await replica.sub.query(`ALTER SUBSCRIPTION ${replica.name} CONNECTION '${standby.uri}'`);
  await standby.query("INSERT INTO t VALUES (-1, 'skipped')");
  expect(await codes(moved)).toContain('subscriber-ahead');
  await standby.query('SELECT pg_switch_wal()');
  await standby.query("INSERT INTO t VALUES (-2, 'arrives')");
  await moved.caughtUp();
  expect(await replica.sub.query('SELECT v FROM t WHERE id < 0')).toBe('arrives');
  expect([await codes(moved), (await moved.cli('verify')).code, await codes(moved)]).toEqual([
    ['subscriber-ahead'],
    1,
    ['subscriber-ahead'],
  ]);
  // Another machine has not seen it.
  rmSync(process.env.XDG_STATE_HOME, { recursive: true });
  expect(await codes(moved)).toEqual(['promotion-unverified']);
  await moved.succeeds('repair', '--yes');
  expect([await moved.differing('t', 'log'), await codes(moved)]).toEqual([[], []]);
});

test('on 16, a slot that was made on the standby is used if it is not beyond the subscriber, and another cluster is refused', async () => {
  const replica = await pair(16);
  const { pub, sub, name } = replica;
  const standby = await standbyOf(pub, servers);
  await configure(standby, { hot_standby_feedback: 'on' });
  const stop = startWriter(pub, `${WRITE('old')}; SELECT pg_log_standby_snapshot()`, 10);
  for (const slot of [name, 'spare'])
    await standby.query(`SELECT pg_create_logical_replication_slot('${slot}', 'pgoutput')`);
  await rowsArrive(sub);
  await rowsArrive(sub);
  await replica.disable();
  await rowsArrive(standby);
  await stop();
  await standby.cluster.promote();

  const other = await Database.create(standby.cluster, `${schema}; CREATE PUBLICATION p FOR ALL TABLES`);
  expect((await repoint(replica, other)).error.message).toMatch(/database/);
  const stranger = new Database(await servers.further(startCluster(16)), pub.name);
  await new Database(stranger.cluster, 'postgres').query(`CREATE DATABASE ${pub.name}`);
  await stranger.sql(`${schema}; CREATE PUBLICATION p FOR ALL TABLES`);
  const refused = await cli('repoint', '--subscriber', sub.uri, '--source', stranger.uri, '--yes');
  expect([refused.code, refused.stderr]).toEqual([2, expect.stringContaining('never promoted')]);
  const promoted = await standbyOf(stranger, servers);
  await promoted.cluster.promote();
  expect((await cli('repoint', '--subscriber', sub.uri, '--source', promoted.uri, '--yes')).stderr).toMatch(
    /none of the subscriber's rows.*--trust-source/,
  );
  expect((await repoint(replica, promoted)).error.message).toContain('another system identifier');
  expect(await repoint(replica, standby)).toMatchObject({
    proof: { state: 'proven' },
    plan: { notes: [expect.anything(), expect.stringContaining(`old primary: ${name}`)] },
  });

  await standby.query("SELECT pg_replication_slot_advance('spare', pg_last_wal_replay_lsn())");
  await sub.query(`ALTER SUBSCRIPTION ${name} SET (slot_name = spare)`);
  expect((await repoint(replica, standby)).proof).toMatchObject({
    state: 'unproven',
    reason: expect.stringContaining('not synchronized'),
  });
  await sub.query(`ALTER SUBSCRIPTION ${name} SET (slot_name = ${name})`);
  expect(await repoint(replica, standby, '--yes')).toMatchObject({ code: 0, mended: [] });
  expect(await new Replica(standby, sub, name).differing('t', 'log')).toEqual([]);
});

test.for(exhaustive ? ['an error', 'a lost connection'] : ['a lost connection'])(
  'a repoint that meets %s at any step is said to be unfinished, and finishes',
  async (how) => {
    const { replica, standby, moved } = await promotedEarly(16);
    const args = ['repoint', '--source', standby.uri, ...saveIn(replica), '--yes', ...moved.flags];
    const cut = [standby, replica.sub].map(({ cluster, uri }) => [clientTool(cluster, 'psql'), uri]);
    for (let step = 1; ; step++) {
      await standby.query(WRITE('new').replace('$n', step));
      const { code, printed } = await failAt(args, step, how, cut);
      if (code === undefined) break;
      expect([code, await codes(moved)], printed).toEqual([
        2,
        expect.arrayContaining([step > 3 ? 'repoint-unfinished' : 'subscriber-ahead']),
      ]);
      if (step === 5)
        expect((await cli('resume', '--yes', '--subscriber', replica.sub.uri)).stderr).toContain('unfinished repoint');
    }
    expect([await moved.differing('t', 'log'), await codes(moved)]).toEqual([[], []]);
  },
);

test.for([16, 17, 18])(
  "on %i, the subscriber's standby loses rows exactly if failover says that it would not survive",
  async (version) => {
    const replica = await pair(version);
    const { pub, sub, name } = replica;
    const [safe, unsafe] = [await standbyOf(sub, servers), await standbyOf(sub, servers)];
    await configure(safe, { primary_conninfo: `${sub.cluster.uri('postgres')}?application_name=safe` });
    await until(
      'it has its name',
      async () =>
        (await sub.query(
          "SELECT count(*) FROM pg_stat_replication WHERE application_name = 'safe' AND state = 'streaming'",
        )) === '1',
    );
    const pieces = await missing(replica, safe);
    expect(pieces.map(({ code }) => code)).toEqual(['synchronous-standby-names', 'synchronous-commit']);
    await follow(pieces, { primary: sub, subscriber: sub });
    expect([await missing(replica, safe), (await missing(replica, unsafe)).length]).toEqual([[], 1]);

    const stop = startWriter(pub, WRITE('w'), 10);
    await cutOff(unsafe);
    const lsn = await replica.mark();
    await until(
      'more is confirmed',
      async () => (await pub.query(`SELECT confirmed_flush_lsn > '${lsn}' FROM pg_replication_slots`)) === 't',
    );
    await sub.cluster.stop('immediate');
    await safe.cluster.promote();
    await rowsArrive(safe).finally(stop);
    const promoted = new Replica(pub, safe, name);
    expect([await promoted.differing('t', 'log'), await codes(promoted)]).toEqual([[], []]);

    await safe.cluster.stop('immediate');
    await unsafe.cluster.promote();
    const lossy = new Replica(pub, unsafe, name);
    expect(await lossy.differing('t')).toEqual(['t']);
    await lossy.succeeds('repair', '--yes');
    expect(await lossy.differing('t', 'log')).toEqual([]);
  },
);

test('a sender that waits for a standby is an error, and a copy in progress would not survive', async () => {
  const replica = await pair(17, 'failover');
  const { pub, sub } = replica;
  const standby = await standbyOf(pub, servers);
  await prepareForSync(pub, standby);
  await configure(pub, { synchronized_standby_slots: 'standby' });
  for (const side of [pub, sub])
    await side.query('CREATE TABLE more (id int PRIMARY KEY); INSERT INTO more VALUES (1)');
  await sub.query(`ALTER SUBSCRIPTION ${replica.name} REFRESH PUBLICATION`);
  expect((await missing(replica, standby)).map(({ code }) => code)).toContain('copy-in-progress');
  const receiver = Number(await standby.query('SELECT pid FROM pg_stat_wal_receiver'));
  process.kill(receiver, 'SIGSTOP');
  await pub.query("INSERT INTO t VALUES (3, 'unsent')");
  const behind = await missing(replica, standby).finally(() => process.kill(receiver, 'SIGCONT'));
  expect(behind[0].code).toBe('standby-behind');
  expect(
    (await cli('failover', '--publisher', pub.uri, '--standby', standby.uri, '--subscription', replica.name)).code,
  ).toBe(2);
  await standby.cluster.stop();
  await pub.query("INSERT INTO t VALUES (2, 'waits')");
  expect((await replica.json('check')).findings).toContainEqual(
    expect.objectContaining({
      code: 'sender-waits-for-standby',
      severity: 'error',
      message: expect.stringContaining('synchronized_standby_slots'),
    }),
  );
  await configure(pub, { synchronized_standby_slots: '' });
  expect(await replica.differing('t')).toEqual([]);
});
