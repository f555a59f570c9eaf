import { Database } from '../support/servers';
import { Replica } from '../support/subscribe';
import { cli, report, seconds } from './measure';

const TABLE = 'CREATE TABLE t (id bigint PRIMARY KEY, n int, note text, at timestamptz, price numeric(10,2), u uuid)';
const INDEXES = ['n', 'note', 'at', 'u'].map((column) => `CREATE INDEX ON t (${column})`).join(';');

export async function setup(publisher, subscriber, sizes = [5e6]) {
  for (const size of sizes) {
    const pub = await Database.create(
      publisher,
      `${TABLE}; INSERT INTO t SELECT g, g % 1000, md5(g::text), now() + g * interval '1 s', g % 9999 / 100.0, md5(g::text)::uuid FROM generate_series(1, ${size}) g;
       ${INDEXES}; VACUUM ANALYZE t; CREATE PUBLICATION p FOR ALL TABLES; CHECKPOINT`,
    );
    const timed = async (work) => {
      const replica = new Replica(pub, await Database.create(subscriber, 'CHECKPOINT'));
      const time = await seconds(() => work(replica));
      await replica.remove();
      await replica.sub.drop();
      return time;
    };
    const ours = await timed(({ flags }) => cli(0, 'setup', '--publication', 'p', '--yes', ...flags));
    const peer = await timed(({ sub, name }) =>
      sub.sql(`${TABLE}; ${INDEXES}; CREATE SUBSCRIPTION ${name} CONNECTION '${pub.uri}' PUBLICATION p;
        DO $$BEGIN WHILE EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate <> 'r') LOOP PERFORM pg_sleep(0.05); COMMIT; END LOOP; END$$`),
    );
    report(
      `setup, ${size} rows and 4 secondary indexes, verified`,
      ours,
      peer,
      'the whole schema, then a subscription',
    );
  }
}
