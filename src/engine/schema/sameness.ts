import { isDeepStrictEqual } from 'node:util';
import type { SchemaObject } from './model';
import { grantChanges } from './privileges';

export function sameDefinition(a: SchemaObject, b: SchemaObject): boolean {
  return a.kind === b.kind && a.relation === b.relation && isDeepStrictEqual(a.props, b.props);
}

function samePrivileges(a: SchemaObject, b: SchemaObject): boolean {
  const { revoke, grant } = grantChanges(a.grants, b.grants);
  return a.owner === b.owner && !revoke.length && !grant.length;
}

export function isSame(a: SchemaObject, b: SchemaObject, privileges = false): boolean {
  return a === b || (sameDefinition(a, b) && a.comment === b.comment && (!privileges || samePrivileges(a, b)));
}

/** The names of what differs, for a reader. */
export function changedAspects(a: SchemaObject, b: SchemaObject, privileges: boolean): string[] {
  if (a.kind !== b.kind) return ['kind'];
  const [from, to] = [a.props, b.props] as [Record<string, unknown>, Record<string, unknown>];
  const props = Object.keys(to)
    .filter((name) => !isDeepStrictEqual(from[name], to[name]))
    .map((name) =>
      name === 'sql' || name === 'body' ? 'definition' : name.replace(/[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`),
    );
  return [
    ...(a.relation === b.relation ? [] : ['table']),
    ...props,
    ...(a.comment === b.comment ? [] : ['comment']),
    ...(!privileges || samePrivileges(a, b) ? [] : ['owner or grants']),
  ];
}
