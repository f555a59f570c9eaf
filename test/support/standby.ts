import { appendFileSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Cluster, freePort } from '../../scripts/tools/cluster';
import { clientTool, Database, forClientTool, until } from './servers';

export const configure = (database, settings) =>
  database.sql(
    `${Object.entries(settings)
      .map(([name, value]) => `ALTER SYSTEM SET ${name} = '${value}';`)
      .join('')} SELECT pg_reload_conf()`,
  );

/** Starts a physical copy, as a standby or as a clone that goes its own way. */
export async function copyOf(cluster, kind) {
  const copy = new Cluster(cluster.bin, await freePort(), cluster.password);
  await forClientTool(cluster, 'pg_basebackup', cluster.uri('postgres'), async (uri) => {
    const args = ['-N', '-c', 'fast', '-D', copy.data, '-d', uri, ...(kind === 'standby' ? ['-R'] : [])];
    await copy.run(clientTool(cluster, 'pg_basebackup'), args);
    // That address may have been a relay's.
    const written = join(copy.data, 'postgresql.auto.conf');
    writeFileSync(written, readFileSync(written, 'utf8').replace(`port=${new URL(uri).port}`, `port=${cluster.port}`));
  });
  appendFileSync(
    join(copy.data, 'postgresql.conf'),
    `port = ${copy.port}\nunix_socket_directories = '${copy.directory}'\n`,
  );
  await copy.start();
  return copy;
}

/** The same database on a new standby of its cluster. `servers` removes that after the test. */
export async function standbyOf(database, servers) {
  const standby = new Database(await servers.further(copyOf(database.cluster, 'standby')), database.name);
  await until(
    'the standby streams',
    async () => (await standby.query('SELECT status FROM pg_stat_wal_receiver')) === 'streaming',
  );
  return standby;
}

/** From here on, the standby gets no more WAL. */
export async function cutOff(standby) {
  if (standby.cluster.version >= 17) await configure(standby, { sync_replication_slots: 'off' });
  await standby.sql("ALTER SYSTEM SET primary_conninfo = ''");
  await standby.cluster.stop();
  await standby.cluster.start();
}

export async function syncSlots(primary, standby) {
  await configure(standby, { sync_replication_slots: 'on' });
  await until('the slots are synchronized', async () => {
    await primary.query('SELECT pg_log_standby_snapshot()');
    const lasting = 'SELECT count(*) FROM pg_replication_slots WHERE failover AND NOT temporary';
    return (await standby.query(lasting)) === (await primary.query(lasting));
  });
}

export async function prepareForSync(primary, standby) {
  await primary.query("SELECT pg_create_physical_replication_slot('standby')");
  await configure(standby, {
    primary_slot_name: 'standby',
    hot_standby_feedback: 'on',
    primary_conninfo: primary.cluster.uri('postgres'),
  });
  await until(
    'it uses its slot',
    async () =>
      (await primary.query("SELECT xmin IS NOT NULL FROM pg_replication_slots WHERE slot_name = 'standby'")) === 't',
  );
}
