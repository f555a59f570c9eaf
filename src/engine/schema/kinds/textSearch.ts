import { block, createFromSql } from '../clauses';
import { functionName, isUserObject, parameterList, qualified } from '../fragments';
import { defineKind, type Kind, type Source } from '../kind';
import type { KindName } from '../model';

/** Each of these catalogs starts its column names with one prefix. */
function source(catalog: string, prefix: string, deparsed: Record<string, string>, owned: boolean): Source {
  return {
    catalog,
    from: `${catalog} t`,
    where: isUserObject(catalog, 't.oid', `${prefix}namespace`),
    oid: 't.oid',
    deparsed: { name: qualified(`${prefix}namespace`, `${prefix}name`), ...deparsed },
    owner: owned ? `${prefix}owner` : undefined,
  };
}

const nameOf = (catalog: string, prefix: string, oid: string): string =>
  `(SELECT ${qualified(`${prefix}namespace`, `${prefix}name`)} FROM ${catalog} WHERE oid = ${oid})`;

function byParameters(kind: KindName, catalog: string, prefix: string, parameters: string, owned = false): Kind {
  return defineKind<{ name: string; parameters: string }, { sql: string }>({
    name: kind,
    section: 'pre-data',
    source: () => source(catalog, prefix, { parameters }, owned),
    build: (row) => ({
      name: row.name,
      props: { sql: `CREATE ${kind.toUpperCase()} ${row.name} ${block([row.parameters])}` },
      facts: {},
    }),
    create: createFromSql,
  });
}

export const textSearchParser = byParameters(
  'text search parser',
  'pg_ts_parser',
  'prs',
  parameterList({
    START: functionName('prsstart'),
    GETTOKEN: functionName('prstoken'),
    END: functionName('prsend'),
    HEADLINE: functionName('prsheadline'),
    LEXTYPES: functionName('prslextype'),
  }),
);

export const textSearchTemplate = byParameters(
  'text search template',
  'pg_ts_template',
  'tmpl',
  parameterList({ INIT: functionName('tmplinit'), LEXIZE: functionName('tmpllexize') }),
);

export const textSearchDictionary = byParameters(
  'text search dictionary',
  'pg_ts_dict',
  'dict',
  `concat_ws(', ', 'TEMPLATE = ' || ${nameOf('pg_ts_template', 'tmpl', 'dicttemplate')}, dictinitoption)`,
  true,
);

interface ConfigurationProps {
  parser: string;
  /** Each is `token WITH dictionaries`. */
  mappings: string[];
}

export const textSearchConfiguration = defineKind<ConfigurationProps & { name: string }, ConfigurationProps>({
  name: 'text search configuration',
  section: 'pre-data',
  source: () =>
    source(
      'pg_ts_config',
      'cfg',
      {
        parser: nameOf('pg_ts_parser', 'prs', 'cfgparser'),
        mappings: `ARRAY(SELECT quote_ident(alias) || ' WITH ' || string_agg(${nameOf('pg_ts_dict', 'dict', 'mapdict')}, ', ' ORDER BY mapseqno)
          FROM pg_ts_config_map JOIN ts_token_type(cfgparser) ON tokid = maptokentype WHERE mapcfg = t.oid GROUP BY tokid, alias ORDER BY tokid)`,
      },
      true,
    ),
  build: ({ name, parser, mappings }) => ({ name, props: { parser, mappings }, facts: {} }),
  create: ({ target, props }) => [
    `CREATE ${target} (PARSER = ${props.parser})`,
    ...props.mappings.map((mapping) => `ALTER ${target} ADD MAPPING FOR ${mapping}`),
  ],
  alterable: (from, to) => from.props.parser === to.props.parser,
  alter: ({ props: from }, { target, props: to }) => [
    ...from.mappings.map(
      (mapping) => !to.mappings.includes(mapping) && `ALTER ${target} DROP MAPPING FOR ${mapping.split(' WITH ')[0]}`,
    ),
    ...to.mappings.map((mapping) => !from.mappings.includes(mapping) && `ALTER ${target} ADD MAPPING FOR ${mapping}`),
  ],
});
