import type { Node } from 'libpg-query';

// What a parse tree says of its statement.

/** Statements that never fire ddl_command_end: DML, utility commands, and DDL on objects that all databases share. */
const SILENT =
  /^(Select|Insert|Update|Delete|Merge|Copy|Truncate|Transaction|Variable\w+|Do|Call|Explain|Prepare|Execute|Deallocate|DeclareCursor|ClosePortal|Fetch|Listen|Unlisten|Notify|Lock|Vacuum|Cluster|CheckPoint|Discard|Load|ConstraintsSet|AlterSystem|ReassignOwned|GrantRole|\w*(Role|RoleSet|Createdb|Dropdb|Database\w*|TableSpace\w*|EventTrig))Stmt$/;
const SHARED_OBJECT = /^OBJECT_(DATABASE|ROLE|TABLESPACE|EVENT_TRIGGER|PARAMETER_ACL)$/;

export function firesTrigger(node: Node, version: number): boolean {
  if ('SelectStmt' in node) return node.SelectStmt.intoClause !== undefined;
  if ('ReindexStmt' in node) return version >= 17;
  const [[type = '', body = {}] = []] = Object.entries(node) as [string, Record<string, unknown>][];
  const object = body.objtype ?? body.removeType ?? body.renameType ?? body.objectType;
  return (
    !SILENT.test(type) &&
    !/^(Createdb|Dropdb)Stmt$/.test(type) &&
    !(typeof object === 'string' && SHARED_OBJECT.test(object))
  );
}

/** Does a USING clause only convert the column's own value? */
export function isConversion(node: Node | undefined, column: string): boolean {
  if (!node) return true;
  if ('TypeCast' in node) return !node.TypeCast.typeName?.typmods?.length && isConversion(node.TypeCast.arg, column);
  // AT TIME ZONE.
  if ('FuncCall' in node)
    return wordsOf(node.FuncCall.funcname).at(-1) === 'timezone' && isConversion(node.FuncCall.args?.at(-1), column);
  return 'ColumnRef' in node && wordsOf(node.ColumnRef.fields).at(-1) === column;
}

export const wordsOf = (nodes: Node[] = []): string[] =>
  nodes.flatMap((node) => ('String' in node && node.String.sval) || []);

type Bodies = { [Each in Node as keyof Each]: Each[keyof Each] };

/** Every value under `key`, at any depth. */
function* valuesIn(tree: unknown, key: string): Generator<unknown> {
  if (typeof tree !== 'object' || tree === null) return;
  for (const [name, value] of Object.entries(tree)) {
    if (name === key) yield value;
    yield* valuesIn(value, key);
  }
}

export function nodesIn<Type extends keyof Bodies>(tree: unknown, type: Type): Bodies[Type][] {
  return [...valuesIn(tree, type)] as Bodies[Type][];
}

/** Some nodes stand in the tree without their type, and are known by a field. */
export function fieldsIn(tree: unknown, field: 'relname' | 'rolename' | 'colname' | 'behavior'): string[] {
  return [...valuesIn(tree, field)] as string[];
}

export const typeOf = (node: Node): string => Object.keys(node)[0] ?? '';

/** Equal for two texts of one statement, however they are spaced or commented. */
export function fingerprintOf(node: Node): string {
  return JSON.stringify(node, (key, value: unknown) =>
    /location$|^r?(expr_)?list_(start|end)$/.test(key) ? undefined : value,
  );
}

export function isAboutPublication(node: Node): boolean {
  const body = Object.values(node)[0] as Record<string, unknown>;
  return (
    typeOf(node).includes('Publication') ||
    [body.removeType, body.renameType, body.objectType, body.objtype].includes('OBJECT_PUBLICATION')
  );
}

export const isRename = (node: Node): boolean => 'RenameStmt' in node || 'AlterObjectSchemaStmt' in node;

export const isSetting = (node: Node | undefined): boolean =>
  node !== undefined &&
  ('VariableSetStmt' in node ||
    ('SelectStmt' in node &&
      nodesIn(node, 'FuncCall').some(({ funcname }) => wordsOf(funcname).at(-1) === 'set_config')));
