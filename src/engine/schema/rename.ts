import { LensError } from '../../core/error';
import { findTable, parseName, qualify, quoteIdent } from '../../core/names';
import type { Difference } from './difference';
import { memberKey, Schema, type SchemaObject } from './model';
import { type Column, familyOf, nameOfNotNull, type NotNull, partitionRoot } from './tables';

export interface Rename {
  /** Qualified and quoted. */
  table: string;
  from: string;
  to: string;
}

/** Reads `table.old=new`. */
export function parseRename(text: string, schema: Schema): Rename {
  const [, left, right = ''] = /^((?:"[^"]*"|[^"=])+)=(.+)$/s.exec(text) ?? [];
  const path = left ? parseName(left) : [];
  const [from, [to, extra] = []] = [path.pop(), left ? parseName(right) : []];
  if (!from || !to || extra || !path.length)
    throw new LensError('input', `${text} is not a rename; write table.old_name=new_name.`);
  const tables = [...schema]
    .filter(({ kind }) => kind === 'table')
    .map(({ name }) => {
      const [namespace = '', bare = ''] = parseName(name);
      return { schema: namespace, name: bare };
    });
  // A partition's columns can only be renamed at the top.
  return {
    table: partitionRoot(schema, qualify(findTable(path.map(quoteIdent).join('.'), tables, 'the tables that differ'))),
    from,
    to,
  };
}

export function formatRename({ table, from, to }: Rename): string {
  return `${table}.${quoteIdent(from)}=${quoteIdent(to)}`;
}

/** Each new column with each dropped one that it could be. */
export function possibleRenames(differences: readonly Difference[], wanted: Schema): Rename[] {
  const atTop = differences.filter(({ relation = '' }) => partitionRoot(wanted, relation) === relation);
  return atTop.flatMap(({ id, relation: table = '', possiblyRenamedFrom = [] }) =>
    possiblyRenamedFrom.map((from) => ({ table, from, to: wanted.get<Column>(id)?.facts.column ?? '' })),
  );
}

export function renameStatement({ table, from, to }: Rename): string {
  return `ALTER TABLE ${table} RENAME COLUMN ${quoteIdent(from)} TO ${quoteIdent(to)}`;
}

const PARTS = ['column', 'default', 'not null', 'identity'] as const;

/** A NOT NULL constraint keeps the name that it got from the old column and table. */
export function keptName(notNull: NotNull, to: string, defaultName: string): Pick<NotNull, 'props' | 'facts'> {
  const { props, facts } = notNull;
  const kept = facts.named ? nameOfNotNull(notNull) : null;
  return {
    props: { ...props, constraint: kept === defaultName ? null : kept },
    facts: { ...facts, column: to, defaultName },
  };
}

/** The schema as it will be after the rename. `wanted` shows how definitions that name the column will then read. */
export function applyRename(schema: Schema, wanted: Schema, { table, from, to }: Rename): Schema {
  if (!schema.has(memberKey('column', table, from)) || schema.has(memberKey('column', table, to))) {
    throw new LensError(
      'input',
      `On the subscriber, ${table} must have a column ${quoteIdent(from)} and none named ${quoteIdent(to)} for this rename.`,
    );
  }
  const tables = familyOf(schema, table);
  const keys = new Map(
    [...tables].flatMap((name) =>
      PARTS.map((kind) => [memberKey(kind, name, from), memberKey(kind, name, to)] as const),
    ),
  );
  const rekey = (key: string): string => keys.get(key) ?? key;
  const respell = (text: string): string =>
    text.replace(/'[^']*'|(?:"[^"]*")+|\w+/g, (token) => (token === quoteIdent(from) ? quoteIdent(to) : token));
  return new Schema(
    [...schema].map((object): SchemaObject => {
      if (!keys.has(object.key) && !object.needs.some((need) => keys.has(need))) return object;
      const moved = {
        ...object,
        key: rekey(object.key),
        parent: object.parent && rekey(object.parent),
        needs: object.needs.map(rekey),
      };
      const name = `${object.relation}.${quoteIdent(to)}`;
      if (keys.has(object.key)) {
        return {
          ...moved,
          ...(object.kind === 'not null' &&
            keptName(object as NotNull, to, `${parseName(object.relation ?? '')[1]}_${to}_not_null`)),
          name,
          target: object.kind === 'column' ? `COLUMN ${name}` : object.target,
          ...(object.kind !== 'not null' && { facts: { ...object.facts, column: to } }),
        };
      }
      // The server renames the column inside whatever uses it. Where that gives the publisher's text, it is no difference.
      const goal = (wanted.get(object.key)?.props ?? {}) as Record<string, unknown>;
      const props = Object.entries(object.props).map(([prop, value]: [string, unknown]) => {
        const isRespelled = typeof value === 'string' && (respell(value) === goal[prop] || object.kind !== 'view');
        return [prop, isRespelled && prop !== 'type' ? respell(value) : value];
      });
      const { columns } = object.facts as { columns?: string[] };
      return {
        ...moved,
        props: Object.fromEntries(props) as object,
        facts: {
          ...object.facts,
          ...(columns && { columns: columns.map((column) => (column === from ? to : column)) }),
        },
      };
    }),
  );
}
