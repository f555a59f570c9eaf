import { quoteIdent } from '../../../core/names';
import { Session } from '../../connection/session';
import type { Schema, SchemaObject } from '../model';
import type { ExtensionProps } from '../kinds/extension';
import { kindOf } from '../kinds';
import { withoutLiterals } from '../tidy';

/** What the subscriber has to build with. */
export interface Abilities {
  version: number;
  roles: ReadonlySet<string>;
  /** `name` and `name version`, for those that the publisher has and the subscriber does not. */
  extensions: ReadonlySet<string>;
  /** Built-in functions and types that only the publisher's version has. */
  lacks: ReadonlySet<string>;
}

export const ROLES_QUERY = 'SELECT rolname AS name FROM pg_roles';
export const EXTENSIONS_QUERY = `SELECT name, version FROM pg_available_extension_versions`;
export const BUILT_INS_QUERY = `SELECT proname || '(' AS name FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace
  UNION SELECT typname FROM pg_type WHERE typnamespace = 'pg_catalog'::regnamespace AND typrelid = 0`;

/** Syntax, as the server prints it, by the version that brought it. */
const SYNTAX: [number, RegExp, string][] = [
  [13, /\bWITH TIES\b/, 'FETCH FIRST WITH TIES'],
  [14, /\b(SEARCH (DEPTH|BREADTH) FIRST|CYCLE [^()]+ SET |GROUP BY DISTINCT)/, 'SEARCH, CYCLE and GROUP BY DISTINCT'],
  [15, /\bNULLS NOT DISTINCT\b/, 'NULLS NOT DISTINCT'],
  [15, /\bON DELETE SET (NULL|DEFAULT) \(/, 'a column list for ON DELETE SET'],
  [15, /\bMERGE INTO\b/, 'MERGE'],
  [16, /\bJSON_(ARRAY|OBJECT)(AGG)?\(| IS (NOT )?JSON\b|\bSYSTEM_USER\b/, 'SQL/JSON constructors and SYSTEM_USER'],
  [17, /\bJSON(_(TABLE|EXISTS|QUERY|VALUE|SCALAR|SERIALIZE))?\(| AT LOCAL\b/, 'SQL/JSON query functions and AT LOCAL'],
  [18, /\bWITHOUT OVERLAPS\b|, PERIOD /, 'temporal keys'],
  [18, /\bNOT ENFORCED\b/, 'NOT ENFORCED constraints'],
  [19, /\bIGNORE NULLS\b|\bGRAPH_TABLE\b/, 'IGNORE NULLS and GRAPH_TABLE'],
];

const SQL_PROPS = ['sql', 'query', 'definition', 'body', 'expression', 'using', 'check', 'type', 'attributes'];

function lackedFeature(object: SchemaObject, schema: Schema, { version, lacks }: Abilities): string | undefined {
  const [since = 0, feature] = kindOf(object).requires?.(object, schema) || [];
  if (since > version) return `${feature}, which came with ${since}`;
  if (!lacks.size) return undefined;
  const props = object.props as Record<string, unknown>;
  const sql = withoutLiterals(
    SQL_PROPS.flatMap((name) =>
      typeof props[name] === 'string' || Array.isArray(props[name]) ? props[name] : [],
    ).join(' '),
  );
  const syntax = SYNTAX.find(([first, pattern]) => first > version && pattern.test(sql));
  if (syntax) return `${syntax[2]}, which came with ${syntax[0]}`;
  // Names of our own are always qualified. A bare word is a type only after a cast, or as a column's whole type.
  const used = [...sql.matchAll(/(?<![\w."])(\w+\()|::(\w+)\b(?!\.)/g)].map((match) => match[1] ?? match[2] ?? '');
  const builtIn = [...used, String(props.type).replace('[]', '')].find((name) => lacks.has(name));
  return builtIn && `the built-in ${builtIn.replace('(', '()')}`;
}

/** Why the subscriber cannot have this object, if it cannot. */
export function whyUnsupported(
  object: SchemaObject,
  schema: Schema,
  abilities: Abilities,
  privileges: boolean,
): string | undefined {
  const feature = lackedFeature(object, schema, abilities);
  if (feature) return `PostgreSQL ${abilities.version} lacks ${feature}`;
  if (object.kind === 'extension') {
    const { version } = object.props as ExtensionProps;
    const release = version ? `${object.name} ${version}` : object.name;
    if (abilities.extensions.size && !abilities.extensions.has(release))
      return `the subscriber's server has no files for extension ${release}`;
  }
  const named = privileges ? [object.owner, ...(object.grants ?? []).map(({ grantee }) => grantee)] : [];
  const role = [...(kindOf(object).roles?.(object) ?? []), ...named].find((name) => name && !abilities.roles.has(name));
  return role ? `the subscriber has no role "${role}"` : undefined;
}

/** From the rows of the queries above. The built-ins are the subscriber's and the publisher's. */
export function abilitiesOf(version: number, rows: readonly (unknown[] | undefined)[]): Abilities {
  const [roles = [], extensions = [], older = [], newer = []] = rows as { name: string; version?: string }[][];
  const has = new Set(older.map(({ name }) => name));
  return {
    version,
    roles: new Set(roles.map(({ name }) => name)),
    extensions: new Set(
      extensions.flatMap(({ name, version }) => [quoteIdent(name), `${quoteIdent(name)} ${version}`]),
    ),
    lacks: new Set(newer.map(({ name }) => name).filter((name) => !has.has(name))),
  };
}

export async function readAbilities(subscriber: Session, publisher: Session): Promise<Abilities> {
  const builtIns = subscriber.version < publisher.version ? [BUILT_INS_QUERY] : [];
  const [roles, extensions, older] = await subscriber.readBatch([ROLES_QUERY, EXTENSIONS_QUERY, ...builtIns]);
  const [newer] = builtIns.length ? await publisher.readBatch(builtIns) : [];
  return abilitiesOf(subscriber.version, [roles, extensions, older, newer]);
}
