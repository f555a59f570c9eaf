import type { Node } from 'libpg-query';
import { unique } from '../../core/collections';
import { hasCode } from '../../core/error';
import { qualify, quoteIdent, quoteLiteral } from '../../core/names';
import type { Publication } from '../catalog/snapshot';
import type { Parser } from '../schema/parser';
import { fieldsIn, firesTrigger, nodesIn, typeOf, wordsOf, isSetting } from '../schema/syntax';
import type { Column } from '../schema/tables';
import { AUTHOR_SETTINGS } from '../subscription/authorSettings';
import { adopting, type Settings } from '../subscription/settings';
import { INSTALL_DDL_LOG, type LoggedDdl, READ_DDL_LOG, statementFinder } from './ddlLog';
import { type Audience, changeOf } from './effect';
import type { MigrationFile } from './files';
import { HISTORY_TABLES } from './history';
import { type Reach, reachOf, targetsOf } from './reach';
import { type Command, type Rehearsed, type RehearsedFile, statementsIn } from './rehearsed';
import type { Failure, Scratch } from './scratch';
import { splitScript, wordsIn } from './script';
import { SHAPES, type Shapes } from './shapes';
import { Judge } from './timing';
import { sliceOf, type State } from './tracker';
import { toTransactions } from './transactions';
import { Watch } from './watch';

// Runs migration files on the embedded server, and notes what each statement does. Its tables stay empty: DML is only
// planned, and code that may hold DDL is run and rolled back, after which its DDL commands are run one by one.

const TRACKED = ['search_path', ...AUTHOR_SETTINGS];
export const READ_SETTINGS = `SELECT pg_catalog.json_object_agg(name, pg_catalog.current_setting(name)) FROM pg_catalog.unnest('{${TRACKED.join()}}'::pg_catalog.text[]) name`;
/** They need a real cluster, and change no schema that a subscriber shares. */
const OF_THE_CLUSTER = /Subscription|Database|dbStmt|TableSpaceStmt|AlterSystem|Role|EventTrig/;
const EXPLAINABLE = /^(Select|Insert|Update|Delete|Merge)Stmt$/;
const RUNS_CODE = /^(Select|Insert|Update|Delete|Merge|Copy|Truncate|Do|Call|Execute)Stmt$/;
export const IN_TRANSACTION_BLOCK = '25001';
export const COMMITS_INSIDE = '2D000';

export class Rehearsal {
  private state!: State;
  private login: Settings = {};
  /** Why nothing more can be run. */
  private end?: string;

  constructor(
    readonly scratch: Scratch,
    private readonly parse: Parser,
    readonly audience: Audience,
  ) {}

  get isOver(): boolean {
    return this.end !== undefined;
  }

  /** Runs a file without looking at what it does. */
  async skim(file: MigrationFile): Promise<Rehearsed[]> {
    return statementsIn(await this.play(file, false));
  }

  /** `from` is the first statement that has not run yet. Of those before it, only the settings count. */
  rehearse(file: MigrationFile, from = 0): Promise<RehearsedFile> {
    return this.play(file, true, from);
  }

  private async play(file: MigrationFile, looks: boolean, from = 0): Promise<RehearsedFile> {
    const { statements, silenced } = splitScript(file.text);
    const transactions = toTransactions(statements, this.parse, file.isTransaction).map((transaction) => ({
      ...transaction,
      statements: transaction.statements.map((parsed): Rehearsed => ({
        ...parsed,
        commands: [],
        targets: [],
        hasRun: parsed.index < from,
      })),
    }));
    const result: RehearsedFile = { file, silenced, transactions, outages: [], risks: [], oldTables: new Set() };
    if (!this.isOver) {
      await this.scratch.reconnect();
      this.login = await this.settings();
      if (looks || !this.state) this.state = await this.scratch.read();
      result.oldTables = new Set(this.state.names.keys());
    }
    const watch = looks && !this.isOver ? new Watch(this.scratch, this.audience, result, this.state) : undefined;
    for (const { statements: all, begin } of transactions) {
      for (const statement of all.filter(({ isUndone, hasRun, node }) => !isUndone && (!hasRun || isSetting(node)))) {
        statement.obstacle ??= this.end;
        if (statement.obstacle !== undefined || !statement.node) continue;
        await this.run(statement, statement.node, begin === undefined, watch).catch((error: Error) => {
          if (!hasCode(error, 'timeout')) throw error;
          [statement.obstacle, this.end] = [
            error.message,
            'an earlier statement ran for too long on the embedded server',
          ];
        });
      }
      if (!this.isOver) await this.scratch.commit();
      watch?.commit();
    }
    if (!this.isOver) await watch?.finish(this.state);
    return result;
  }

  private async settings(): Promise<Settings> {
    return (await this.scratch.session.value<Settings>(READ_SETTINGS)) ?? {};
  }

  private async run(statement: Rehearsed, node: Node, isAlone: boolean, watch?: Watch): Promise<void> {
    const type = typeOf(node);
    let failure: Failure | undefined;
    if ('VariableSetStmt' in node) {
      const { name } = node.VariableSetStmt;
      if (name === undefined || TRACKED.some((each) => each.toLowerCase() === name.toLowerCase()))
        failure = await this.scratch.attempt(statement.sql);
    } else if (OF_THE_CLUSTER.test(type)) return;
    else if (firesTrigger(node, 0)) failure = await this.runDdl(statement, statement.sql, node, isAlone, watch);
    else if (RUNS_CODE.test(type)) failure = await this.runCode(statement, node, watch);
    if (!failure) return;
    const lacksObject =
      failure.sqlstate === '42704' &&
      (nodesIn(node, 'CollateClause').length > 0 || /\b(collate|tablespace|language)\b/i.test(statement.sql));
    // What is raised by code depends on the rows, and the server has none.
    const isBeyond =
      this.scratch.gaps.size > 0 ||
      type === 'CreateExtensionStmt' ||
      lacksObject ||
      /^(2[0-3D]|P0|58)/.test(failure.sqlstate);
    statement.failure = { ...failure, isBeyond, publishedColumn: watch && publishedColumnIn(node, this.state) };
    if (isBeyond && firesTrigger(node, 0)) this.scratch.gaps.add(statement.sql);
  }

  /** Roles, and the table in which a tool keeps its history, are taken to be there. */
  private async attempt(sql: string, node: Node): Promise<Failure | undefined> {
    const failure = await this.scratch.attempt(sql);
    if (failure?.sqlstate === '42704') await this.scratch.addRoles(fieldsIn(node, 'rolename'));
    else if (failure?.sqlstate === '42P01') {
      const tables = unique(fieldsIn(node, 'relname')).filter((name) => Object.hasOwn(HISTORY_TABLES, name));
      for (const name of tables) await this.scratch.attempt(`CREATE TABLE ${name} (${HISTORY_TABLES[name]})`);
      if (tables.length) this.state = await this.scratch.read();
    } else return failure;
    return this.scratch.attempt(sql);
  }

  private async runDdl(
    statement: Rehearsed,
    sql: string,
    node: Node,
    isAlone: boolean,
    watch?: Watch,
  ): Promise<Failure | undefined> {
    let failure = await this.attempt(sql, node);
    statement.isBare = failure?.sqlstate === IN_TRANSACTION_BLOCK && isAlone;
    if (statement.isBare) failure = await this.scratch.attemptAlone(sql);
    if (failure || !watch) return failure;
    const before = this.state;
    const after = (this.state = await this.scratch.read());
    if (after === before && !('RefreshMatViewStmt' in node)) return undefined;
    const command = await this.examine(before, after, sql, node, sql !== statement.sql);
    statement.commands.push(command);
    watch.note(statement, command, after);
    return undefined;
  }

  private async examine(before: State, after: State, sql: string, node: Node, isNested: boolean): Promise<Command> {
    const { audience } = this;
    const change = changeOf(before, after, node, audience);
    const judge = new Judge({ change, audience, version: this.scratch.version }, { before, after });
    const harms = judge.ofCommand(node);
    const volatility = async (using: Node | undefined): Promise<string> => {
      const names = nodesIn(using, 'FuncCall').map(({ funcname }) => quoteLiteral(wordsOf(funcname).at(-1) ?? ''));
      const worst = names.length
        ? await this.scratch.session.value<string>(
            `SELECT max(CASE WHEN provolatile = 's' AND oid >= 16384 THEN 'v' ELSE provolatile::text END) FROM pg_catalog.pg_proc WHERE proname IN (${names.join()})`,
          )
        : 'i';
      return worst === 'i' && nodesIn(using, 'SQLValueFunction').length ? 's' : (worst ?? 'i');
    };
    const [unstable, random]: [Column[], Column[]] = [[], [...change.volatile]];
    for (const { after: column, using } of change.retyped)
      ({ s: unstable, v: random })[await volatility(using)]?.push(column);
    const now = await this.settings();
    const oids = new Set(change.tables.map(({ oid }) => oid));
    const own = ({ publications }: State): Publication[] =>
      publications.map((each) => ({ ...each, tables: each.tables.filter(({ oid }) => oids.has(oid)) }));
    return {
      ...change,
      ...{ sql, node, isNested, judge, harms, unstable, random },
      settings: Object.fromEntries(Object.entries(now).filter(([name, value]) => this.login[name] !== value)),
      halves:
        harms.late.length && (harms.early.length || change.evaluated.length) ? judge.split(before, after) : undefined,
      slice: sliceOf(
        after.schema,
        change.tables.flatMap((table) => table.after ?? []),
        change.added,
      ),
      publications: { before: own(before), after: own(after) },
    };
  }

  private async reach(statement: Rehearsed, node: Node, watch: Watch | undefined): Promise<Reach> {
    const targets: [string, boolean][] = [];
    for (const [{ schemaname, relname = '' }, identifies] of targetsOf(node)) {
      const name = schemaname ? qualify({ schema: schemaname, name: relname }) : quoteIdent(relname);
      const found = await this.scratch.session.value<{
        schema: string;
        name: string;
      }>(`SELECT pg_catalog.json_build_object('schema', nspname, 'name', relname)
        FROM pg_catalog.pg_class JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace WHERE pg_class.oid = pg_catalog.to_regclass(${quoteLiteral(name)})`);
      if (found) targets.push([qualify(found), identifies]);
    }
    const reach = reachOf(this.state.schema, statement.sql, node, targets);
    watch?.noteWrites(
      statement,
      reach,
      targets.map(([name]) => name),
      this.state,
    );
    return reach;
  }

  private async runCode(statement: Rehearsed, node: Node, watch?: Watch): Promise<Failure | undefined> {
    const { scratch } = this;
    const type = typeOf(node);
    // Without looking, the schema is only read where code may call into it.
    if (!watch && (type === 'DoStmt' || type === 'CallStmt' || nodesIn(node, 'FuncCall').length))
      this.state = await scratch.read();
    if (isSetting(node)) return scratch.attempt(statement.sql);
    const failure = EXPLAINABLE.test(type) ? await this.attempt(`EXPLAIN ${statement.sql}`, node) : undefined;
    const reach = await this.reach(statement, node, watch);
    // Whether a table takes an UPDATE is for the model to say, which knows the publisher's version.
    if (failure && !['55000', '42P10'].includes(failure.sqlstate)) return failure;
    if (failure && !statement.rejection && nodesIn(node, 'InsertStmt').length) return failure;
    if (type === 'TruncateStmt' && watch && this.state.publications.some(({ viaPartitionRoot }) => viaPartitionRoot))
      return this.runDdl(statement, statement.sql, node, false, watch);
    if (!reach.mayRunDdl || statement.rows !== undefined) return undefined;

    const shapes = async (): Promise<Shapes> => (await scratch.session.value<Shapes>(SHAPES)) ?? {};
    const before = await shapes();
    statement.shapes = { before, after: before };
    let [log, raised]: [LoggedDdl[], Failure | undefined] = [[], undefined];
    await scratch.trying(async () => {
      await scratch.session.batch(INSTALL_DDL_LOG);
      raised = await scratch.attempt(statement.sql);
      log = (await scratch.session.query<LoggedDdl>(READ_DDL_LOG)).slice(1);
      return false;
    });
    // On real rows a trigger's own statements decide, and its DDL is looked for then.
    if (raised)
      return (type === 'DoStmt' || type === 'CallStmt' || type === 'SelectStmt') && !statement.rejection
        ? raised
        : undefined;
    const find = statementFinder(this.parse, scratch.session.version);
    const own = await this.settings();
    for (const entry of log) {
      const command = find(entry);
      if (!command)
        return { sqlstate: 'P0001', message: `its ${entry.tag} cannot be told apart from the code around it` };
      await scratch.attempt(adopting({ search_path: entry.settings.search_path }));
      const failed = await this.runDdl(statement, command.sql, command.node, false, watch);
      await scratch.attempt(adopting({ search_path: own.search_path }));
      if (failed) return { ...failed, sqlstate: 'P0001' };
    }
    statement.shapes.after = await shapes();
    // It may write to what it has made, too.
    if (log.length) await this.reach(statement, node, watch);
    return undefined;
  }
}

/** A column that the statement names, and a row filter or column list does too. */
function publishedColumnIn(node: Node, { publications }: State): string | undefined {
  const names = nodesIn(node, 'AlterTableCmd')
    .filter(({ subtype }) => subtype === 'AT_DropColumn' || subtype === 'AT_AlterColumnType')
    .map(({ name }) => name ?? '');
  const tables = fieldsIn(node, 'relname');
  for (const { name: publication, tables: entries } of publications)
    for (const entry of entries.filter(({ name }) => tables.includes(name))) {
      const column = names.find(
        (name) => entry.columns?.includes(name) || wordsIn(entry.rowFilter ?? '').includes(name),
      );
      if (column)
        return `${qualify(entry)}.${quoteIdent(column)} is in the ${entry.columns?.includes(column) ? 'column list' : 'row filter'} of publication ${publication}`;
    }
  return undefined;
}
