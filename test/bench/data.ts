import { Replica } from '../support/subscribe';
import { cli, median, race, report, seconds } from './measure';

const schema = 'CREATE TABLE t (id bigint PRIMARY KEY, n int, note text, at timestamptz, price numeric(10,2), u uuid)';

export async function data(publisher, subscriber, sizes = [1e6, 1e7]) {
  for (const size of sizes) {
    const runs = size > 1e6 ? 1 : 3;
    const replica = await Replica.create(publisher, subscriber, { schema });
    const { pub, sub, flags } = replica;
    await replica.remove();
    await pub.sql(
      `INSERT INTO t SELECT g, g % 1000, md5(g::text), now() + g * interval '1 s', g % 9999 / 100.0, md5(g::text)::uuid FROM generate_series(1, ${size}) g; VACUUM ANALYZE t`,
    );
    const subscribe = async () => {
      await sub.sql(
        `CREATE SUBSCRIPTION ${replica.name} CONNECTION '${pub.uri}' PUBLICATION p; DO $$BEGIN WHILE EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate <> 'r') LOOP PERFORM pg_sleep(0.02); COMMIT; END LOOP; END$$`,
      );
    };
    // Autovacuum would otherwise start on the rows of one copy during the next.
    const settled = (work) => sub.sql('VACUUM ANALYZE t; CHECKPOINT').then(() => seconds(work));
    const copies = [];
    for (let i = 0; i < runs; i++) {
      await replica.remove();
      await sub.sql('TRUNCATE t');
      copies.push([await settled(subscribe), await settled(() => cli(0, 'resync', 't', '--yes', ...flags))]);
    }
    const [fresh, own] = [0, 1].map((side) => median(copies.map((copy) => copy[side])));
    report(`resync, ${size} rows`, own, fresh, 'a fresh subscription');
    await sub.sql('VACUUM ANALYZE t');

    let result;
    const verify = (code) => async () => (result = await cli(code, 'verify', ...flags));
    // Whole rows would pass the limit of 1 GB for a value.
    const md5 = () =>
      Promise.all([pub, sub].map((side) => side.sql("SELECT md5(string_agg(md5(t::text), '' ORDER BY id)) FROM t")));
    const [equal, peer] = await race(runs, [verify(0), md5]);
    report(`verify, ${size} equal rows`, equal, peer, 'md5(string_agg) on both', `${result.megabytes} MB`);
    await sub.sql('DELETE FROM t WHERE id = 5; UPDATE t SET n = -1 WHERE id = 500000; INSERT INTO t (id) VALUES (-1)');
    report(
      `verify, ${size} rows, 3 bad`,
      ...(await race(runs, [verify(1)])),
      peer,
      'md5(string_agg) on both',
      `${result.megabytes} MB; ${result.stdout.split('\n')[0]}`,
    );
    await sub.sql('ALTER TABLE t DROP n, ADD n int DEFAULT -1');
    report(
      `verify, ${size} rows, all bad`,
      await seconds(verify(1)),
      peer,
      'md5(string_agg) on both',
      `${result.megabytes} MB`,
    );
    await replica.remove();
    await Promise.all([pub.drop(), sub.drop()]);
  }
}
