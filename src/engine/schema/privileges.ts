import { quoteIdent } from '../../core/names';
import type { Kind } from './kind';
import type { Grant, SchemaObject } from './model';

export function defaultGrants({ publicPrivilege }: Kind): Grant[] {
  return publicPrivilege ? [{ grantee: null, privilege: publicPrivilege, grantable: false }] : [];
}

const identity = ({ grantee, privilege, grantable, column }: Grant): string =>
  JSON.stringify([grantee, privilege, grantable, column]);

export function grantChanges(from: Grant[] = [], to: Grant[] = []): Record<'revoke' | 'grant', Grant[]> {
  const without = (grants: Grant[], others: Grant[]): Grant[] => {
    const known = new Set(others.map(identity));
    return grants.filter((grant) => !known.has(identity(grant)));
  };
  return { revoke: without(from, to), grant: without(to, from) };
}

/** Takes an object's owner and grants from `from`, or from those of a new object, to those of `to`. */
export function privilegeStatements(kind: Kind, from: SchemaObject | undefined, to: SchemaObject): string[] {
  const on = `${kind.grantAs} ${to.kind === 'column' ? to.relation : to.kind === 'identity' ? to.slots?.[0] : to.name}`;
  const clause = ({ privilege, column }: Grant): string =>
    `${privilege}${column ? ` (${quoteIdent(column)})` : ''} ON ${on}`;
  const role = ({ grantee }: Grant): string => (grantee === null ? 'PUBLIC' : quoteIdent(grantee));
  const { revoke, grant } = to.grants
    ? grantChanges(from?.grants ?? defaultGrants(kind), to.grants)
    : { revoke: [], grant: [] };
  return [
    ...(to.owner && to.owner !== from?.owner ? [`ALTER ${to.target} OWNER TO ${quoteIdent(to.owner)}`] : []),
    ...revoke.map((each) => `REVOKE ${clause(each)} FROM ${role(each)}`),
    ...grant.map((each) => `GRANT ${clause(each)} TO ${role(each)}${each.grantable ? ' WITH GRANT OPTION' : ''}`),
  ];
}
