import { quoteIdent } from '../../../core/names';
import { words } from '../clauses';
import { convert } from '../conversion';
import { collationName, isUserObject, qualified } from '../fragments';
import { defineKind, type Migration, type Order } from '../kind';
import type { Schema } from '../model';
import { sameDefinition } from '../sameness';
import { splitValidity } from './constraint';
import { TYPE_TRAITS, typeNames, typeSource } from './type';

export interface DomainProps {
  type: string;
  collation: string | null;
  expression: string | null;
  notNull: boolean;
}

/** The columns that hold the domain inside an array, a range or a composite type. The server cannot check a new rule on those. */
function nestedIn(schema: Schema, key: string, isInside = false): string[] {
  return schema.dependents(key).flatMap((user) => {
    const inside = isInside || Boolean((user.props as { type?: string }).type?.endsWith('[]'));
    if (user.kind === 'domain') return nestedIn(schema, user.key, inside);
    if (user.kind === 'composite type' || user.kind === 'range type') return nestedIn(schema, user.key, true);
    return inside && (user.kind === 'column' || user.kind === 'materialized view') ? user.key : [];
  });
}

const whileNested = (key: string, { current, target }: Pick<Migration, 'current' | 'target'>): string | undefined =>
  nestedIn(current, key).some((column) => target.has(column)) ? key : undefined;

function beforeNesting(key: string, { current, target, ...migration }: Migration): Order {
  return {
    beforeCreating: nestedIn(target, key),
    afterDropping: migration.creating(key) ? [] : nestedIn(current, key),
  };
}

export const domain = defineKind<DomainProps & { name: string }, DomainProps>({
  ...TYPE_TRAITS,
  name: 'domain',
  source: () =>
    typeSource('d', {
      deparsed: {
        type: 'format_type(typbasetype, typtypmod)',
        collation: collationName('t.typcollation', 't.typbasetype'),
        expression: 'pg_get_expr(typdefaultbin, 0)',
      },
      plain: { notNull: 'typnotnull' },
    }),
  build: ({ name, type, collation, expression, notNull }) => ({
    ...typeNames(name),
    target: `DOMAIN ${name}`,
    props: { type, collation, expression, notNull },
    facts: {},
  }),
  create: ({ target, props }) => [
    words(
      `CREATE ${target} AS ${props.type}`,
      props.collation && `COLLATE ${props.collation}`,
      props.expression && `DEFAULT ${props.expression}`,
      props.notNull && 'NOT NULL',
    ),
  ],
  alterable: ({ props: from }, { props: to }) => from.type === to.type && from.collation === to.collation,
  alter: ({ props: from }, { target, props: to }) => [
    from.expression !== to.expression &&
      `ALTER ${target} ${to.expression ? `SET DEFAULT ${to.expression}` : 'DROP DEFAULT'}`,
    from.notNull !== to.notNull && `ALTER ${target} ${to.notNull ? 'SET' : 'DROP'} NOT NULL`,
  ],
  replaces: (to, from, schemas) =>
    from && to.props.notNull && !from.props.notNull ? whileNested(to.key, schemas) : undefined,
  loses: (from, to) =>
    to && convert(from.props.type, to.props.type).alters
      ? `precision in every column of domain ${from.name}`
      : undefined,
});

interface ConstraintRow {
  domain: string;
  constraint: string;
  definition: string;
}

/** One that is not spares the old values, so it must come after the copy. */
const isValid = ({ definition }: { definition: string }): boolean => splitValidity(definition).valid;

export const domainConstraint = defineKind<ConstraintRow, { definition: string }, Omit<ConstraintRow, 'definition'>>({
  name: 'domain constraint',
  section: ({ parent = '', props }, migration) =>
    migration.creating(parent) && isValid(props) ? 'pre-data' : 'post-data',
  restricts: () => true,
  source: () => ({
    catalog: 'pg_constraint',
    from: 'pg_constraint c JOIN pg_type t ON t.oid = contypid',
    where: `contypid <> 0 AND contype = 'c' AND ${isUserObject('pg_type', 't.oid', 'typnamespace')}`,
    oid: 'c.oid',
    deparsed: { domain: qualified('typnamespace', 'typname'), definition: 'pg_get_constraintdef(c.oid)' },
    plain: { constraint: 'conname' },
  }),
  build: (row) => ({
    name: `${row.domain}.${quoteIdent(row.constraint)}`,
    target: `CONSTRAINT ${quoteIdent(row.constraint)} ON DOMAIN ${row.domain}`,
    parent: `type ${row.domain}`,
    props: { definition: row.definition },
    facts: { domain: row.domain, constraint: quoteIdent(row.constraint) },
  }),
  create: ({ props, facts }) => [`ALTER DOMAIN ${facts.domain} ADD CONSTRAINT ${facts.constraint} ${props.definition}`],
  replaces: (to, from, schemas) =>
    !isValid(to.props) || (from && sameDefinition(from, to)) ? undefined : whileNested(to.parent ?? '', schemas),
  order: ({ parent = '', props }, verb, migration) =>
    verb === 'create' && isValid(props) ? beforeNesting(parent, migration) : {},
  drop: ({ facts }) => [`ALTER DOMAIN ${facts.domain} DROP CONSTRAINT ${facts.constraint}`],
});
