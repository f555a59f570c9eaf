import { quoteLiteral } from '../../../core/names';
import { words } from '../clauses';
import { defineKind } from '../kind';
import type { SchemaObject } from '../model';

export interface ExtensionProps {
  schema: string;
  /** Null when the servers' versions differ, since each ships its own release of an extension. */
  version: string | null;
}

const isOlder = (a: string | null, b: string | null): boolean =>
  (a ?? '').localeCompare(b ?? '', 'en', { numeric: true }) < 0;

type Extension = SchemaObject<ExtensionProps, { relocatable: boolean }>;

/** Extensions have no scripts for going back. */
const alterable = (from: Extension, to: Extension): boolean =>
  !isOlder(to.props.version, from.props.version) && (from.facts.relocatable || from.props.schema === to.props.schema);

export const extension = defineKind<
  ExtensionProps & Extension['facts'] & { name: string },
  ExtensionProps,
  Extension['facts']
>({
  name: 'extension',
  section: 'needed',
  source: () => ({
    catalog: 'pg_extension',
    from: 'pg_extension e',
    where: 'e.oid >= 16384',
    oid: 'e.oid',
    deparsed: { name: 'quote_ident(extname)', schema: 'extnamespace::regnamespace::text' },
    plain: { version: 'extversion' },
    facts: { relocatable: 'extrelocatable' },
  }),
  build: ({ name, schema, version, relocatable }) => ({ name, props: { schema, version }, facts: { relocatable } }),
  create: ({ name, props }) => [
    words(
      `CREATE EXTENSION ${name} WITH SCHEMA ${props.schema}`,
      props.version && `VERSION ${quoteLiteral(props.version)}`,
    ),
  ],
  alterable,
  alter: (from, { target, props }) => [
    from.props.schema !== props.schema && `ALTER ${target} SET SCHEMA ${props.schema}`,
    from.props.version !== props.version && `ALTER ${target} UPDATE TO ${quoteLiteral(props.version)}`,
  ],
  loses: (from, to) => (!to || !alterable(from, to) ? `any data of extension ${from.name}` : undefined),
});
