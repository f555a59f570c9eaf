import type { AlterTableCmd } from 'libpg-query';
import { qualify, quoteIdent } from '../../core/names';
import { loadParser } from '../schema/parser';
import { firesTrigger, isConversion, wordsOf } from '../schema/syntax';
import type { MarkerContent } from './marker';

export interface Retyping {
  table: string;
  column: string;
  /** As written, without its modifiers. */
  type: string;
  modifiers: number[];
  /** Its USING does more than convert the column's own value. */
  computes: boolean;
}

/** The one statement that a marker stands for, or why it cannot be replayed. */
export type MarkerStatement =
  | { replayable: false; why: string }
  | {
      replayable: true;
      sql: string;
      concurrent: boolean;
      /** It removes something that earlier rows may still carry. */
      drops: boolean;
      /** It does more than drop, so the stream cannot go on without it. */
      reshapes: boolean;
      /** The columns that it gives another type, and so new values. */
      retypes: Retyping[];
      /** Lets rows without the dropped columns in, for as long as they must stay. */
      relax: string[];
    };

function retyping(table: string, { name: column = '', def }: AlterTableCmd): Retyping[] {
  if (!def || !('ColumnDef' in def)) return [];
  const { typeName: { names, typmods = [], arrayBounds } = {}, raw_default: using } = def.ColumnDef;
  const type = wordsOf(names).map(quoteIdent).join('.') + (arrayBounds ? '[]' : '');
  const modifiers = typmods.map((node) => ('A_Const' in node ? (node.A_Const.ival?.ival ?? 0) : 0));
  return [{ table, column, type, modifiers, computes: !isConversion(using, column) }];
}

const no = (why: string): MarkerStatement => ({ replayable: false, why });

/** Splits the marker's string with PostgreSQL's own parser, so that DML beside the DDL is never run again. */
export async function markerStatement(
  { query, tag, ordinal, emptyTable, settings }: MarkerContent,
  publisherVersion: number,
): Promise<MarkerStatement> {
  if (/PUBLICATION|SUBSCRIPTION/.test(tag)) return no('it configures replication on the publisher');
  if (!query) return no('its text was withheld, since it may hold a password, or is not valid in its encoding');
  if (!ordinal) return no('it ran inside a function or DO block, which may also have changed rows');
  const parse = await loadParser();
  const createsFromQuery = tag === 'CREATE TABLE AS' || tag === 'SELECT INTO';
  // The rows of CREATE TABLE AS arrive by replication.
  const text = createsFromQuery ? (emptyTable ?? '') : query;
  // The parser knows only standard strings. Both ways of writing a quote have one length, so the positions hold.
  const standard =
    settings?.standard_conforming_strings === 'off'
      ? text.replace(/\\./gs, (pair) => (pair === "\\'" ? "''" : pair))
      : text;
  let statements;
  try {
    statements = (parse(standard).stmts ?? []).filter(({ stmt }) => stmt && firesTrigger(stmt, publisherVersion));
  } catch {
    return no('its text cannot be parsed');
  }
  const { stmt, stmt_location: start = 0, stmt_len: length } = statements[createsFromQuery ? 0 : ordinal - 1] ?? {};
  // The parser counts bytes.
  const sql = Buffer.from(text)
    .subarray(start, length ? start + length : undefined)
    .toString()
    .trim();
  const verb = /^(?:\s|--.*|\/\*[^]*?\*\/)*(\w+)/.exec(sql)?.[1]?.toUpperCase();
  if (!stmt || (!createsFromQuery && verb !== tag.split(' ')[0]))
    return no('it cannot be told apart from the other statements of its string');

  const { relation, cmds = [] } = 'AlterTableStmt' in stmt ? stmt.AlterTableStmt : {};
  const commands = cmds.flatMap((command) => ('AlterTableCmd' in command ? command.AlterTableCmd : []));
  const dropped = commands.filter(({ subtype }) => subtype === 'AT_DropColumn').map(({ name = '' }) => name);
  const name = relation?.relname ?? '';
  const table = relation?.schemaname ? qualify({ schema: relation.schemaname, name }) : quoteIdent(name);
  return {
    replayable: true,
    // A comment at the end must not swallow the semicolon.
    sql: /--.*$/.test(sql) ? `${sql}\n` : sql,
    concurrent: Object.values(stmt).some((body) => (body as { concurrent?: boolean }).concurrent),
    drops: dropped.length > 0 || 'DropStmt' in stmt || 'DropOwnedStmt' in stmt,
    reshapes: commands.some(({ subtype }) => subtype !== 'AT_DropColumn' && subtype !== 'AT_DropConstraint'),
    retypes: commands
      .filter(({ subtype }) => subtype === 'AT_AlterColumnType')
      .flatMap((command) => retyping(table, command)),
    relax: ('AlterTableStmt' in stmt && stmt.AlterTableStmt.objtype === 'OBJECT_TABLE' ? dropped : []).map(
      (column) => `ALTER TABLE ${table} ALTER COLUMN ${quoteIdent(column)} DROP NOT NULL`,
    ),
  };
}
