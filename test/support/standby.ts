import { Database, until } from './servers';

export const configure = (database, settings) =>
  database.sql(
    `${Object.entries(settings)
      .map(([name, value]) => `ALTER SYSTEM SET ${name} = '${value}';`)
      .join('')} SELECT pg_reload_conf()`,
  );

/** The same database on a new standby of its cluster. `servers` removes that after the test. */
export async function standbyOf(database, servers) {
  const standby = new Database(await servers.further(database.cluster.copy('standby')), database.name);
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
