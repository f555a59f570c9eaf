import { quoteLiteral } from '../../../core/names';
import { alterForeignOptions, type Options, optionsClause, secretsLeftOut, words } from '../clauses';
import { foreignOptions, functionName, isUserObject, sorted } from '../fragments';
import { defineKind } from '../kind';
import { MAPPING_IS_VISIBLE } from './userMapping';

interface WrapperProps {
  functions: string;
  options: Options;
}

export const foreignDataWrapper = defineKind<WrapperProps & { name: string }, WrapperProps>({
  name: 'foreign data wrapper',
  section: 'pre-data',
  grantAs: 'FOREIGN DATA WRAPPER',
  source: () => ({
    catalog: 'pg_foreign_data_wrapper',
    from: 'pg_foreign_data_wrapper w',
    where: isUserObject('pg_foreign_data_wrapper', 'w.oid'),
    oid: 'w.oid',
    deparsed: {
      name: 'quote_ident(fdwname)',
      functions: `coalesce('HANDLER ' || ${functionName('fdwhandler')}, 'NO HANDLER') || ' ' ||
        coalesce('VALIDATOR ' || ${functionName('fdwvalidator')}, 'NO VALIDATOR')`,
    },
    plain: { options: foreignOptions('fdwoptions') },
    owner: 'fdwowner',
    acl: 'fdwacl',
  }),
  build: ({ name, functions, options }) => ({ name, props: { functions, options }, facts: {} }),
  create: ({ target, props }) => [
    {
      sql: words(`CREATE ${target}`, props.functions, optionsClause(null, props.options)),
      hazards: secretsLeftOut(props.options),
    },
  ],
  alter: ({ props: from }, { target, props: to }) => [
    words(`ALTER ${target}`, to.functions, optionsClause(from.options, to.options)),
  ],
});

interface ServerProps {
  wrapper: string;
  type: string | null;
  version: string | null;
  options: Options;
}

const isAlterable = (from: ServerProps, to: ServerProps): boolean =>
  from.wrapper === to.wrapper && from.type === to.type;

export const foreignServer = defineKind<
  ServerProps & { name: string; hasSecrets: boolean },
  ServerProps,
  { hasSecrets: boolean }
>({
  name: 'server',
  section: 'pre-data',
  grantAs: 'FOREIGN SERVER',
  source: () => ({
    catalog: 'pg_foreign_server',
    from: 'pg_foreign_server s JOIN pg_foreign_data_wrapper w ON w.oid = srvfdw',
    where: isUserObject('pg_foreign_server', 's.oid'),
    oid: 's.oid',
    deparsed: { name: 'quote_ident(srvname)', wrapper: 'quote_ident(fdwname)' },
    plain: { type: 'srvtype', version: 'srvversion', options: foreignOptions('srvoptions') },
    facts: {
      hasSecrets: `EXISTS (SELECT FROM unnest(${foreignOptions('srvoptions')}) o WHERE o !~ '=') OR EXISTS (SELECT FROM pg_user_mappings WHERE srvid = s.oid
        AND (NOT ${MAPPING_IS_VISIBLE} OR ${foreignOptions('umoptions')} IS DISTINCT FROM ${sorted('umoptions')}))`,
    },
    owner: 'srvowner',
    acl: 'srvacl',
  }),
  build: ({ name, wrapper, type, version, options, hasSecrets }) => ({
    name,
    props: { wrapper, type, version, options },
    facts: { hasSecrets },
  }),
  create: ({ target, props }) => [
    {
      sql: words(
        `CREATE ${target}`,
        props.type !== null && `TYPE ${quoteLiteral(props.type)}`,
        props.version !== null && `VERSION ${quoteLiteral(props.version)}`,
        `FOREIGN DATA WRAPPER ${props.wrapper}`,
        optionsClause(null, props.options),
      ),
      hazards: secretsLeftOut(props.options),
    },
  ],
  alterable: ({ props: from }, { props: to }) => isAlterable(from, to),
  loses: (from, to) =>
    from.facts.hasSecrets && !(to && isAlterable(from.props, to.props))
      ? `the passwords of server ${from.name} and its user mappings`
      : undefined,
  alter: ({ props: from }, { target, props: to }) => [
    from.version !== to.version && `ALTER ${target} VERSION ${quoteLiteral(to.version)}`,
    alterForeignOptions(`ALTER ${target}`, from.options, to.options),
  ],
});
