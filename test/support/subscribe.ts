import { resolve } from 'node:path';
import { runProgram } from '../../src/cli/program';
import { Stepper } from '../../src/engine/stepping/stepper';
import { Database, run, until } from './servers';

/** The built command line, as a process. */
export const spawnCli = (...args) => run(process.execPath, [resolve('dist/cli.js'), ...args]);

/** The same without a process of its own, whose start takes longer than most commands. */
export async function cli(...args) {
  const printed = { stdout: '', stderr: '' };
  const terminal = { out: (text) => (printed.stdout += text), err: (text) => (printed.stderr += text), isTty: false };
  return { code: await runProgram(args.map(String), terminal), ...printed };
}

let subscriptions = 0;

/** A publication `p` and a subscription to it, each in a new database. */
export class Replica {
  constructor(
    readonly pub: Database,
    readonly sub: Database,
    readonly name = `s${++subscriptions}`,
  ) {}

  static async create(
    publisher,
    subscriber,
    {
      schema,
      subscriberSchema = schema,
      rows = '',
      publication = 'FOR ALL TABLES',
      options = '',
      databaseOptions = ['', ''],
    },
  ) {
    const [pub, sub] = await Promise.all([
      Database.create(publisher, `${schema}; ${rows}; CREATE PUBLICATION p ${publication}`, databaseOptions[0]),
      Database.create(subscriber, subscriberSchema, databaseOptions[1]),
    ]);
    const replica = new Replica(pub, sub);
    await replica.subscribe(options);
    return replica;
  }

  async subscribe(options = '', publication = 'p', user = 'postgres') {
    await this.sub.query(
      `CREATE SUBSCRIPTION ${this.name} CONNECTION '${this.pub.uri}' PUBLICATION ${publication} ${options && `WITH (${options})`}`,
      user,
    );
    await this.ready();
  }

  get link() {
    return { publisher: this.pub.endpoint(), subscriber: this.sub.endpoint(), subscription: this.name };
  }

  get members() {
    return [
      { name: 'pub', endpoint: { ...this.pub.endpoint(), side: 'publisher' } },
      { name: 'sub', endpoint: { ...this.sub.endpoint(), side: 'subscriber' }, publisherOf: () => 'pub' },
    ];
  }

  get flags() {
    return ['--publisher', this.pub.uri, '--subscriber', this.sub.uri, '--subscription', this.name];
  }

  /** A flag among `args` takes the place of the replica's own. */
  cli(command, ...args) {
    const own = this.flags.filter((_flag, i) => !args.includes(this.flags[i - (i % 2)]));
    return cli(command, ...own, ...args);
  }

  /** Gives the output, and fails with it on any exit code but 0. */
  async succeeds(command, ...args) {
    const { code, stdout, stderr } = await this.cli(command, ...args);
    if (code !== 0) throw new Error(`${command} ended with ${code}:\n${stdout}${stderr}`);
    return stdout;
  }

  async json(command, ...args) {
    const { code, stdout } = await this.cli(command, '--json', ...args);
    return { code, ...JSON.parse(stdout) };
  }

  ready() {
    return until(
      'all tables are ready',
      async () => (await this.sub.query("SELECT count(*) FROM pg_subscription_rel WHERE srsubstate <> 'r'")) === '0',
    );
  }

  /** One or more columns of the subscription's catalog row. */
  property(columns) {
    return this.sub.query(`SELECT ${columns} FROM pg_subscription WHERE subname = '${this.name}'`);
  }

  async disable() {
    await this.sub.query(`ALTER SUBSCRIPTION ${this.name} DISABLE`);
    await until(
      'the slot is idle',
      async () =>
        (await this.pub.query(
          `SELECT count(*) FROM pg_replication_slots WHERE slot_name = '${this.name}' AND active`,
        )) === '0',
    );
  }

  enable() {
    return this.sub.query(`ALTER SUBSCRIPTION ${this.name} ENABLE`);
  }

  /** An LSN past everything committed so far. */
  async mark() {
    // The commit of a transaction that has an xid flushes the WAL before it.
    return (await this.pub.query('SELECT pg_current_wal_insert_lsn(), txid_current()')).split('|')[0];
  }

  async hasPassed(lsn) {
    return (
      (await this.sub.query(
        `SELECT bool_or(latest_end_lsn >= '${lsn}') FROM pg_stat_subscription WHERE subname = '${this.name}' AND relid IS NULL`,
      )) === 't'
    );
  }

  async caughtUp() {
    const lsn = await this.mark();
    await until(`${this.name} has caught up`, () => this.hasPassed(lsn));
  }

  /** Waits for the subscriber, and gives the tables whose checksums differ. */
  async differing(...tables) {
    await this.caughtUp();
    const pairs = await Promise.all(
      tables.map((table) => Promise.all([this.pub.checksum(table), this.sub.checksum(table)])),
    );
    return tables.filter((_table, i) => pairs[i][0] !== pairs[i][1]);
  }

  /** Runs `action`, and waits until the subscriber's log has a new error. */
  async failing(action) {
    const before = this.sub.cluster.log.length;
    await action();
    await until('apply fails', () => /ERROR: /.test(this.sub.cluster.log.slice(before)));
  }

  async remove() {
    for (const name of (
      await this.sub.query(
        "SELECT string_agg(quote_ident(subname), '|') FROM pg_subscription JOIN pg_database d ON d.oid = subdbid WHERE datname = current_database()",
      )
    )
      .split('|')
      .filter(Boolean)) {
      await this.sub.query(`ALTER SUBSCRIPTION ${name} DISABLE`);
      await until('the subscription is dropped', () =>
        this.sub.query(`DROP SUBSCRIPTION ${name}`).then(
          () => true,
          () => this.sub.query(`ALTER SUBSCRIPTION ${name} SET (slot_name = NONE)`).then(() => false),
        ),
      );
    }
  }
}

export async function withStepper(link, work) {
  const stepper = await Stepper.attach(link);
  return work(stepper).finally(() => stepper.close());
}
