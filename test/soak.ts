// Usage: npm run soak -- [ROUNDS] [SEED] [FIRST_ROUND]
// A round's choices follow from the seed and its number. Where the disturbance lands also depends on the machine.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { schemaDifferences } from './support/dump';
import { clientTool, Database, run, startPair, until } from './support/servers';
import { Replica } from './support/subscribe';

const [rounds = 200, seed = 1, first = 1] = process.argv.slice(2).map(Number);
const TABLES = ['pgbench_accounts', 'pgbench_tellers', 'pgbench_branches', 'pgbench_history'];
const MOST_ATTEMPTS = 6;
// pgbench's own transaction, on fewer accounts. The history has no key, so a row that arrives twice shows.
const SCRIPT = `\\set aid random(1, 3000)
\\set tid random(1, 10)
\\set delta random(-5000, 5000)
BEGIN;
UPDATE pgbench_accounts SET abalance = abalance + :delta WHERE aid = :aid;
UPDATE pgbench_tellers SET tbalance = tbalance + :delta WHERE tid = :tid;
UPDATE pgbench_branches SET bbalance = bbalance + :delta WHERE bid = 1;
INSERT INTO pgbench_history (tid, bid, aid, delta, mtime) VALUES (:tid, 1, :aid, :delta, now());
END;`;

function randomFor(round) {
  let draws = 0;
  const below = (limit) => createHash('sha256').update(`${seed} ${round} ${draws++}`).digest().readUInt32BE() % limit;
  return { below, pick: (items) => items[below(items.length)] };
}

const DAMAGE = {
  pgbench_accounts:
    "DELETE FROM pgbench_accounts WHERE aid % 97 = 0; UPDATE pgbench_accounts SET filler = 'x' WHERE aid % 89 = 0",
  pgbench_history: 'INSERT INTO pgbench_history SELECT * FROM pgbench_history LIMIT 3',
};

/** Each gives the command to disturb, and whether that command must then be run to its end. */
const ACTIONS = {
  async step(replica, { below }) {
    await replica.succeeds('pause', '--yes');
    await sleep(below(500));
    return { command: ['step', '--count', String(1 + below(60))] };
  },
  async resync(replica, { pick }) {
    const table = pick(Object.keys(DAMAGE));
    await replica.sub.sql(DAMAGE[table]);
    return { command: ['resync', table, '--method', pick(['swap', 'swap', 'fenced'])], again: true };
  },
  async repair(replica, { pick }) {
    await replica.sub.sql(DAMAGE[pick(Object.keys(DAMAGE))]);
    return { command: ['repair'], again: true };
  },
  async schema(replica, { pick, below }, round) {
    if (below(2)) await replica.succeeds('pause', '--yes');
    const columns = await replica.pub.sql(
      "SELECT attname FROM pg_attribute WHERE attrelid = 'pgbench_tellers'::regclass AND attname ~ '^c[0-9]'",
    );
    const add = `ADD c${round} int ${pick(['', 'DEFAULT 7', 'NOT NULL DEFAULT random() * 1000'])}`;
    const old = columns && pick(columns.split('\n'));
    for (const change of [add, old && pick([`DROP ${old}`, `DROP ${old}`, `ALTER ${old} TYPE bigint`])].filter(
      Boolean,
    )) {
      await replica.pub.sql(`ALTER TABLE pgbench_tellers ${change}`);
      await sleep(below(100));
    }
    return { command: ['catch-up', '--drop'], again: true };
  },
  async table(replica, _random, round) {
    await replica.pub.sql(
      `CREATE TABLE extra${round} (id serial PRIMARY KEY, n int UNIQUE); INSERT INTO extra${round} (n) SELECT generate_series(1, 500)`,
    );
    return { command: ['setup'], again: true, table: `extra${round}` };
  },
};

const restart = (cluster, mode) => cluster.stop(mode).then(() => cluster.start());
const DISTURBANCES = {
  nothing: () => undefined,
  cancel: (child) => child.kill('SIGINT'),
  kill: (child) => child.kill('SIGKILL'),
  'publisher restart': (_child, replica, mode) => restart(replica.pub.cluster, mode),
  'subscriber restart': (_child, replica, mode) => restart(replica.sub.cluster, mode),
};

function startPgbench({ pub }) {
  const script = pub.cluster.writeFile('soak.sql', SCRIPT);
  const child = spawn(
    clientTool(pub.cluster, 'pgbench'),
    ['-n', '-c', '2', '-R', '100', '-T', '600', '-f', script, pub.uri],
    { stdio: 'ignore' },
  );
  const exited = once(child, 'exit');
  return async () => {
    child.kill();
    await exited;
    await until(
      'pgbench has gone',
      async () => (await pub.sql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'")) === '0',
    );
  };
}

/** But for a new table's copy that is lost, only the disturbed command and `resume` are used, so that no repair can hide a lost row. */
async function recover(replica, command, transcript) {
  for (let attempt = 1; ; attempt++) {
    const { code, stdout, stderr } = await replica.cli(...command, '--yes');
    transcript.push(`$ ${command.join(' ')}: exit ${code}\n${stdout}${stderr.split('\n').slice(-3).join('\n')}`);
    if (code === 0) return attempt - 1;
    assert.ok(attempt < MOST_ATTEMPTS, 'the command does not get through');
    // PostgreSQL itself cannot go on from there, and its only way out is named.
    const { cause } = command[0] === 'setup' ? JSON.parse((await replica.cli('why', '--json')).stdout || '{}') : {};
    if (cause?.kind === 'copy lost its slot') await replica.succeeds('resync', cause.table, '--yes');
    await sleep(300);
  }
}

async function judge(replica, tables) {
  const { pub, sub } = replica;
  assert.deepEqual(await replica.differing(...tables), [], 'checksums differ');
  assert.deepEqual(await schemaDifferences(sub, pub), [], 'schemas differ');
  assert.equal(await replica.property("subenabled, obj_description(oid, 'pg_subscription')"), 't|', 'a record is left');
  const left = async () => [
    await pub.sql('SELECT count(*) - 1 FROM pg_replication_slots'),
    await sub.sql("SELECT count(*) FROM pg_subscription_rel WHERE srsubstate <> 'r'"),
    ...(await Promise.all(
      [pub, sub].map((side) =>
        side.sql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'replica-lens'"),
      ),
    )),
  ];
  await until('no slot, copy or session is left', async () => (await left()).every((total) => total === '0'), 20_000);
}

async function play(replica, round, transcript) {
  const random = randomFor(round);
  const action = random.pick(['step', 'step', 'resync', 'resync', 'repair', 'schema', 'schema', 'table']);
  const disturbance = random.pick(Object.keys(DISTURBANCES));
  transcript.push(`round ${round}: ${action}, ${disturbance}`);
  let stop = startPgbench(replica);
  try {
    const { command, again, table } = await ACTIONS[action](replica, random, round);
    const child = spawn(process.execPath, ['dist/cli.js', ...command, '--yes', ...replica.flags], {
      stdio: ['ignore', 'ignore', 'pipe'],
    });
    const closed = once(child, 'close');
    child.stderr.on('data', (chunk) => transcript.push(String(chunk).trimEnd()));
    // From its first word of progress, so that most disturbances land in the middle of the work.
    await Promise.race([once(child.stderr, 'data'), closed]);
    await sleep(random.below(random.pick([30, 150, 600])));
    const landed = child.exitCode === null;
    await DISTURBANCES[disturbance](child, replica, random.pick(['fast', 'immediate']));
    const [code] = await Promise.race([
      closed,
      sleep(120_000, undefined, { ref: false }).then(() => assert.fail('the command hangs')),
    ]);
    assert.ok(disturbance !== 'nothing' || code === 0, 'an undisturbed command failed');
    if (disturbance === 'publisher restart') stop = await stop().then(() => startPgbench(replica));
    let retries = again && code !== 0 ? await recover(replica, command, transcript) : 0;
    retries += await recover(replica, ['resume'], transcript);
    await stop();
    await judge(replica, [...TABLES, ...(table ? [table] : [])]);
    await replica.pub.sql(`TRUNCATE pgbench_history; INSERT INTO pgbench_history (delta) VALUES (${round})`);
    await replica.caughtUp();
    if (table) for (const side of [replica.pub, replica.sub]) await side.sql(`DROP TABLE ${table}`);
    return { interrupted: landed && code !== 0, retries };
  } finally {
    await stop().catch(() => undefined);
  }
}

async function main() {
  const clusters = await startPair();
  const transcript = [];
  try {
    const replica = new Replica(...(await Promise.all(clusters.map((cluster) => Database.create(cluster)))));
    await run(clientTool(clusters[0], 'pgbench'), ['-i', replica.pub.uri]);
    await replica.pub.sql(
      'DELETE FROM pgbench_accounts WHERE aid > 3000; ALTER TABLE pgbench_history REPLICA IDENTITY FULL; VACUUM FULL',
    );
    await replica.succeeds('setup', '--publication', 'p', '--all-tables', '--yes');
    const totals = { interrupted: 0, retries: 0 };
    for (let round = first; round < first + rounds; round++) {
      transcript.length = 0;
      const { interrupted, retries } = await play(replica, round, transcript);
      totals.interrupted += interrupted;
      totals.retries += retries;
      console.log(
        `${transcript[0]}${interrupted ? ', interrupted' : ''}${retries ? `, ${retries} further tries: ${transcript.findLast((line) => /exit [12]/.test(line))}` : ''}`,
      );
    }
    console.log(
      `${rounds} rounds of seed ${seed} ended equal; ${totals.interrupted} commands were interrupted, and recovery took ${totals.retries} further tries.`,
    );
  } catch (error) {
    console.error([...transcript, error, "The subscriber's log ends:", clusters[1].log.slice(-3000)].join('\n'));
    process.exitCode = 1;
  } finally {
    await Promise.all(clusters.map((cluster) => cluster.remove()));
  }
}

void main();
