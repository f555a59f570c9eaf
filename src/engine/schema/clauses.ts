import { isDeepStrictEqual } from 'node:util';
import { unique } from '../../core/collections';
import { quoteIdent, quoteLiteral } from '../../core/names';
import type { Hazard } from '../plan/plan';
import type { SchemaObject } from './model';

// Pieces of DDL that several kinds share.

export type Options = string[] | null;

function splitOptions(options: Options): Map<string, string | undefined> {
  return new Map((options ?? []).map((option) => option.split(/=(.*)/s, 2) as [string, string | undefined]));
}

function optionList(options: Options): string {
  return [...splitOptions(options)].map(([name, value = '']) => `${name} = ${quoteLiteral(value)}`).join(', ');
}

export function withClause(options: Options): string | false {
  return Boolean(options?.length) && `WITH (${optionList(options)})`;
}

export function alterOptions(prefix: string, from: Options, to: Options): (string | false)[] {
  if (isDeepStrictEqual(from, to)) return [];
  const kept = splitOptions(to);
  const reset = [...splitOptions(from).keys()].filter((name) => !kept.has(name));
  return [
    reset.length > 0 && `${prefix} RESET (${reset.join(', ')})`,
    kept.size > 0 && `${prefix} SET (${optionList(to)})`,
  ];
}

/** The OPTIONS clause that turns `from` into `to`. */
export function optionsClause(from: Options, to: Options): string | false {
  const [before, after] = [splitOptions(from), splitOptions(to)];
  const changes = [
    ...[...before.keys()].filter((name) => !after.has(name)).map((name) => `DROP ${quoteIdent(name)}`),
    ...[...after].flatMap(([name, value]) =>
      value === undefined || value === before.get(name)
        ? []
        : `${before.has(name) ? 'SET ' : ''}${quoteIdent(name)} ${quoteLiteral(value)}`,
    ),
  ];
  return changes.length > 0 && `OPTIONS (${changes.join(', ')})`;
}

export function alterForeignOptions(prefix: string, from: Options, to: Options): string | false {
  const clause = optionsClause(from, to);
  return clause && `${prefix} ${clause}`;
}

export function secretsLeftOut(options: Options): Hazard[] {
  const names = [...splitOptions(options)].flatMap(([name, value]) => (value === undefined ? name : []));
  return names.length
    ? [{ kind: 'may-fail', message: `Secret options are not copied; set ${names.join(', ')} by hand.` }]
    : [];
}

export function alterColumnComments(
  relation: string,
  from: Record<string, string> | null,
  to: Record<string, string> | null,
): string[] {
  const [before, after] = [new Map(Object.entries(from ?? {})), new Map(Object.entries(to ?? {}))];
  return unique([...before.keys(), ...after.keys()])
    .filter((column) => before.get(column) !== after.get(column))
    .map(
      (column) => `COMMENT ON COLUMN ${relation}.${quoteIdent(column)} IS ${quoteLiteral(after.get(column) ?? null)}`,
    );
}

/** Joins the parts of a statement, leaving out those that do not apply. */
export function words(...parts: (string | false | null | undefined | 0)[]): string {
  return parts.filter(Boolean).join(' ');
}

export function block(lines: readonly string[]): string {
  return lines.length ? `(\n    ${lines.join(',\n    ')}\n)` : '()';
}

/** For kinds whose whole definition is one statement. */
export function createFromSql(object: SchemaObject<{ sql: string }>): string[] {
  return [object.props.sql];
}

const FIRING: Record<string, string> = { O: 'ENABLE', D: 'DISABLE', R: 'ENABLE REPLICA', A: 'ENABLE ALWAYS' };

export function firing(code: string): string {
  return FIRING[code] ?? 'ENABLE';
}

export function rewrites(relation: string | undefined): Hazard {
  return { kind: 'rewrite', message: `Rewrites ${relation}, and blocks apply and readers meanwhile.` };
}
