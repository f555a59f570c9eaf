import { execFile } from 'node:child_process';
import { createHash, createHmac, pbkdf2Sync } from 'node:crypto';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import pg from 'pg';
import { Cluster, freePort } from '../../scripts/tools/cluster';
import { findPostgres, findPostgresVersion } from '../../scripts/tools/postgres';
import { parseConninfo } from '../../src/engine/connection/conninfo';
import { asVersion18 } from './relay';

export const PASSWORD = 'pw-Zq7-secret';

/** The password as SCRAM stores it, with one iteration for 4,096: logins took a tenth of the tests' time. */
function quickVerifier() {
  const salt = Buffer.from('replica-lens');
  const key = (name) =>
    createHmac('sha256', pbkdf2Sync(PASSWORD, salt, 1, 32, 'sha256'))
      .update(name)
      .digest();
  const stored = createHash('sha256').update(key('Client Key')).digest('base64');
  return `SCRAM-SHA-256$1:${salt.toString('base64')}$${stored}:${key('Server Key').toString('base64')}`;
}

/** A server with PostgreSQL's own defaults. Without a version, it is of the one that the matrix or the machine gives. */
export async function startPlainCluster(version?, settings = {}) {
  const bin = version ? findPostgresVersion(String(version)) : findPostgres();
  if (!bin)
    throw new Error(
      `PostgreSQL ${version} could not be installed; install micromamba, or set REPLICA_LENS_PG${version}_BIN.`,
    );
  const cluster = new Cluster(bin, await freePort(), PASSWORD);
  await cluster.create(settings);
  return cluster;
}

/** The same, made to react quickly and to spend little. */
export async function startCluster(version?, settings = {}) {
  const cluster = await startPlainCluster(version, {
    wal_retrieve_retry_interval: '200ms',
    wal_receiver_status_interval: '1s',
    autovacuum: 'off',
    ...settings,
  });
  await new Database(cluster, 'postgres').sql(`ALTER ROLE postgres PASSWORD '${quickVerifier()}'`);
  return cluster;
}

export async function startPair(settings = {}, start = startCluster) {
  const { REPLICA_LENS_PUBLISHER: publisher, REPLICA_LENS_SUBSCRIBER: subscriber } = process.env;
  return Promise.all([start(publisher, settings), start(subscriber, settings)]);
}

/** A client program of the cluster's version, or the newest if its build has none. */
export function clientTool(cluster, name) {
  const own = join(cluster.bin, name);
  return existsSync(own) ? own : join(findPostgresVersion('18'), name);
}

/** Gives `work` an address at which that program accepts the server. */
export function forClientTool(cluster, name, uri, work) {
  return existsSync(join(cluster.bin, name)) ? work(uri) : asVersion18(uri, work);
}

/** Node would load any extra root certificates at each start, which takes longer than most commands. */
export function run(program, args, { input = '', env = {} } = {}) {
  return new Promise<{ code; stdout: string; stderr: string }>((resolve) => {
    const options = { maxBuffer: 1 << 30, env: { ...process.env, NODE_EXTRA_CA_CERTS: undefined, ...env } };
    const child = execFile(program, args, options, (error, stdout, stderr) =>
      resolve({ code: error ? (error.code ?? error.signal) : 0, stdout, stderr }),
    );
    child.stdin.on('error', () => undefined).end(input);
  });
}

let databases = 0;

/** A database, reached through psql and pg_dump so that what the tests observe owes nothing to the product. */
export class Database {
  constructor(
    readonly cluster: Cluster,
    readonly name: string,
  ) {}

  static async create(cluster, sql = '', options = '') {
    const database = new Database(cluster, `db${++databases}`);
    // The default writes the whole template to WAL, which every walsender then reads.
    const strategy = cluster.version >= 15 ? 'STRATEGY file_copy' : '';
    await new Database(cluster, 'postgres').query(`CREATE DATABASE ${database.name} ${options} ${strategy}`);
    if (sql) await database.sql(sql);
    return database;
  }

  get uri() {
    return this.cluster.uri(this.name);
  }

  endpoint(user = 'postgres') {
    return { conninfo: parseConninfo(this.cluster.uri(this.name, user)) };
  }

  async sql(input, user = 'postgres') {
    const args = ['-XqAt', '-v', 'ON_ERROR_STOP=1', this.cluster.uri(this.name, user)];
    const { code, stdout, stderr } = await run(clientTool(this.cluster, 'psql'), args, {
      input,
      env: { PGCLIENTENCODING: 'UTF8' },
    });
    if (code)
      throw new Error(
        `psql: ${stderr
          .split('\n')
          .filter((line) => !line.includes('NOTICE:'))
          .join('\n')}`,
      );
    return stdout.trim();
  }

  /** One plain statement, or several in one transaction. It costs a third of psql's start, for set-up and for waiting. */
  async query(sql, user = 'postgres') {
    const client = new pg.Client({
      connectionString: this.cluster.uri(this.name, user),
      types: { getTypeParser: () => String },
    });
    try {
      await client.on('error', () => undefined).connect();
      const results = [await client.query({ text: sql, rowMode: 'array' })].flat();
      return results.flatMap(({ rows }) => rows.map((row) => row.join('|'))).join('\n');
    } finally {
      await client.end();
    }
  }

  async dump(args = ['-s', '-O', '-x'], tool = clientTool(this.cluster, 'pg_dump')) {
    const dump = (uri) => run(tool, [...args, '--no-publications', '--no-subscriptions', uri]);
    const { code, stdout, stderr } = await forClientTool(this.cluster, 'pg_dump', this.uri, dump);
    if (code) throw new Error(`pg_dump: ${stderr}`);
    // These lines hold a random key, or the stamp that 19 gives each column.
    return stdout.replace(/^\\(un)?restrict .*|^ALTER .* SET \(pg_attver=\w+\);\n/gm, '').replace(/pg_attver=\w+/g, '');
  }

  /** The row count and a hash of the rows, whatever the order of rows and columns. */
  checksum(table, where = 'true') {
    return this.sql(
      `SET timezone = 0; SELECT count(*), md5(string_agg(to_jsonb(r)::text, ',' ORDER BY to_jsonb(r)::text COLLATE "C")) FROM ${table} r WHERE ${where}`,
    );
  }

  async drop() {
    await new Database(this.cluster, 'postgres').query(`DROP DATABASE ${this.name}`);
  }
}

export async function until(what, probe, timeout = 45_000) {
  const deadline = Date.now() + timeout;
  for (let pause = 10; ; pause = Math.min(150, pause * 1.5)) {
    const value = await probe();
    if (value) return value;
    if (Date.now() > deadline) throw new Error(`Timed out waiting until ${what}`);
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}
