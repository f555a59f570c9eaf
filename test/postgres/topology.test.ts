import { describe, expect, test } from 'vitest';
import { describeSource } from '../../src/engine/diagnose/wording';
import { Fleet } from '../../src/engine/monitor/fleet';
import { Replica, startWriter, useServers } from '../support/replica';
import { Database, PASSWORD, until } from '../support/servers';
import { copyOf } from '../support/standby';
import { cli } from '../support/subscribe';

const servers = useServers();
const schema = 'CREATE TABLE t (id int PRIMARY KEY, v text)';
const published = `${schema}; CREATE PUBLICATION p FOR ALL TABLES`;
const dbs = (...databases) => databases.flatMap(({ uri }) => ['--db', uri]);
const json = async (...args) => {
  const { code, stdout } = await cli(...args, '--json');
  return { code, ...JSON.parse(stdout) };
};
const problems = ({ findings }) => findings.filter(({ severity }) => severity !== 'note').map(({ code }) => code);
const slots = (database) =>
  database.sql('SELECT count(*) FROM pg_replication_slots WHERE database = current_database()');
const on = (cluster, { name }) => new Database(cluster, name);

/** A role that may only look, or with `owner` one that may work on the subscription without being a superuser. */
async function plainRole(replica, name, ...others) {
  const create = `CREATE ROLE ${name} LOGIN PASSWORD '${PASSWORD}'; GRANT ALL ON t TO ${name}`;
  for (const database of [replica.pub, replica.sub, ...others]) await database.sql(create);
  return (publisher = replica.pub) => [
    ...['--publisher', publisher.cluster.uri(publisher.name, name)],
    ...['--subscriber', replica.sub.cluster.uri(replica.sub.name, name)],
  ];
}

function watch(databases) {
  const fleet = new Fleet(() => undefined);
  const proofs = new Map();
  const connect = () =>
    fleet.setMembers(
      Object.entries(databases).map(([name, database]) => ({
        name,
        endpoint: { ...database.endpoint(), name, proofs },
      })),
      () => true,
    );
  connect();
  return { fleet, connect, sees: (what, probe) => until(what, () => fleet.poll().then(probe)) };
}

describe('two pairs with the same names', () => {
  async function twins() {
    const eu = await servers.replica({ schema, rows: "INSERT INTO t VALUES (1, 'eu')" });
    const pub = await Database.create(
      await servers.further(),
      `${published}; INSERT INTO t VALUES (1, 'us'), (2, 'us')`,
    );
    const us = servers.adopt(new Replica(pub, await Database.create(servers.subscriber, schema), eu.name));
    await us.subscribe();
    return { eu, us, crossed: new Replica(us.pub, eu.sub, eu.name) };
  }

  test.for(['running', 'disabled'])(
    'nothing is changed across them while ours is %s, and nothing is called healthy',
    async (state) => {
      const { eu, us, crossed } = await twins();
      await us.pub.sql("CREATE SEQUENCE q; SELECT nextval('q'); ALTER TABLE t ADD w int");
      if (state === 'disabled') await eu.disable();
      const before = [await eu.sub.dump([]), await eu.property('subenabled')];
      for (const args of [
        ['repair'],
        ['resync', 't'],
        ['ddl', '--apply'],
        ['catch-up'],
        ['drop'],
        ['cutover', '--quiet', '1'],
      ]) {
        const { code, stderr } = await crossed.cli(...args, '--yes');
        expect([args, code, stderr]).toEqual([args, 2, expect.stringContaining('is not fed by')]);
      }
      expect([await eu.sub.dump([]), await eu.property('subenabled'), await slots(us.pub)]).toEqual([...before, '1']);
      const checked = await crossed.json('check');
      expect([checked.code, problems(checked)]).toEqual([1, expect.arrayContaining(['wrong-publisher'])]);
    },
  );

  test('with both disabled, the proof finds the wrong one out, and lets the right one through', async () => {
    const { eu, us, crossed } = await twins();
    await Promise.all([eu.disable(), us.disable()]);
    await us.pub.sql('SELECT txid_current(); SELECT pg_switch_wal();'.repeat(8) + 'ALTER TABLE t ADD w int');
    expect(await crossed.cli('ddl', '--apply', '--yes')).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('is not fed by'),
    });
    await eu.pub.sql('ALTER TABLE t ADD x int');
    expect(await eu.cli('ddl', '--apply', '--yes')).toMatchObject({
      code: 0,
      stderr: expect.not.stringContaining('unproven'),
    });
    expect(await eu.sub.sql('SELECT to_json(t) FROM t')).toBe('{"id":1,"v":"eu","x":null}');
  });

  test('a plain role is stopped too, and is told where no proof can be had', async () => {
    const { eu, us } = await twins();
    const flags = await plainRole(eu, 'plain', us.pub);
    await eu.sub.sql("ALTER TABLE t OWNER TO plain; INSERT INTO t VALUES (9, 'stray')");
    await us.pub.sql('SELECT txid_current(); SELECT pg_switch_wal();'.repeat(8));
    expect(await cli('repair', '--yes', ...flags(us.pub))).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('is not fed by'),
    });
    expect(await cli('repair', '--yes', ...flags())).toMatchObject({
      code: 0,
      stderr: expect.not.stringContaining('unproven'),
    });
    expect(await eu.differing('t')).toEqual([]);
    await eu.disable();
    await eu.pub.sql('ALTER TABLE t ADD x int');
    expect((await cli('ddl', '--apply', ...flags())).stdout).toContain('Hazard (unproven-pair)');
    expect(await cli('ddl', '--apply', '--yes', ...flags())).toMatchObject({
      code: 0,
      stderr: expect.stringContaining('Hazard (unproven-pair)'),
    });
  });

  test('in any order, each subscription finds its own publisher', async () => {
    const { eu, us } = await twins();
    const stops = [eu, us].map(({ pub }) => startWriter(pub, 'INSERT INTO t VALUES ($n + 10)'));
    const { code, subscriptions } = await json('status', ...dbs(us.sub, eu.pub, eu.sub, us.pub));
    await Promise.all(stops.map((stop) => stop()));
    const where = ({ cluster, name }) => `127.0.0.1:${cluster.port}/${name}`;
    expect([code, subscriptions.map(({ subscriber, publisher }) => [subscriber, publisher])]).toEqual([
      0,
      [us, eu].map(({ sub, pub }) => [where(sub), where(pub)]),
    ]);
  });

  test('a stopped publisher stays the publisher, also for a later look', async () => {
    const { eu, us } = await twins();
    const { fleet, connect, sees } = watch({ twin: eu.pub, real: us.pub, replica: us.sub });
    const link = () => fleet.subscriptions('replica')[0];
    await sees('it is proven', async () => (await us.mark(), link()?.standing === 'proven'));
    await us.pub.cluster.stop();
    for (const start of [() => undefined, connect]) {
      start();
      await sees('the stop shows', () => fleet.server('real').error && link());
      expect([link().publisher.name, link().standing, link().view.publisher]).toEqual([
        'real',
        'remembered',
        undefined,
      ]);
      expect(describeSource(link())).toBe('from real (unreachable, remembered)');
    }
    fleet.rest();
  });
});

describe('dropping', () => {
  test.for(['has the slot', 'only comes back for it'])(
    'on a clone leaves the slot of an original that %s',
    async (state) => {
      const replica = await servers.replica({ schema });
      if (state !== 'has the slot') await replica.disable();
      const clone = new Replica(
        replica.pub,
        on(await servers.further(copyOf(servers.subscriber, 'clone')), replica.sub),
        replica.name,
      );
      if (state !== 'has the slot') {
        await clone.enable();
        await until('the clone has the slot', () => replica.pub.sql('SELECT 1 FROM pg_replication_slots WHERE active'));
        await replica.enable();
      }
      expect(await clone.cli('drop', '--yes')).toMatchObject({
        code: 2,
        stderr: expect.stringMatching(/clone.*--keep-slot/),
      });
      expect(await clone.property('subenabled')).toBe('t');
      await clone.succeeds('drop', '--yes', '--keep-slot');
      await replica.pub.sql('INSERT INTO t VALUES (1)');
      expect([await clone.property('1'), await replica.differing('t')]).toEqual(['', []]);
    },
  );

  test("tells our own failed login, the subscription's, and a publisher that is gone apart", async () => {
    const pub = await Database.create(await servers.further(), published);
    const replica = servers.adopt(new Replica(pub, await Database.create(servers.subscriber, schema)));
    await replica.subscribe();
    const wrong = pub.uri.replace(PASSWORD, 'wrong');
    expect((await replica.cli('drop', '--yes', '--publisher', wrong)).stderr).toMatch(
      /rejected the password(?!.*gone)/,
    );
    await replica.sub.sql(`ALTER SUBSCRIPTION ${replica.name} CONNECTION '${wrong}'`);
    expect((await replica.cli('drop', '--yes')).stderr).toMatch(
      /publisher is there, but the subscription's own login.*password authentication failed/,
    );
    expect([await replica.property('subenabled'), await slots(pub)]).toEqual(['t', '1']);
    await pub.cluster.stop();
    expect((await replica.cli('drop', '--yes')).stderr).toMatch(/refused the connection.*--publisher-gone/);
  });
});

describe('many servers', () => {
  async function cascade() {
    const first = await servers.replica({ schema });
    await first.sub.sql('CREATE PUBLICATION p FOR ALL TABLES');
    const second = servers.adopt(new Replica(first.sub, await Database.create(servers.publisher, schema)));
    await second.subscribe();
    return [first, second];
  }

  test('trouble upstream shows downstream', async () => {
    const [first, second] = await cascade();
    const args = ['check', ...dbs(second.sub, first.pub, first.sub), '--subscription', second.name];
    expect((await cli(...args)).code).toBe(0);
    const { databases } = await json('status', ...dbs(second.sub, first.pub, first.sub));
    expect(databases.map(({ roles }) => roles.join())).toEqual(['subscriber', 'publisher', 'publisher,subscriber']);
    await first.sub.sql('INSERT INTO t VALUES (1)');
    await first.failing(() => first.pub.sql('INSERT INTO t VALUES (1)'));
    expect(await cli(...args)).toMatchObject({
      code: 1,
      stdout: expect.stringContaining(`Upstream, ${first.name}: Apply is failing (upstream-trouble)`),
    });
    const { fleet, sees } = watch({ a: first.pub, b: first.sub, c: second.sub });
    await sees('the tree shows it', () =>
      fleet.problems().includes(`${second.name}: Upstream, ${first.name}: Apply is failing`),
    );
    fleet.rest();
  });

  test('fan-out: every --subscriber counts, or is an error', async () => {
    const one = await servers.replica({ schema, rows: 'INSERT INTO t VALUES (1)' });
    const two = servers.adopt(new Replica(one.pub, await Database.create(servers.subscriber, schema)));
    await two.subscribe();
    const flags = ['--publisher', one.pub.uri, '--subscriber', one.sub.uri, '--subscriber', two.sub.uri];
    const codes = async () =>
      Promise.all(['status', 'check', 'diff', 'verify'].map(async (command) => (await cli(command, ...flags)).code));
    expect(await codes()).toEqual([0, 0, 0, 0]);
    await one.sub.sql('ALTER TABLE t DROP v');
    await one.failing(() => one.pub.sql('INSERT INTO t VALUES (2)'));
    expect(await codes()).toEqual([1, 1, 1, 1]);
    expect(await cli('resync', 't', '--yes', ...flags)).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('one subscriber at a time'),
    });
  });

  test('fan-in, from two databases of one cluster', async () => {
    const one = await servers.replica({
      schema,
      publication: "FOR ALL TABLES WITH (publish = 'insert, update, delete')",
    });
    const two = new Replica(
      await Database.create(servers.publisher, `${published} WITH (publish = 'insert, update, delete')`),
      one.sub,
    );
    await two.subscribe();
    const { code, subscriptions } = await json('status', ...dbs(two.pub, one.sub, one.pub));
    expect([
      code,
      Object.fromEntries(subscriptions.map(({ name, publisher }) => [name, publisher.split('/')[1]])),
    ]).toEqual([0, { [one.name]: one.pub.name, [two.name]: two.pub.name }]);
    expect(problems(await json('check', ...dbs(two.pub, one.sub, one.pub)))).toEqual([]);
  });

  test('a ring is an error only where changes go round for ever', async ({ skip }) => {
    skip(Math.min(servers.publisher.version, servers.subscriber.version) < 16);
    const there = await servers.replica({
      schema: `${schema}; CREATE TABLE u (id int PRIMARY KEY)`,
      publication: 'FOR TABLE t',
    });
    await there.sub.sql('CREATE PUBLICATION p FOR TABLE u');
    const back = servers.adopt(new Replica(there.sub, there.pub));
    await back.subscribe();
    const found = async () =>
      (await json('check', ...dbs(there.pub, there.sub))).findings.filter(({ code }) => code === 'changes-go-round');
    expect(await found()).toEqual([]);
    await there.sub.sql('ALTER PUBLICATION p ADD TABLE t');
    await back.sub.sql(`ALTER SUBSCRIPTION ${back.name} REFRESH PUBLICATION WITH (copy_data = false)`);
    expect(await found()).toMatchObject(
      Array(2).fill({ severity: 'error', message: expect.stringContaining('origin = none') }),
    );
    for (const each of [there, back]) await each.sub.sql(`ALTER SUBSCRIPTION ${each.name} SET (origin = none)`);
    expect(await found()).toEqual([]);
  });

  test('standbys of either side are taken for what they are', async () => {
    const replica = await servers.replica({ schema });
    const [pub, sub] = [
      on(await servers.further(copyOf(servers.publisher, 'standby')), replica.pub),
      on(await servers.further(copyOf(servers.subscriber, 'standby')), replica.sub),
    ];
    const { code, subscriptions } = await json('status', ...dbs(pub, sub, replica.sub, replica.pub));
    expect([code, subscriptions.map(({ state }) => state), subscriptions[1].publisher]).toEqual([
      0,
      ['standby', 'streaming'],
      `127.0.0.1:${servers.publisher.port}/${pub.name}`,
    ]);
    expect(problems(await json('check', ...dbs(pub, sub, replica.sub, replica.pub)))).toEqual([]);
    expect(problems(await json('check', ...dbs(sub, replica.pub)))).toEqual(['subscriber-standby']);
  });

  test('a slot is an orphan only when nothing that could own it is out of sight', async () => {
    const replica = await servers.replica({ schema });
    const other = new Replica(replica.pub, await Database.create(await servers.further(), schema));
    await other.subscribe();
    await other.disable();
    const about = async (...flags) =>
      (await json('check', ...flags)).findings.filter(({ object }) => object === `slot ${other.name}`);
    expect(await about(...dbs(replica.pub, replica.sub, other.sub))).toEqual([]);
    await other.sub.cluster.stop();
    for (const [flags, owner] of [
      [dbs(replica.pub, replica.sub, other.sub), `${other.sub.name}, which could not be looked at`],
      [['--publisher', replica.pub.uri], 'none is in view'],
    ]) {
      const [{ code, fix, message }] = await about(...flags);
      expect([code, fix, message]).toEqual(['slot-inactive', undefined, expect.stringContaining(owner)]);
    }
    expect(problems(await json('check', ...dbs(replica.pub, replica.sub, other.sub)))).toContain('unreachable');
    expect(await about(...dbs(replica.pub, replica.sub))).toMatchObject([
      { code: 'slot-orphan', fix: expect.anything() },
    ]);
    await replica.pub.sql(`SELECT pg_drop_replication_slot('${other.name}')`);
  });
});
