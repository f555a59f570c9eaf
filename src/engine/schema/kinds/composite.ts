import { alterColumnComments, block } from '../clauses';
import { collationName, columnComments } from '../fragments';
import { defineKind } from '../kind';
import { TYPE_TRAITS, typeNames, typeSource } from './type';

interface CompositeProps {
  attributes: string[];
  comments: Record<string, string> | null;
}

const isPrefix = (from: CompositeProps, to: CompositeProps): boolean =>
  from.attributes.every((attribute, i) => to.attributes[i] === attribute);

export const compositeType = defineKind<CompositeProps & { name: string }, CompositeProps>({
  ...TYPE_TRAITS,
  name: 'composite type',
  source: () =>
    typeSource('c', {
      from: "pg_type t JOIN pg_class c ON c.oid = typrelid AND relkind = 'c'",
      onlyIf: "pg_class WHERE relkind = 'c'",
      aliases: [['pg_class', 'typrelid']],
      deparsed: {
        attributes: `ARRAY(SELECT concat_ws(' ', quote_ident(attname), format_type(atttypid, atttypmod),
            'COLLATE ' || ${collationName('attcollation', 'atttypid')})
          FROM pg_attribute WHERE attrelid = typrelid AND NOT attisdropped ORDER BY attnum)`,
      },
      plain: { comments: columnComments('typrelid') },
    }),
  build: ({ name, attributes, comments }) => ({ ...typeNames(name), props: { attributes, comments }, facts: {} }),
  create: ({ name, props }) => [
    `CREATE TYPE ${name} AS ${block(props.attributes)}`,
    ...alterColumnComments(name, null, props.comments),
  ],
  // A value travels as its fields in order, so order counts here, unlike in a table.
  alterable: (from, to) => isPrefix(from.props, to.props),
  alter: ({ props: from }, { name, props: to }) => [
    ...to.attributes.slice(from.attributes.length).map((attribute) => `ALTER TYPE ${name} ADD ATTRIBUTE ${attribute}`),
    ...alterColumnComments(name, from.comments, to.comments),
  ],
  loses: (from, to) =>
    to && !isPrefix(from.props, to.props) ? `the meaning of stored values of ${from.name}` : undefined,
});
