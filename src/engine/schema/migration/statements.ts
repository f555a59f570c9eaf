import { required } from '../../../core/error';
import { parseName, quoteIdent, quoteLiteral, withSuffix } from '../../../core/names';
import type { Context, Statement, Statements } from '../kind';
import { kindOf } from '../kinds';
import { placeholder, type View } from '../kinds/view';
import type { SchemaObject } from '../model';
import { privilegeStatements } from '../privileges';
import { sameDefinition } from '../sameness';
import { tidy } from '../tidy';
import type { Changes } from './changes';
import type { Action } from './graph';
import { byPriority } from './order';

export function toStatements(statements: Statements): Statement[] {
  return statements.flatMap(
    (statement) => (typeof statement === 'string' ? statement && { sql: statement } : statement) || [],
  );
}

function trimmings(from: SchemaObject | undefined, to: SchemaObject, { current }: Context): Statements {
  // A sequence that belongs to a column changes owner with its table.
  const followsTable = from && to.kind === 'sequence' && current.children(to.key).length > 0;
  // An extension arrives with its comment.
  const comment =
    (to.comment !== from?.comment || (!from && to.kind === 'schema' && to.name === 'public')) &&
    (from ?? to.kind !== 'extension');
  return [
    comment && `COMMENT ON ${to.target} IS ${quoteLiteral(to.comment ?? null)}`,
    ...privilegeStatements(kindOf(to), followsTable ? { ...from, owner: to.owner } : from, to),
  ];
}

function aside(object: SchemaObject): { what: string; schema: string; name: string } {
  const [schema = '', name = ''] = parseName(object.name);
  return {
    what: kindOf(object).asideAs ?? '',
    schema: quoteIdent(schema),
    name: quoteIdent(withSuffix(name, '_replaced')),
  };
}

export function ownStatements({ verb, object }: Action, context: Context & Changes, carried: boolean): Statements {
  const kind = kindOf(object);
  switch (verb) {
    case 'create':
      return [
        ...(carried ? [] : kind.create(object, context)),
        ...(kind.finish?.(object, context) ?? []),
        ...trimmings(undefined, object, context),
      ];
    case 'alter': {
      const from = required(context.current.get(object.key), object.key);
      const changed = context.converted.has(object.key) || !sameDefinition(from, object);
      return [...((changed && kind.alter?.(from, object, context)) || []), ...trimmings(from, object, context)];
    }
    case 'drop':
      if (carried) return [];
      if (kind.asideAs && context.target.has(object.key))
        return [
          ...(kind.companions?.(object) ?? []).map(
            ([what, name]) => `ALTER ${tidy(what)} RENAME TO ${quoteIdent(withSuffix(name, '_replaced'))}`,
          ),
          `ALTER ${kind.asideAs} ${object.name} RENAME TO ${aside(object).name}`,
        ];
      return kind.drop?.(object, context) ?? [`DROP ${object.target}`];
    case 'retire': {
      const { what, schema, name } = aside(object);
      return [`DROP ${what} ${schema}.${name}`];
    }
    case 'placeholder':
      return [placeholder(object as View)];
  }
}

function whatIsLost({ verb, object }: Action, { current, target, version, collateral }: Changes): string | undefined {
  const from = current.get(object.key);
  const to = target.get(object.key);
  if (!from || (verb !== 'drop' && verb !== 'alter')) return undefined;
  const unchanged = to && sameDefinition(from, to) && (verb === 'alter' || collateral.has(object.key));
  return unchanged ? undefined : kindOf(from).loses?.(from, to?.kind === from.kind ? to : undefined, version);
}

export function statementsOf(action: Action, context: Context & Changes): Statement[] {
  const displaced = [action, ...action.carried]
    .flatMap(({ verb, object }) => (verb === 'create' ? (object.slots ?? []) : []))
    .filter((name) => context.displaced.has(name));
  const statements = toStatements([
    ...displaced.map(
      (name) => `ALTER INDEX ${name} RENAME TO ${quoteIdent(withSuffix(parseName(name)[1] ?? '', '_replaced'))}`,
    ),
    ...ownStatements(action, context, false),
    ...action.carried.sort(byPriority).flatMap((part) => ownStatements(part, context, true)),
  ]);
  const [first] = statements;
  const lost = whatIsLost(action, context);
  if (first && lost) first.hazards = [{ kind: 'data-loss', message: `Destroys ${lost}.` }, ...(first.hazards ?? [])];
  return statements;
}
