import { startRelay } from '../support/relay';
import { Database } from '../support/servers';
import { Replica } from '../support/subscribe';
import { cli, report, seconds } from './measure';

const ROUND_TRIP_MS = 30;

/** Only the client is far away, as from a laptop to a cloud. The two servers are next to each other. */
export async function distant(publisher, subscriber, sizes = [1000]) {
  const relays = await Promise.all([publisher, subscriber].map(({ port }) => startRelay(port)));
  for (const size of sizes) {
    const pub = await Database.create(
      publisher,
      `SELECT format('CREATE TABLE t%s (id int PRIMARY KEY, note text); INSERT INTO t%1$s SELECT g, g FROM generate_series(1, 100) g', n)
       FROM generate_series(1, ${size}) n \\gexec
       CREATE PUBLICATION p FOR ALL TABLES`,
    );
    const timed = async (delay, { sub, name }, ...args) => {
      for (const relay of relays) Object.assign(relay, { delay, roundTrips: 0 });
      const [from, to] = [pub, sub].map(({ uri, cluster }, i) =>
        uri.replace(`:${cluster.port}/`, `:${relays[i].port}/`),
      );
      const time = await seconds(() =>
        cli(0, ...args, '--publisher', from, '--subscriber', to, '--subscription', name),
      );
      return { time, trips: relays.map(({ roundTrips }) => roundTrips) };
    };
    const show = (command, far, near) =>
      report(
        `${command}, ${size} tables, ${ROUND_TRIP_MS} ms away`,
        far.time,
        near.time,
        'next to the servers',
        `${far.trips.join(' and ')} round trips`,
      );
    const setup = ['setup', '--publication', 'p', '--source', pub.uri, '--yes'];
    const first = new Replica(pub, await Database.create(subscriber));
    const near = await timed(0, first, ...setup);
    await first.remove();
    const replica = new Replica(pub, await Database.create(subscriber));
    show('setup', await timed(ROUND_TRIP_MS, replica, ...setup), near);
    for (const command of ['diff', 'check', 'verify'])
      show(command, await timed(ROUND_TRIP_MS, replica, command), await timed(0, replica, command));
    await replica.remove();
  }
  for (const relay of relays) relay.close();
}
