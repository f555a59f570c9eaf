import { closure } from '../../core/collections';
import { hasCode, LensError } from '../../core/error';
import { dollarQuote, quoteIdent } from '../../core/names';
import { isServerError } from '../connection/failures';
import { Session } from '../connection/session';
import { DDL_SETTINGS, statementsBetween } from '../schema/migration/migrate';
import { Schema, type SchemaObject } from '../schema/model';
import { type Column, keysOf } from '../schema/tables';
import { adopting, type Settings } from '../subscription/settings';
import type { Baseline } from './baseline';
import { type State, Tracker } from './tracker';

/** The embedded server's answer to a statement that it will not run. */
export interface Failure {
  sqlstate: string;
  message: string;
}

const LONGEST_SECONDS = 30;

const EMPTYING = `DO ${dollarQuote(`
DECLARE statement text;
BEGIN
  FOR statement IN
    SELECT format('DROP EVENT TRIGGER %I', evtname) FROM pg_event_trigger
    UNION ALL SELECT format('DROP PUBLICATION %I', pubname) FROM pg_publication
    UNION ALL SELECT format('DROP EXTENSION IF EXISTS %I CASCADE', extname) FROM pg_extension WHERE oid >= 16384
    UNION ALL SELECT format('DROP SCHEMA IF EXISTS %I CASCADE', nspname) FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema$)'
    UNION ALL SELECT format('DROP FOREIGN DATA WRAPPER IF EXISTS %I CASCADE', fdwname) FROM pg_foreign_data_wrapper
    UNION ALL SELECT format('DROP CAST IF EXISTS (%s AS %s)', castsource::regtype, casttarget::regtype) FROM pg_cast
      WHERE oid >= 16384 AND castsource < 16384 AND casttarget < 16384
    UNION ALL SELECT format('DROP OWNED BY %1$I; DROP ROLE %1$I', rolname) FROM pg_roles WHERE oid >= 16384
  LOOP EXECUTE statement; END LOOP;
  CREATE SCHEMA public;
  COMMENT ON SCHEMA public IS 'standard public schema';
END`)}`;

/** The embedded database, as a stand-in for a real one. Between calls a transaction is open. */
export class Scratch {
  /** What the real database has and this one has not, or has in another form: keys of objects, and statements. */
  readonly gaps = new Set<string>();
  /** Of the server that it stands for. */
  version: number;
  private readonly tracker: Tracker;
  private settings: Settings = {};
  private isUsed = false;

  private constructor(readonly session: Session) {
    this.tracker = new Tracker(session);
    this.version = session.version;
  }

  static async open(signal?: AbortSignal): Promise<Scratch> {
    const scratch = new Scratch(await Session.openEmbedded(signal));
    await scratch.session.query('BEGIN');
    return scratch;
  }

  close(): void {
    this.session.destroy();
  }

  read(): Promise<State> {
    return this.tracker.read(this.version);
  }

  private async send(sql: string): Promise<Failure | undefined> {
    let isLate = false;
    // It has no timers, and so no statement_timeout.
    const timer = setTimeout(() => ((isLate = true), this.close()), 1000 * LONGEST_SECONDS);
    try {
      return void (await this.session.query(sql));
    } catch (error) {
      if (isLate) throw new LensError('timeout', `it ran for more than ${LONGEST_SECONDS} s on the embedded server`);
      if (hasCode(error, 'cancelled', 'connect') || !(error instanceof LensError) || !isServerError(error.cause))
        throw error;
      return { sqlstate: error.sqlstate ?? '', message: error.cause.message };
    } finally {
      clearTimeout(timer);
    }
  }

  /** Runs `work`, and takes it back unless it gives true. */
  async trying(work: () => Promise<boolean>): Promise<boolean> {
    await this.session.query('SAVEPOINT trying');
    const isKept = await work();
    await this.session.query(`${isKept ? '' : 'ROLLBACK TO trying; '}RELEASE trying`);
    return isKept;
  }

  /** A statement that fails leaves nothing behind. */
  async attempt(sql: string): Promise<Failure | undefined> {
    let failure: Failure | undefined;
    await this.trying(async () => !(failure = await this.send(sql)));
    return failure;
  }

  /** For a statement that no transaction block may hold. */
  async attemptAlone(sql: string): Promise<Failure | undefined> {
    await this.session.query('COMMIT');
    const failure = await this.send(sql);
    await this.session.query('BEGIN');
    return failure;
  }

  async commit(): Promise<void> {
    await this.session.query('COMMIT; BEGIN');
  }

  /** As a new session would find it. */
  async reconnect(): Promise<void> {
    await this.session.query('COMMIT; DISCARD TEMP; RESET ALL; BEGIN');
    for (const [name, value] of Object.entries(this.settings)) await this.attempt(adopting({ [name]: value }, false));
  }

  async addRoles(roles: readonly string[]): Promise<void> {
    for (const role of roles) await this.attempt(`CREATE ROLE ${quoteIdent(role)}`);
  }

  /** Makes it an empty database, or one with a real database's schema and publications. */
  async startFrom(baseline?: Baseline): Promise<void> {
    this.gaps.clear();
    this.version = baseline?.version ?? this.session.version;
    this.settings = baseline?.settings ?? {};
    await this.session.query('ROLLBACK; RESET ALL');
    if (this.isUsed) {
      await this.session.query(`DISCARD TEMP; ${EMPTYING}`);
      await this.session.query('VACUUM');
    }
    this.isUsed = true;
    await this.session.query('BEGIN');
    this.tracker.forget();
    if (baseline) await this.load(baseline);
    await this.reconnect();
  }

  private async load({ schema, publications, roles }: Baseline): Promise<void> {
    await this.addRoles(roles);
    const statements = statementsBetween((await this.read()).schema, await this.loadable(schema), this.session.version);
    await this.session.batch(DDL_SETTINGS.map((setting) => `SET ${setting}`));
    await this.loadAll([...statements, ...publications]);
  }

  private async loadAll(statements: readonly string[]): Promise<void> {
    const [first] = statements;
    if (first === undefined) return;
    // One transaction can hold only so many locks.
    if (statements.length <= 200 && !(await this.attempt(statements.join(';\n')))) return this.commit();
    if (statements.length === 1) return void this.gaps.add(first);
    await this.loadAll(statements.slice(0, statements.length >> 1));
    await this.loadAll(statements.slice(statements.length >> 1));
  }

  /** A column of a type or collation that this server lacks becomes text, so that its table can still be made. */
  private async loadable(schema: Schema): Promise<Schema> {
    const names = async (sql: string): Promise<Set<string>> =>
      new Set((await this.session.query<{ name: string }>(sql)).map(({ name }) => name));
    const extensions = await names('SELECT quote_ident(name) AS name FROM pg_available_extensions');
    const collations = await names("SELECT 'pg_catalog.' || quote_ident(collname) AS name FROM pg_collation");
    const lacking = [...schema].filter(
      ({ kind, name }) => kind === 'collation' || (kind === 'extension' && !extensions.has(name)),
    );
    const affected = closure(keysOf(lacking), (key) =>
      schema.get(key)?.kind === 'column' ? [] : keysOf(schema.dependents(key)),
    );
    const adapt = (object: SchemaObject): SchemaObject[] => {
      if (object.kind === 'event trigger' || object.kind === 'materialized view data') return [];
      const plain = { ...object, owner: undefined, grants: undefined };
      const { props, facts } = object as Column;
      const isColumn = object.kind === 'column';
      if (!affected.has(object.key) && !(isColumn && props.collation && !collations.has(props.collation)))
        return [object.kind === 'extension' ? { ...plain, props: { ...props, version: null } } : plain];
      this.gaps.add(object.key);
      const text = { type: 'text', collation: null, generated: null, expression: null, storage: null };
      return isColumn
        ? [
            {
              ...plain,
              needs: [object.parent ?? ''],
              props: { ...props, ...text },
              facts: { ...facts, baseType: 'text' },
            },
          ]
        : [];
    };
    return new Schema([...schema].flatMap(adapt));
  }
}
