import { quoteIdent, quoteIdents } from '../../../core/names';
import { words } from '../clauses';
import { defineKind } from '../kind';
import { keysOf, type RowSecurity } from '../tables';

interface PolicyProps {
  permissive: boolean;
  command: string;
  /** Empty for PUBLIC. */
  roles: string[];
  using: string | null;
  check: string | null;
}

export const policy = defineKind<PolicyProps & { policy: string }, PolicyProps>({
  name: 'policy',
  section: 'post-data',
  source: () => ({
    catalog: 'pg_policy',
    from: 'pg_policy p',
    oid: 'p.oid',
    relation: 'polrelid',
    deparsed: { using: 'pg_get_expr(polqual, polrelid)', check: 'pg_get_expr(polwithcheck, polrelid)' },
    plain: {
      policy: 'polname',
      permissive: 'polpermissive',
      command:
        "CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE' ELSE 'ALL' END",
      roles: 'ARRAY(SELECT pg_get_userbyid(r)::text FROM unnest(polroles) r WHERE r <> 0 ORDER BY pg_get_userbyid(r))',
    },
  }),
  build: (row, relation) => {
    const { permissive, command, roles, using, check } = row;
    return {
      name: `${relation.name}.${quoteIdent(row.policy)}`,
      target: `POLICY ${quoteIdent(row.policy)} ON ${relation.name}`,
      props: { permissive, command, roles, using, check },
      facts: {},
    };
  },
  create: ({ target, props }) => [
    words(
      `CREATE ${target}`,
      !props.permissive && 'AS RESTRICTIVE',
      `FOR ${props.command}`,
      props.roles.length && `TO ${quoteIdents(props.roles)}`,
      props.using && `USING (${props.using})`,
      props.check && `WITH CHECK (${props.check})`,
    ),
  ],
  roles: ({ props }) => props.roles,
});

const OFF = { enabled: false, forced: false };

function setRowSecurity(relation: string, from: RowSecurity['props'], to: RowSecurity['props']): (string | false)[] {
  return [
    from.enabled !== to.enabled && `ALTER TABLE ${relation} ${to.enabled ? 'ENABLE' : 'DISABLE'} ROW LEVEL SECURITY`,
    from.forced !== to.forced && `ALTER TABLE ${relation} ${to.forced ? '' : 'NO '}FORCE ROW LEVEL SECURITY`,
  ];
}

export const rowSecurity = defineKind<
  RowSecurity['props'] & RowSecurity['facts'],
  RowSecurity['props'],
  RowSecurity['facts']
>({
  name: 'row security',
  section: ({ key }, { current }) => (current.get<RowSecurity>(key)?.props.forced ? 'pre-data' : 'post-data'),
  restricts: () => true,
  source: () => ({
    catalog: 'pg_class',
    property: true,
    from: 'pg_class c',
    where: 'relrowsecurity OR relforcerowsecurity',
    oid: 'c.oid',
    relation: 'c.oid',
    plain: { enabled: 'relrowsecurity', forced: 'relforcerowsecurity' },
    facts: { ownerBypasses: '(SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE oid = relowner)' },
  }),
  build: ({ enabled, forced, ownerBypasses }, { name }) => ({
    name,
    props: { enabled, forced },
    facts: { ownerBypasses },
  }),
  create: ({ name, props }) => setRowSecurity(name, OFF, props),
  alter: (from, to) => setRowSecurity(to.name, from.props, to.props),
  drop: ({ name, props }) => setRowSecurity(name, props, OFF),
  // Without its policies it would hide every row.
  order: ({ name }, verb, { target }) =>
    verb === 'create' ? { afterCreating: keysOf(target.on(name, 'policy')) } : {},
});
