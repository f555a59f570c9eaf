import { isUserObject } from '../fragments';
import { defineKind } from '../kind';

export const schema = defineKind<{ name: string }, object>({
  name: 'schema',
  section: 'needed',
  grantAs: 'SCHEMA',
  source: () => ({
    catalog: 'pg_namespace',
    from: 'pg_namespace n',
    // That is the OID of the public schema, which may have been renamed.
    where: `n.oid = 2200 OR nspname = 'public' OR ${isUserObject('pg_namespace', 'n.oid', 'n.oid')}`,
    oid: 'n.oid',
    deparsed: { name: 'quote_ident(nspname)' },
    owner: 'nspowner',
    acl: 'nspacl',
  }),
  build: ({ name }) => ({ name, props: {}, facts: {} }),
  create: ({ name }) => [`CREATE SCHEMA ${name}`],
});
