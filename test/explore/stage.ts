import { open, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { Database, startCluster } from '../support/servers';
import { cli } from '../support/subscribe';

// The servers of a round, as plain connections and the log see them. Nothing here asks the product.

const SETTINGS = {
  log_line_prefix: '[%p] %e %q%u ',
  wal_retrieve_retry_interval: '150ms',
  max_prepared_transactions: 5,
  shared_buffers: '16MB',
};
const NEUTRAL = `SET default_transaction_read_only = off; SET search_path = public; SET TimeZone = 0; SET DateStyle = ISO;
  SET IntervalStyle = postgres; SET extra_float_digits = 3; SET array_nulls = on; SET lock_timeout = 0`;

/** A publisher and a subscriber that serve one round after another. */
export async function startServers(versions) {
  const clusters = await Promise.all(versions.map((version) => startCluster(version, SETTINGS)));
  await new Database(clusters[1], 'postgres').query('CREATE ROLE plain; CREATE ROLE applier LOGIN SUPERUSER');
  return clusters;
}

/** Asking for TLS first would double the logins. */
const plain = ({ uri }) => `${uri}?sslmode=disable`;

async function connect(database) {
  const client = new pg.Client({ connectionString: database.uri, types: { getTypeParser: () => String } });
  await client.on('error', () => undefined).connect();
  await client.query(NEUTRAL);
  return client;
}

export class Stage {
  /** What was run, to show with a failure. */
  script = [];
  private logRead = 0;
  private readonly buffer = Buffer.alloc(1 << 18);

  static async open(clusters, subscriberOptions) {
    const stage = new Stage();
    const [pub, sub] = await Promise.all([
      Database.create(clusters[0]),
      Database.create(clusters[1], '', subscriberOptions),
    ]);
    if (subscriberOptions) stage.script.push(`sub: -- CREATE DATABASE ... ${subscriberOptions}`);
    stage.databases = { pub, sub };
    stage.clients = { pub: await connect(pub), sub: await connect(sub) };
    await stage.forgetErrors();
    return stage;
  }

  async rows(side, text) {
    return [await this.clients[side].query({ text, rowMode: 'array' })].flat().at(-1).rows;
  }

  async value(side, text) {
    return (await this.rows(side, text))[0]?.[0];
  }

  /** Gives the server's error, if it rejects the SQL. */
  async attempt(side, statements) {
    const { pub } = this.databases;
    const lines = [statements].flat();
    const sql = lines.join(';\n').replaceAll('$db', this.databases[side].name).replace('$publisher', pub.uri);
    const error = await this.rows(side, sql).then(
      () => undefined,
      (failure) => (failure.severity === 'ERROR' ? failure : Promise.reject(failure)),
    );
    if (!error) this.script.push(...lines.map((line) => `${side}: ${line.trim()};`));
    return error;
  }

  async product(...args) {
    const { pub, sub } = this.databases;
    const { code, stdout } = await cli(
      ...args,
      '--json',
      '--publisher',
      plain(pub),
      '--subscriber',
      plain(sub),
      '--subscription',
      's',
    );
    const result = { ...JSON.parse(stdout), exit: code };
    const said =
      result.error?.message ??
      result.cause?.message ??
      result.findings?.map((each) => `${each.code} on ${each.object}`).join(', ') ??
      '';
    this.script.push(`$ ${args.join(' ')}: exit ${code} ${said}`);
    return result;
  }

  private get logFile() {
    return join(this.databases.sub.cluster.directory, 'log');
  }

  async forgetErrors() {
    this.logRead = (await stat(this.logFile)).size;
  }

  /** A worker's lines have no user in their prefix. One that finds its origin still held by the last worker starts again. */
  async workerError(which = 0) {
    const file = await open(this.logFile);
    const { buffer, bytesRead } = await file
      .read({ position: this.logRead, buffer: this.buffer })
      .finally(() => file.close());
    const errors = [...buffer.toString('utf8', 0, bytesRead).matchAll(/^\[\d+\] (?!55006)(\w{5}) ERROR: {2}(.*)\n/gm)];
    const [, sqlstate, message] = errors.at(which) ?? [];
    return message && { sqlstate, message };
  }

  /** Waits until all that is committed has been copied and applied. Gives a worker's error if that comes first. */
  async settle() {
    const lsn = await this.value('pub', 'SELECT pg_current_wal_insert_lsn(), txid_current()');
    const isDone = `SELECT bool_or(latest_end_lsn >= '${lsn}') AND NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate <> 'r')
      FROM pg_stat_subscription WHERE relid IS NULL`;
    for (let pause = 2, waited = 0; waited < 45_000; waited += pause, pause = Math.min(50, pause * 1.5)) {
      if ((await this.value('sub', isDone)) === 't') return undefined;
      const error = await this.workerError();
      // A worker that gave up on a passing lock starts again, unless that disabled it.
      const passes =
        error?.sqlstate === '55P03' &&
        (await this.value('sub', "SELECT bool_and(subenabled) FROM pg_subscription WHERE subname = 's'")) === 't';
      if (error && !passes) return error;
      if (passes) await this.forgetErrors();
      // A copied table becomes ready only when apply hears from the publisher.
      if (waited > 50) await this.value('pub', 'SELECT txid_current()');
      await sleep(pause);
    }
    throw new Error('The subscriber neither caught up nor failed.');
  }

  /** Does the subscription receive the table that an error names? Check does not speak for the publisher's other tables. */
  async isPublished({ message }) {
    const [, name] = /table "(\w+)"/.exec(message);
    const publications = await this.value('sub', "SELECT subpublications FROM pg_subscription WHERE subname = 's'");
    const sql = `SELECT count(*) > 0 FROM pg_publication_tables, pg_class c WHERE pubname = ANY ('${publications}') AND relname = '${name}'
      AND format('%I.%I', schemaname, tablename)::regclass IN (SELECT c.oid UNION SELECT pg_partition_ancestors(c.oid))`;
    return (await this.value('pub', sql)) === 't';
  }

  async disable() {
    await this.attempt('sub', 'ALTER SUBSCRIPTION s DISABLE');
    while (await this.value('sub', 'SELECT max(pid) FROM pg_stat_subscription')) await sleep(5);
    while (await this.value('pub', 'SELECT 1 FROM pg_replication_slots WHERE active')) await sleep(5);
  }

  /** The rows that one side has and the other has not, in the columns that are meant to be alike. */
  async differences({ filter = 'true', columns, altered = [] }) {
    const listed =
      "SELECT attname FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 0 AND NOT attisdropped";
    const [there, here] = await Promise.all(['pub', 'sub'].map(async (side) => (await this.rows(side, listed)).flat()));
    const shared = there.filter(
      (name) => here.includes(name) && !altered.includes(name) && (columns?.includes(name) ?? true),
    );
    const select = `SELECT ROW(${shared.map((name) => `${name}::text`).join()})::text FROM t`;
    const [wanted, held] = (
      await Promise.all([this.rows('pub', `${select} WHERE ${filter}`), this.rows('sub', select)])
    ).map((rows) => rows.flat());
    const missing = wanted.filter((row) => !held.includes(row) || !held.splice(held.indexOf(row), 1));
    return [...missing.map((row) => `-${row}`), ...held.map((row) => `+${row}`)].map((row) => row.slice(0, 60));
  }

  subscriptionState() {
    return this.value(
      'sub',
      `SELECT ROW(subenabled, subslotname, subpublications, obj_description(oid, 'pg_subscription'))::text FROM pg_subscription`,
    );
  }

  async close() {
    if (await this.subscriptionState()) {
      await this.disable();
      await this.rows('sub', 'ALTER SUBSCRIPTION s SET (slot_name = NONE)');
      await this.rows('sub', 'DROP SUBSCRIPTION s');
    }
    await this.rows(
      'sub',
      'ALTER ROLE applier SUPERUSER; SELECT pg_replication_origin_drop(roname) FROM pg_replication_origin',
    );
    while (await this.attempt('pub', 'SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots'))
      await sleep(5);
    await Promise.all(Object.values(this.clients).map((client) => client.end()));
    await Promise.all(Object.values(this.databases).map((database) => database.drop()));
  }
}
