import { quoteIdent } from '../../../core/names';
import { words } from '../clauses';
import { defineKind } from '../kind';
import { relationKey } from '../model';
import { familyOf, isPartitioned, keysOf, linksAbove, linksBelow } from '../tables';
import { addThenValidate, splitValidity, validation } from './constraint';
import { attachmentsBelow } from './index';

interface ForeignKeyRow {
  constraint: string;
  definition: string;
  referenced: string;
}

export const foreignKey = defineKind<
  ForeignKeyRow,
  { definition: string; valid: boolean },
  Omit<ForeignKeyRow, 'definition'>
>({
  name: 'foreign key',
  section: 'post-data',
  source: () => ({
    catalog: 'pg_constraint',
    from: 'pg_constraint k',
    // The server makes the copies for partitions, at either end.
    where: "contype = 'f' AND conparentid = 0",
    oid: 'k.oid',
    relation: 'conrelid',
    deparsed: { definition: 'pg_get_constraintdef(k.oid)', referenced: 'confrelid::regclass::text' },
    plain: { constraint: 'conname' },
  }),
  build: ({ constraint, definition, referenced }, relation) => ({
    name: `${relation.name}.${quoteIdent(constraint)}`,
    key: `constraint ${relation.name}.${quoteIdent(constraint)}`,
    target: `CONSTRAINT ${quoteIdent(constraint)} ON ${relation.name}`,
    needs: [relationKey(referenced)],
    props: splitValidity(definition),
    facts: { constraint: quoteIdent(constraint), referenced },
  }),
  create: ({ relation, props, facts }, context) => {
    // With a partitioned table at either end, only 18 can add it NOT VALID and then validate the partitions' copies.
    const plain =
      context.version < 18 && [relation, facts.referenced].some((table) => isPartitioned(context.target, table));
    const unchecked = !props.valid || props.definition.endsWith('NOT ENFORCED');
    if (!plain && !unchecked) return addThenValidate(relation, facts.constraint, props.definition);
    return [
      {
        sql: words(
          `ALTER TABLE ${relation} ADD CONSTRAINT ${facts.constraint} ${props.definition}`,
          !props.valid && 'NOT VALID',
        ),
        hazards: unchecked
          ? []
          : [{ kind: 'long-lock', message: `Blocks apply while it checks every row of ${relation}.` }],
      },
    ];
  },
  alterable: ({ props: from }, { props: to }) => from.definition === to.definition && to.valid,
  alter: (_from, { relation, facts }) => [validation(relation, facts.constraint)],
  drop: ({ relation, facts }) => [`ALTER TABLE ${relation} DROP CONSTRAINT ${facts.constraint}`],
  order: ({ needs, relation = '' }, verb, { current, target }) => {
    if (verb !== 'create') return {};
    const partitions = isPartitioned(target, relation) ? familyOf(target, relation).slice(1) : [];
    return {
      // A partitioned index is valid only once those of all partitions are attached.
      afterCreating: keysOf(attachmentsBelow(target, needs)),
      // It would take over a partition's own that fits it, and a partition that leaves must lose its copy first.
      afterDropping: keysOf([
        ...partitions.flatMap((table) => current.on(table, 'foreign key')),
        ...linksAbove(current, relation),
        ...linksBelow(current, relation),
      ]),
    };
  },
  requires: ({ relation, props }, schema) =>
    !props.valid && isPartitioned(schema, relation) && [18, 'NOT VALID foreign keys on partitioned tables'],
});
