import { listSome, quoteLiteral } from '../../../core/names';
import { block } from '../clauses';
import { defineKind } from '../kind';
import type { SchemaObject } from '../model';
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

/** The subscriber's labels, with the publisher's new ones in their places. */
export function mergeLabels(from: SchemaObject, to: SchemaObject): SchemaObject {
  const labels = [...(from.props as EnumProps).labels];
  let next = labels.length;
  for (const label of (to.props as EnumProps).labels.toReversed()) {
    if (labels.includes(label)) next = labels.indexOf(label);
    else labels.splice(next, 0, label);
  }
  return { ...to, props: { labels } };
}

/** A note for when one label is missing and another is extra. Once the new one is added, it is too late to rename. */
export function possibleRelabelling(from: SchemaObject | undefined, to: SchemaObject | undefined): string[] {
  if (from?.kind !== 'enum' || to?.kind !== 'enum') return [];
  const [own, wanted] = [(from.props as EnumProps).labels, (to.props as EnumProps).labels];
  const gone = own.find((label) => !wanted.includes(label));
  const added = wanted.find((label) => !own.includes(label));
  if (gone === undefined || added === undefined) return [];
  const [old, label] = [quoteLiteral(gone), quoteLiteral(added)];
  return [
    `Label ${label} of ${to.name} is taken to be new. If it is ${old} renamed and no pending row has ${old}, first run ALTER TYPE ${to.name} RENAME VALUE ${old} TO ${label} on the subscriber, which changes its old rows too.`,
  ];
}
