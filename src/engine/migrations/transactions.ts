import type { Node, TransactionStmt } from 'libpg-query';
import { messageOf } from '../../core/error';
import type { Parser } from '../schema/parser';
import type { Statement } from './script';

export interface Parsed extends Statement {
  /** Its place among the statements of its file. */
  index: number;
  node?: Node;
  /** Why it has no parse tree, or cannot be followed. */
  obstacle?: string;
  /** A ROLLBACK in the file takes it back. */
  isUndone?: boolean;
}

/** Statements that commit together. */
export interface Transaction<Each = Parsed> {
  /** Without those that begin and end it. */
  statements: Each[];
  /** Absent for a statement on its own. */
  begin?: string;
  end?: 'COMMIT' | 'ROLLBACK';
}

/** Those of psql's commands that change nothing in a database. */
const IDLE_COMMAND = /^\\(restrict|unrestrict|q?echo|warn|timing|pset|set\s+(ON_ERROR_STOP|ECHO|VERBOSITY|QUIET))\b/i;

function parseOne(statement: Statement, index: number, parse: Parser): Parsed {
  if (statement.isCommand) return { ...statement, index, obstacle: 'it is a command of psql, and not SQL' };
  try {
    return { ...statement, index, node: parse(statement.sql).stmts?.[0]?.stmt };
  } catch (error) {
    return { ...statement, index, obstacle: messageOf(error) };
  }
}

/** Groups a file's statements as the server would. `isWrapped` says that its tool begins and commits for it. */
export function toTransactions(statements: readonly Statement[], parse: Parser, isWrapped = false): Transaction[] {
  let open: Transaction | undefined = isWrapped ? { statements: [], begin: 'BEGIN', end: 'COMMIT' } : undefined;
  const transactions = open ? [open] : [];
  const begin = (sql: string): void => void transactions.push((open = { statements: [], begin: sql }));
  const controlOf = ({ node }: Parsed): TransactionStmt =>
    node && 'TransactionStmt' in node ? node.TransactionStmt : {};
  const undo = (undone: readonly Parsed[] = []): void => undone.forEach((each) => (each.isUndone = true));
  for (const [index, statement] of statements.entries()) {
    if (statement.isCommand && IDLE_COMMAND.test(statement.sql)) continue;
    const parsed = parseOne(statement, index, parse);
    const { kind, chain, savepoint_name: savepoint } = controlOf(parsed);
    if (kind === 'TRANS_STMT_BEGIN' || kind === 'TRANS_STMT_START') {
      if (!open) begin(statement.sql);
    } else if (kind === 'TRANS_STMT_COMMIT' || kind === 'TRANS_STMT_ROLLBACK') {
      const ended = open;
      open = undefined;
      if (ended) ended.end = kind === 'TRANS_STMT_COMMIT' ? 'COMMIT' : 'ROLLBACK';
      if (ended?.end === 'ROLLBACK') undo(ended.statements);
      if (ended?.begin && chain) begin(ended.begin);
    } else {
      if (kind?.includes('PREPARE')) parsed.obstacle = 'a prepared transaction may commit at any time';
      if (kind === 'TRANS_STMT_ROLLBACK_TO') {
        const isTarget = (each: Parsed): boolean =>
          controlOf(each).kind === 'TRANS_STMT_SAVEPOINT' && controlOf(each).savepoint_name === savepoint;
        undo(open?.statements.slice(open.statements.findLastIndex(isTarget) + 1));
      }
      if (open) open.statements.push(parsed);
      else transactions.push({ statements: [parsed], end: 'COMMIT' });
    }
  }
  return transactions.filter((each) => each.statements.length);
}
