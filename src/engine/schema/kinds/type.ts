import { isUserObject, qualified } from '../fragments';
import type { Kind, Source } from '../kind';

/** What enums, domains, composite types and range types have in common. */

export const TYPE_TRAITS = {
  section: 'needed',
  asideAs: 'TYPE',
  grantAs: 'TYPE',
  publicPrivilege: 'USAGE',
} satisfies Partial<Kind>;

export function typeSource(typtype: string, more: Partial<Source>): Source {
  return {
    catalog: 'pg_type',
    from: 'pg_type t',
    oid: 't.oid',
    owner: 'typowner',
    acl: 'typacl',
    ...more,
    where: `typtype = '${typtype}' AND ${isUserObject('pg_type', 't.oid', 'typnamespace')}`,
    aliases: [['pg_type', 'typarray'], ...(more.aliases ?? [])],
    deparsed: { name: qualified('typnamespace', 'typname'), ...more.deparsed },
  };
}

export function typeNames(name: string): { name: string; key: string; target: string; slots: string[] } {
  return { name, key: `type ${name}`, target: `TYPE ${name}`, slots: [name] };
}
