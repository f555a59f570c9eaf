import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { runProgram } from '../../src/cli/program';
import { connectionNode } from '../../src/editor/tree/connectionNode';
import { Fleet } from '../../src/engine/monitor/fleet';
import { Database, until } from '../support/servers';
import { Replica } from '../support/subscribe';
import { race, report } from './measure';

const SUBSCRIPTIONS = 50;

/** What the editor does for one refresh: read both servers, judge them, and work out every row that is open. */
function refresher(pub, sub) {
  const fleet = new Fleet(() => undefined);
  const members = Object.entries({ pub, sub }).map(([name, database]) => ({
    name,
    endpoint: { ...database.endpoint(), name },
  }));
  fleet.setMembers(members, () => true);
  const rows = (node) => 1 + (node.expanded ? node.children().reduce((total, child) => total + rows(child), 0) : 0);
  const refresh = async () => {
    await fleet.poll();
    return [fleet.problems(), members.map(({ name }) => rows(connectionNode(fleet, { name })))];
  };
  return { fleet, refresh };
}

export async function tree(publisher, subscriber, [size] = [10_000]) {
  const tables = `SELECT format('CREATE TABLE t%s (id int PRIMARY KEY)', n) FROM generate_series(1, ${size}) n \\gexec\n`;
  const [pub, sub] = await Promise.all([publisher, subscriber].map((cluster) => Database.create(cluster, tables)));
  for (let i = 0; i < SUBSCRIPTIONS; i++) {
    const members = Array.from({ length: size / SUBSCRIPTIONS }, (_, n) => `t${n * SUBSCRIPTIONS + i + 1}`);
    await pub.sql(`CREATE PUBLICATION p${i} FOR TABLE ${members}`);
    await new Replica(pub, sub).subscribe('copy_data = false', `p${i}`);
  }
  await Promise.all([pub, sub].map((side) => side.sql('VACUUM ANALYZE')));
  const { fleet, refresh } = refresher(pub, sub);
  for (let i = 0; i < 3; i++) await refresh();
  const psql = () =>
    Promise.all([
      pub.sql(
        'TABLE pg_publication; TABLE pg_publication_tables; TABLE pg_replication_slots; TABLE pg_stat_replication',
      ),
      sub.sql(
        'SELECT subname, subenabled FROM pg_subscription; TABLE pg_stat_subscription; SELECT srsubid, srrelid::regclass, srsubstate FROM pg_subscription_rel',
      ),
    ]);
  const [ours, peer] = await race(15, [refresh, psql]);
  const streaming = fleet.subscriptions().filter(({ health }) => health.state === 'streaming').length;
  fleet.rest();
  report(
    `a refresh, ${size} tables in ${SUBSCRIPTIONS} subscriptions`,
    ours,
    peer,
    'psql on both',
    `${streaming} streaming`,
  );
}

export async function memory(publisher, subscriber, [refreshes] = [5000]) {
  setFlagsFromString('--expose-gc');
  const collect = runInNewContext('gc');
  const schema = Array.from({ length: 20 }, (_, i) => `CREATE TABLE t${i} (id serial PRIMARY KEY)`).join(';');
  const { pub, sub } = await Replica.create(publisher, subscriber, { schema });
  const { fleet, refresh } = refresher(pub, sub);
  const heap = [];
  for (let i = 1; i <= refreshes; i++) {
    await refresh();
    if (i % 30 === 0) fleet.outdate();
    fleet.inspect();
    if (i % (refreshes / 5)) continue;
    collect();
    heap.push(process.memoryUsage().heapUsed / 2 ** 20);
  }
  fleet.rest();
  console.log(
    `heap after each fifth of ${refreshes} refreshes: ${heap.map((size) => size.toFixed(1)).join(', ')} MB; last to first ${(heap.at(-1) / heap[0]).toFixed(2)}`,
  );
}

export async function scrapes(publisher, subscriber, [total] = [5000]) {
  setFlagsFromString('--expose-gc');
  const collect = runInNewContext('gc');
  const schema = Array.from({ length: 20 }, (_, i) => `CREATE TABLE t${i} (id serial PRIMARY KEY)`).join(';');
  const { pub, flags } = await Replica.create(publisher, subscriber, { schema });
  await pub.query("SELECT pg_create_logical_replication_slot('feed', 'pgoutput')");
  let printed = '';
  const stopping = new AbortController();
  const terminal = { out() {}, err: (text) => (printed += text), isTty: false, signal: stopping.signal };
  const serving = runProgram(['metrics', '--listen', '0', ...flags], terminal);
  const [url] = await until('it serves', () => /http:\S+/.exec(printed));
  const heap = [];
  for (let i = 1; i <= total; i++) {
    if (i % 50 === 0) await pub.query('INSERT INTO t0 DEFAULT VALUES');
    if (!(await (await fetch(url)).text()).includes('replica_lens_up')) throw new Error('A scrape had no metrics.');
    if (i % (total / 5)) continue;
    collect();
    heap.push(process.memoryUsage().heapUsed / 2 ** 20);
  }
  stopping.abort();
  await serving;
  console.log(`heap after each fifth of ${total} scrapes: ${heap.map((size) => size.toFixed(1)).join(', ')} MB`);
}
