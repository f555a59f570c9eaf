import { Readable } from 'node:stream';
import type { Node } from 'libpg-query';
import { LensError, required } from '../../../core/error';
import { textArray } from '../../../core/names';
import type { Task } from '../../../core/task';
import type { Edit, Commit, Committing, FileProgress } from '../../catalog/migrationEntry';
import { CANONICAL_SETTINGS, Session, closing } from '../../connection/session';
import { missingValuesOf } from '../../migrations/ddlLog';
import type { MigrationFile } from '../../migrations/files';
import { withValues } from '../../migrations/mirror';
import { COMMITS_INSIDE, IN_TRANSACTION_BLOCK, READ_SETTINGS } from '../../migrations/rehearsal';
import { statementsIn, type Rehearsed } from '../../migrations/rehearsed';
import { splitScript } from '../../migrations/script';
import { fateOf, type Shapes, SHAPES } from '../../migrations/shapes';
import type { Transaction } from '../../migrations/transactions';
import { retryingLocks } from '../../plan/steps';
import { OWN_SCHEMA } from '../../schema/ownSchema';
import { isSetting } from '../../schema/syntax';
import type { Settings } from '../../subscription/settings';
import { touchBehind } from './attaching';
import { isOpaque, type Job } from './job';
import { PATIENCE_SECONDS } from './patience';
import { amend, progressThrough } from './record';
import { refuseCommitting } from './refusals';
import type { Team } from './team';

// Runs a file on the publisher as psql would. Each transaction is on the subscribers' record before it commits.

/** DDL that waits for a lock makes the application queue behind it, so it gives way and comes back. */
const GIVING_WAY = `SELECT pg_catalog.set_config('lock_timeout', '3s', true) WHERE pg_catalog.current_setting('lock_timeout') = '0'`;

/** These change what a table's rows look like in the stream, and take no lock on it. */
function leavesTablesOpen(node: Node): boolean {
  const { renameType } = 'RenameStmt' in node ? node.RenameStmt : {};
  return (
    'AlterEnumStmt' in node ||
    'AlterDomainStmt' in node ||
    'CreateFunctionStmt' in node ||
    renameType === 'OBJECT_SCHEMA' ||
    renameType === 'OBJECT_ATTRIBUTE'
  );
}

/** What the real run tells about an edit, and the rehearsal could not. */
export interface Observed {
  settings?: Settings;
  values?: Record<string, string>;
}

/** Brings a subscriber's edit up to date. A value that is not known is copied afterwards. */
export function observe(edit: Edit, { settings, values = {} }: Observed): void {
  if (edit.settings) edit.settings = { ...edit.settings, ...settings, check_function_bodies: 'off' };
  const known = { ...Object.fromEntries(edit.values.map(({ column, rehearsed }) => [column, rehearsed])), ...values };
  edit.sql = edit.sql.map((sql) => withValues(sql, known));
  for (const { table, column } of edit.values.filter((each) => !Object.hasOwn(values, each.column)))
    edit.fills.push(...edit.tables.filter(({ after }) => after === table).map(({ id }) => ({ id, columns: [column] })));
}

class Publishing {
  private readonly progressAt: (count: number) => FileProgress;
  private observed = new Map<number, Observed>();
  /** The present transaction is on record, and so cannot be tried again. */
  private isRecorded = false;

  constructor(
    private readonly session: Session,
    private readonly team: Team,
    private readonly job: Job,
    private readonly file: MigrationFile,
    private readonly mayDrop: boolean,
  ) {
    this.progressAt = progressThrough(splitScript(file.text).statements);
  }

  /** Our own queries need our own settings, and the file must not notice them. */
  private async look<T>(sql: string): Promise<T | undefined> {
    const settings = [...CANONICAL_SETTINGS, 'role = NONE'].map((setting) => `SET LOCAL ${setting}`);
    const [[row] = []] = await this.session.batch([
      `SAVEPOINT ${OWN_SCHEMA}`,
      ...settings,
      sql,
      `ROLLBACK TO ${OWN_SCHEMA}`,
      `RELEASE ${OWN_SCHEMA}`,
    ]);
    return (Object.values(row ?? {})[0] ?? undefined) as T | undefined;
  }

  private editsOf(statements: readonly Rehearsed[]): number[] {
    return [...this.job.drafts.entries()].flatMap(([i, { statement }]) => (statements.includes(statement) ? i : []));
  }

  private async send({ sql, rows }: Rehearsed): Promise<void> {
    await (rows === undefined ? this.session.query(sql) : this.session.copyIn(sql, Readable.from([Buffer.from(rows)])));
  }

  /** Code may run other DDL on real rows than it did on none. New tables can be made afterwards, and nothing else can. */
  private refuseSurprises({ shapes }: Rehearsed, before: Shapes = {}, after: Shapes = {}): void {
    for (const table of Object.keys(before)) {
      const fate = fateOf(table, { before, after });
      if (fate === (shapes ? fateOf(table, shapes) : 'kept')) continue;
      if (fate !== 'dropped')
        throw new LensError(
          'refused',
          `On the publisher's rows this code does something else to ${table} than it did in the rehearsal, so it was rolled back; write that DDL as plain statements.`,
        );
      if (!this.mayDrop)
        throw new LensError('refused', `On the publisher's rows this code drops ${table}, so it was rolled back.`, {
          lacks: 'drop',
        });
    }
  }

  private async runInside(statement: Rehearsed): Promise<void> {
    const drafts = this.editsOf([statement]).map((i) => [i, required(this.job.drafts[i], 'an edit')] as const);
    for (const [, { edit, command }] of drafts) {
      const tables = edit.tables.flatMap(({ before }) => before ?? []);
      if (command && !command.isNested && leavesTablesOpen(command.node) && !edit.early && tables.length)
        await this.session.query(`LOCK TABLE ${tables.join(', ')} IN EXCLUSIVE MODE`);
    }
    const before = statement.reach?.mayRunDdl ? await this.look<Shapes>(SHAPES) : undefined;
    await this.send(statement);
    for (const sql of touchBehind(
      this.team.publisher,
      drafts.map(([, draft]) => draft),
    ))
      await this.session.query(sql);
    if (before) this.refuseSurprises(statement, before, await this.look<Shapes>(SHAPES));
    for (const [i, { edit, command }] of drafts) {
      const tables = `ARRAY(SELECT to_regclass(name)::oid FROM unnest(${textArray(edit.values.map(({ table }) => table))}) name)`;
      this.observed.set(i, {
        settings: command?.isNested ? undefined : await this.session.value<Settings>(READ_SETTINGS),
        values: edit.values.length ? await this.look(missingValuesOf(tables)) : undefined,
      });
    }
  }

  /** Without `xid` or `index`, the statements have committed already. */
  private async record(
    { statements }: Transaction<Rehearsed>,
    { index, ...at }: Pick<Commit, 'lsn' | 'xid'> & Pick<Committing, 'index'>,
  ): Promise<void> {
    this.isRecorded = true;
    const edits = this.editsOf(statements);
    const progress = this.progressAt((statements.at(-1)?.index ?? 0) + 1);
    const { span } = this.job.drafts[edits[0] ?? -1]?.edit ?? {};
    // The first subscriber alone keeps count of what has no DDL.
    for (const follower of this.team.followers.slice(0, span ? undefined : 1))
      await amend(follower, (following, entry) => {
        if (entry.committing)
          entry.reached = { statements: entry.committing.statements, digest: entry.committing.digest };
        entry.committing = (at.xid ?? index) ? { ...progress, xid: at.xid, index } : undefined;
        if (!entry.committing) entry.reached = progress;
        for (const i of edits) observe(required(following.edits[i], 'an edit'), this.observed.get(i) ?? {});
        if (span)
          following.commits = [
            ...following.commits.filter((each) => each.edits[0] !== edits[0]),
            { span, edits, ...at },
          ];
      });
  }

  private async runAlone(transaction: Transaction<Rehearsed>, statement: Rehearsed): Promise<void> {
    const now = (): Promise<{ lsn: string }> =>
      this.session.row('SELECT pg_catalog.pg_current_wal_insert_lsn() AS lsn');
    // The server finishes a concurrent build or drop though we are gone.
    const { added = [], removed = [] } = statement.commands[0] ?? {};
    const built = [...added, ...removed].find(({ kind }) => kind === 'index');
    if (built)
      await this.record(transaction, {
        ...(await now()),
        index: { name: built.name, isMade: added.includes(built), pid: this.session.pid },
      });
    await naming(this.file, statement, this.send(statement));
    await this.record(transaction, await now());
  }

  private async runTogether(transaction: Transaction<Rehearsed>): Promise<void> {
    const { session } = this;
    const { statements, begin = 'BEGIN', end } = transaction;
    [this.observed, this.isRecorded] = [new Map<number, Observed>(), false];
    await session.rollingBack(async () => {
      await session.query(begin);
      // SET TRANSACTION must come before any query.
      let givesWay = false;
      for (const statement of statements) {
        if (!givesWay && !isSetting(statement.node)) givesWay = Boolean(await session.query(GIVING_WAY));
        await naming(this.file, statement, this.runInside(statement));
      }
      if (end !== 'COMMIT') return void (await session.query('ROLLBACK'));
      const last = required(statements.at(-1), 'a statement');
      const opaque = statements.find(isOpaque);
      // From here on only the loss of the connection can keep it from committing.
      await naming(this.file, last, session.query('SET CONSTRAINTS ALL IMMEDIATE'));
      if (opaque) await naming(this.file, opaque, this.refuseKeyless());
      await this.record(
        transaction,
        await session.row(
          'SELECT pg_catalog.pg_current_wal_insert_lsn() AS lsn, pg_catalog.txid_current()::pg_catalog.text AS xid',
        ),
      );
      await naming(this.file, last, session.query('COMMIT'));
    });
  }

  /** Of the tables that this transaction has made or changed and that the rehearsal did not see. */
  private async refuseKeyless(): Promise<void> {
    const known = this.job.drafts.flatMap(({ edit }) => edit.tables.flatMap(({ after }) => after ?? []));
    const silenced = [
      ...this.job.files.flatMap((file) => [file, ...statementsIn(file)].flatMap((each) => each.silenced)),
    ];
    if (silenced.includes('no-replica-identity')) return;
    const table = await this
      .look<string>(`SELECT c.oid::regclass::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
      JOIN pg_attribute a ON attrelid = c.oid AND attnum = -1
      WHERE relkind = 'r' AND age(a.xmin) <= 0 AND c.oid::regclass::text <> ALL (${textArray(known)}) AND relreplident <> 'f'
        AND pg_get_replica_identity_index(c.oid) IS NULL
        AND (nspname, relname) IN (SELECT schemaname, tablename FROM pg_publication_tables JOIN pg_publication USING (pubname) WHERE pubupdate OR pubdelete)`);
    if (table)
      throw new LensError(
        'refused',
        `On the publisher's rows this code makes ${table} without a replica identity, so its UPDATE and DELETE would be rejected. It was rolled back; give the table a primary key. [no-replica-identity]`,
      );
  }

  async run(transaction: Transaction<Rehearsed>): Promise<void> {
    const { statements, begin } = transaction;
    const [first] = statements;
    if (!first) return;
    if (first.hasRun) {
      for (const statement of statements.filter((each) => isSetting(each.node) && !each.isUndone))
        await this.send(statement);
      return;
    }
    if (!begin && (first.isBare || isSetting(first.node) || (first.node && 'LockStmt' in first.node)))
      return this.runAlone(transaction, first);
    try {
      await retryingLocks(
        PATIENCE_SECONDS,
        () => this.runTogether(transaction),
        () => !this.isRecorded,
      );
    } catch (error) {
      const sqlstate = error instanceof LensError ? error.sqlstate : undefined;
      if (sqlstate === COMMITS_INSIDE) refuseCommitting(required(this.job.files[0], 'a file'), first);
      if (begin ?? (sqlstate !== IN_TRANSACTION_BLOCK && sqlstate !== COMMITS_INSIDE)) throw error;
      await this.runAlone(transaction, first);
    }
  }
}

async function naming<T>(file: MigrationFile, { line }: Rehearsed, work: Promise<T>): Promise<T> {
  return work.catch((error: unknown) => {
    if (error instanceof LensError && error.code !== 'cancelled')
      error.message = `${file.path}:${line}: ${error.message}`;
    throw error;
  });
}

export async function publish(team: Team, job: Job, mayDrop: boolean, task: Task): Promise<void> {
  const { file, transactions } = required(job.files[0], 'a file');
  await closing(team.publisher.session.another(task.signal), async (session) => {
    await session.query('RESET ALL');
    const publishing = new Publishing(session, team, job, file, mayDrop);
    for (const transaction of transactions) await publishing.run(transaction);
  });
}
