import { quoteIdent } from '../../../core/names';
import { defineKind } from '../kind';
import { constraintOf, indexKey } from './indexAttachment';

export const cluster = defineKind<{ index: string; constraint: string | null }, { index: string }>({
  name: 'cluster',
  section: 'post-data',
  source: () => ({
    catalog: 'pg_class',
    property: true,
    from: 'pg_index i JOIN pg_class c ON c.oid = indexrelid',
    where: 'indisclustered',
    oid: 'indexrelid',
    relation: 'indrelid',
    plain: { index: 'relname', constraint: constraintOf('i') },
  }),
  build: ({ index, constraint }, { name, schema }) => ({
    name,
    needs: [indexKey(name, `${schema}.${quoteIdent(index)}`, constraint)],
    props: { index: quoteIdent(index) },
    facts: {},
  }),
  create: ({ name, props }) => [`ALTER TABLE ${name} CLUSTER ON ${props.index}`],
  drop: ({ name }) => [`ALTER TABLE ${name} SET WITHOUT CLUSTER`],
});
