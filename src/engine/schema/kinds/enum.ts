import { listSome, quoteLiteral } from '../../../core/names';
import { block } from '../clauses';
import { defineKind } from '../kind';
import { TYPE_TRAITS, typeNames, typeSource } from './type';

export interface EnumProps {
  labels: string[];
}

export const enumType = defineKind<EnumProps & { name: string }, EnumProps>({
  ...TYPE_TRAITS,
  name: 'enum',
  source: () =>
    typeSource('e', {
      plain: { labels: 'ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder)' },
    }),
  build: ({ name, labels }) => ({ ...typeNames(name), props: { labels }, facts: {} }),
  create: ({ name, props }) => [`CREATE TYPE ${name} AS ENUM ${block(props.labels.map(quoteLiteral))}`],
  // Labels can be added, but neither removed nor moved.
  alterable: ({ props: from }, { props: to }) => {
    const kept = to.labels.filter((label) => from.labels.includes(label));
    return from.labels.every((label, i) => kept[i] === label);
  },
  alter: ({ props: from }, { target, props: to }) =>
    to.labels.map((label, i) => {
      const next = to.labels.slice(i).find((other) => from.labels.includes(other));
      const place = next === undefined ? '' : ` BEFORE ${quoteLiteral(next)}`;
      // A new label cannot be used until it is committed.
      return next !== label && { sql: `ALTER ${target} ADD VALUE ${quoteLiteral(label)}${place}`, mode: 'alone' };
    }),
  loses: (from, to) => {
    const gone = to ? from.props.labels.filter((label) => !to.props.labels.includes(label)) : [];
    return gone.length ? `the labels ${listSome(gone.map(quoteLiteral))} of ${from.name}` : undefined;
  },
});
