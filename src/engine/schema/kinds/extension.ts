import { quoteLiteral } from '../../../core/names';
import { words } from '../clauses';
import { defineKind } from '../kind';

export interface ExtensionProps {
  schema: string;
  /** Null when the servers' versions differ, since each ships its own release of an extension. */
  version: string | null;
}

const isOlder = (a: string | null, b: string | null): boolean =>
  (a ?? '').localeCompare(b ?? '', 'en', { numeric: true }) < 0;

export const extension = defineKind<ExtensionProps & { name: string }, ExtensionProps>({
  name: 'extension',
  section: 'needed',
  source: () => ({
    catalog: 'pg_extension',
    from: 'pg_extension e',
    where: 'e.oid >= 16384',
    oid: 'e.oid',
    deparsed: { name: 'quote_ident(extname)', schema: 'extnamespace::regnamespace::text' },
    plain: { version: 'extversion' },
  }),
  build: ({ name, schema, version }) => ({ name, props: { schema, version }, facts: {} }),
  create: ({ name, props }) => [
    words(
      `CREATE EXTENSION ${name} WITH SCHEMA ${props.schema}`,
      props.version && `VERSION ${quoteLiteral(props.version)}`,
    ),
  ],
  // Extensions have no scripts for going back.
  alterable: (from, to) => !isOlder(to.props.version, from.props.version),
  alter: (from, { target, props }) => [
    from.props.schema !== props.schema && `ALTER ${target} SET SCHEMA ${props.schema}`,
    from.props.version !== props.version && `ALTER ${target} UPDATE TO ${quoteLiteral(props.version)}`,
  ],
  loses: (from, to) =>
    !to || isOlder(to.props.version, from.props.version) ? `any data of extension ${from.name}` : undefined,
});
