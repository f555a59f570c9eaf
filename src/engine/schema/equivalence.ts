import { isDeepStrictEqual } from 'node:util';
import type { Side } from '../../core/error';
import type { UserMapping } from './kinds/userMapping';
import { Schema, type SchemaObject } from './model';
import { loadParser } from './parser';
import { sameDefinition } from './sameness';

// The same DDL is printed differently by different versions, and by one version after a dump and restore. Texts that
// differ are therefore parsed, and the trees compared once those known differences of spelling are taken out.

const AS_STATEMENT: Partial<Record<string, (text: string) => string>> = {
  sql: (text) => text,
  query: (text) => text,
  definition: (text) => `ALTER TABLE t ADD ${text}`,
  body: (text) => `CREATE INDEX ON t ${text}`,
  partitionKey: (text) => `CREATE TABLE t () PARTITION BY ${text}`,
  expression: (text) => `SELECT ${text}`,
  using: (text) => `SELECT ${text}`,
  check: (text) => `SELECT ${text}`,
};

/** Old and new names of functions behind SQL syntax. */
const RENAMED: Partial<Record<string, string>> = { extract: 'date_part', similar_escape: 'similar_to_escape' };

const SQL_SYNTAX = /^(substring|[blr]trim|position|overlay|timezone|normalize|is_normalized)$/;

type Tree = Record<string, unknown>;
const isTree = (value: unknown): value is Tree => typeof value === 'object' && value !== null && !Array.isArray(value);
const list = (value: unknown): Tree[] => (Array.isArray(value) ? (value as Tree[]) : []);
const at = (value: unknown, ...path: string[]): unknown =>
  path.reduce((node, name) => (isTree(node) ? node[name] : undefined), value);
const wordsOf = (value: unknown): string[] => list(value).map((word) => String(at(word, 'String', 'sval')));
const typeOf = (cast: unknown): string | undefined => wordsOf(at(cast, 'typeName', 'names')).at(-1);

interface Scope {
  /** The only relation that a top-level query reads. From 16 its name is left off the columns. */
  only?: string;
  inQuery?: boolean;
  /** EXTRACT gave double precision before 14 and numeric since, and the casts around it follow. */
  looseNumbers: boolean;
}

function onlyRelation(select: Tree): string | undefined {
  const [item, other] = list(select.fromClause);
  const [range] = Object.values(item ?? {});
  return other || item?.JoinExpr
    ? undefined
    : ((at(range, 'alias', 'aliasname') ?? at(range, 'relname')) as string | undefined);
}

function normaliseCall(call: Tree): Tree {
  const [name = '', ...path] = wordsOf(call.funcname).reverse();
  if (path.length && path[0] !== 'pg_catalog') return call;
  const args = list(call.args).filter(
    (arg, i) => !(name === 'similar_escape' && i === 1 && at(arg, 'TypeCast', 'arg', 'A_Const', 'isnull')),
  );
  if (name === 'extract' || name === 'date_part') {
    const field = at(args[0], 'A_Const', 'sval', 'sval') ?? at(args[0], 'TypeCast', 'arg', 'A_Const', 'sval', 'sval');
    if (typeof field === 'string') args[0] = { field: field.toLowerCase() };
  }
  // In the syntax of the standard, an argument's implicit cast to text is not printed.
  const uncast = (arg: Tree): unknown =>
    SQL_SYNTAX.test(name) && typeOf(arg.TypeCast) === 'text' ? at(arg, 'TypeCast', 'arg') : arg;
  return { ...call, funcname: RENAMED[name] ?? name, args: args.map(uncast) };
}

function normalise(value: unknown, scope: Scope): unknown {
  if (Array.isArray(value)) return value.map((item) => normalise(item, scope));
  if (!isTree(value)) return value;
  const { TypeCast: cast, SelectStmt: select, ColumnRef: column, FuncCall: call, ResTarget: result } = value;
  if (isTree(cast)) {
    const inner = at(cast, 'arg', 'TypeCast');
    const redundant =
      (typeOf(cast) === 'text' && typeOf(inner) === 'varchar' && at(inner, 'arg', 'A_Const')) ||
      (scope.looseNumbers && /^(float8|numeric)$/.test(typeOf(cast) ?? '') && !at(cast, 'typeName', 'typmods'));
    if (redundant) return normalise(cast.arg, scope);
  }
  let node = value;
  if (isTree(select)) scope = { ...scope, only: scope.inQuery ? undefined : onlyRelation(select), inQuery: true };
  if (isTree(call)) node = { FuncCall: normaliseCall(call) };
  if (isTree(column) && list(column.fields).length === 2 && wordsOf(column.fields)[0] === scope.only) {
    node = { ColumnRef: { fields: list(column.fields).slice(1) } };
  }
  // Versions differ in when they spell out a column name that the server chose.
  if (isTree(result) && /^(\?column\?|extract|date_part)$/.test(String(result.name)))
    node = { ResTarget: { ...result, name: undefined } };
  return Object.fromEntries(
    Object.entries(node)
      .filter(
        ([name, child]) =>
          child !== undefined && !/location$|^(funcformat|stmt_len|r?(expr_)?list_(start|end))$/.test(name),
      )
      .map(([name, child]) => [name, normalise(child, scope)]),
  );
}

/** Within one version, only parentheses and casts can differ between spellings. This spares loading the parser. */
const skeleton = (text: string): string => text.replace(/[()]|::text/g, '');

async function isEquivalent(prop: string, a: unknown, b: unknown, versions: Record<Side, number>): Promise<boolean> {
  const wrap = AS_STATEMENT[prop];
  if (!wrap || typeof a !== 'string' || typeof b !== 'string') return false;
  if (versions.publisher === versions.subscriber && skeleton(a) !== skeleton(b)) return false;
  const straddles14 = versions.publisher < 14 !== versions.subscriber < 14;
  const scope = { looseNumbers: straddles14 && [a, b].every((text) => /\b(EXTRACT|date_part)\(/.test(text)) };
  const parse = await loadParser();
  try {
    // Procedures' parameters are printed with IN from 14 on.
    const [left, right] = [a, b].map((text) =>
      JSON.stringify(normalise(parse(wrap(text)), scope)).replaceAll('FUNC_PARAM_DEFAULT', 'FUNC_PARAM_IN'),
    );
    return left === right;
  } catch {
    // Syntax that the parser does not know stays a difference.
    return false;
  }
}

/** Each version ships its own release of an extension, and 17 brought a new privilege. */
function acrossVersions(
  object: SchemaObject,
  other: SchemaObject | undefined,
  versions: Record<Side, number>,
): SchemaObject {
  if (versions.publisher === versions.subscriber) return object;
  if (object.kind === 'extension') {
    const version = (other?.props as { version?: string } | undefined)?.version ?? null;
    return { ...object, props: { ...object.props, version }, comment: other?.comment };
  }
  const isMaintain = ({ privilege }: { privilege: string }): boolean => privilege === 'MAINTAIN';
  if (!object.grants || Math.min(versions.publisher, versions.subscriber) >= 17) return object;
  return {
    ...object,
    grants: [...object.grants.filter((grant) => !isMaintain(grant)), ...(other?.grants?.filter(isMaintain) ?? [])],
  };
}

/** The publisher's schema, spelled as the subscriber spells it wherever the two mean the same. */
export async function respell(publisher: Schema, subscriber: Schema, versions: Record<Side, number>): Promise<Schema> {
  const objects: SchemaObject[] = [];
  for (const original of publisher) {
    const other = subscriber.get(original.key);
    let object = acrossVersions(original, other, versions);
    if (other?.kind === 'user mapping' && [object, other].some((each) => (each as UserMapping).facts.isHidden))
      object = { ...object, props: other.props };
    if (other?.kind === object.kind && !sameDefinition(object, other)) {
      const props: Tree = { ...object.props };
      for (const [name, value] of Object.entries(other.props)) {
        if (!isDeepStrictEqual(value, props[name]) && (await isEquivalent(name, value, props[name], versions)))
          props[name] = value;
      }
      object = { ...object, props };
    }
    objects.push(object);
  }
  return new Schema(objects);
}
