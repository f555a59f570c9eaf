import { quoteIdent } from '../../../core/names';
import { alterForeignOptions, type Options, optionsClause, secretsLeftOut, words } from '../clauses';
import { foreignOptions, isUserObject } from '../fragments';
import { defineKind } from '../kind';
import type { SchemaObject } from '../model';

interface Row {
  server: string;
  role: string | null;
  options: Options;
  isHidden: boolean;
}

export type UserMapping = SchemaObject<Pick<Row, 'options'>, Pick<Row, 'role' | 'isHidden'>>;

/** Whose options pg_user_mappings shows to this role. */
export const MAPPING_IS_VISIBLE = `(current_setting('is_superuser')::bool OR CASE WHEN umuser = 0 THEN pg_has_role(srvowner, 'USAGE')
  ELSE usename = current_user AND (pg_has_role(srvowner, 'USAGE') OR has_server_privilege(srvid, 'USAGE')) END)`;

export const userMapping = defineKind<Row, UserMapping['props'], UserMapping['facts']>({
  name: 'user mapping',
  section: 'pre-data',
  source: () => ({
    catalog: 'pg_user_mapping',
    property: true,
    from: 'pg_user_mappings JOIN pg_foreign_server s ON s.oid = srvid',
    where: isUserObject('pg_foreign_server', 's.oid'),
    onlyIf: 'pg_user_mappings',
    oid: 'umid',
    deparsed: { server: 'quote_ident(s.srvname)' },
    plain: { role: 'CASE WHEN umuser <> 0 THEN usename END', options: foreignOptions('umoptions') },
    facts: { isHidden: `NOT ${MAPPING_IS_VISIBLE}` },
  }),
  build: ({ server, role, options, isHidden }) => ({
    name: `FOR ${role === null ? 'PUBLIC' : quoteIdent(role)} SERVER ${server}`,
    parent: `server ${server}`,
    props: { options },
    facts: { role, isHidden },
  }),
  create: ({ target, props, facts }) => [
    {
      sql: words(`CREATE ${target}`, optionsClause(null, props.options)),
      hazards: facts.isHidden
        ? [{ kind: 'may-fail', message: 'Its options are hidden from this role; set them by hand.' }]
        : secretsLeftOut(props.options),
    },
  ],
  alter: ({ props: from }, { target, props: to }) => {
    const hazards = secretsLeftOut(to.options?.filter((option) => !from.options?.includes(option)) ?? null);
    const sql = alterForeignOptions(`ALTER ${target}`, from.options, to.options);
    return [sql && { sql, hazards }];
  },
  // DROP SERVER does not take it along.
  carrier: ({ key }) => key,
  roles: ({ facts }) => (facts.role === null ? [] : [facts.role]),
});
