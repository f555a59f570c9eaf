import { quoteIdent, quoteLiteral } from '../../../core/names';
import type { Hazard } from '../../plan/plan';
import { alterOptions, withClause, words } from '../clauses';
import { columnNames, hasOptions, sorted } from '../fragments';
import {
  type Context,
  defineKind,
  type Migration,
  type Order,
  type Statement,
  type Statements,
  type Verb,
} from '../kind';
import { memberKey, relationKey, type Schema } from '../model';
import {
  alterTableToDrop,
  childLinks,
  type Constraint,
  type ConstraintFacts,
  type ConstraintProps,
  copiesInPartitions,
  createsTable,
  droppedAfterParents,
  droppedWithParent,
  familyOf,
  indexName,
  inheritedFrom,
  isPartitioned,
  keysOf,
  lineageOf,
  originalOf,
  parentLinks,
  tableOf,
} from '../tables';
import { tidy } from '../tidy';
import { indexBody, indexCarrier, indexOrder, isBuiltByPartition, leftoverIndex, waitsForDetach } from './index';

const NOT_VALID = / NOT VALID$/;

export function splitValidity(definition: string): { definition: string; valid: boolean } {
  return { definition: definition.replace(NOT_VALID, ''), valid: !NOT_VALID.test(definition) };
}

export function leftoverConstraint(
  relation: string | undefined,
  name: string,
  test = 'NOT convalidated',
): Statement['leftover'] {
  return {
    exists: `SELECT true FROM pg_constraint WHERE conrelid = to_regclass(${quoteLiteral(relation ?? '')}) AND quote_ident(conname) = ${quoteLiteral(name)} AND ${test}`,
    drop: `ALTER TABLE ${relation} DROP CONSTRAINT ${name}`,
  };
}

export const validation = (relation: string | undefined, name: string): Statement => ({
  sql: `ALTER TABLE ${relation} VALIDATE CONSTRAINT ${name}`,
  mode: 'later',
});

/** NOT VALID holds its strong lock for a moment; VALIDATE scans under one that lets apply go on. */
export function addThenValidate(relation: string | undefined, name: string, definition: string): Statements {
  const mayFail: Hazard = { kind: 'may-fail', message: `Fails while a row of ${relation} breaks it; catch up first.` };
  const add = `ALTER TABLE ${relation} ADD CONSTRAINT ${name} ${definition}`;
  return [
    { sql: `${add} NOT VALID`, shown: [add], leftover: leftoverConstraint(relation, name) },
    { ...validation(relation, name), shown: [], hazards: [mayFail] },
  ];
}

const validate = ({ relation, facts }: Constraint): Statement => validation(relation, quoteIdent(facts.constraint));

/** A child can have validated its copy of a check that is NOT VALID in the parent. */
function validCopies({ relation = '', props, facts }: Constraint, target: Schema): Constraint[] {
  return (props.valid ? [] : familyOf(target, relation))
    .flatMap((table) => target.get<Constraint>(memberKey('constraint', table, facts.constraint)) ?? [])
    .filter((copy) => copy.props.valid && !copy.facts.local);
}

function addCheck(check: Constraint, context: Context): Statements {
  const { relation, props, facts } = check;
  const name = quoteIdent(facts.constraint);
  const unchecked =
    createsTable(context, check) ||
    tableOf(context.target, relation)?.props.server ||
    props.definition.endsWith('NOT ENFORCED');
  return props.valid && !unchecked
    ? addThenValidate(relation, name, props.definition)
    : [
        words(`ALTER TABLE ${relation} ADD CONSTRAINT ${name} ${props.definition}`, !props.valid && 'NOT VALID'),
        ...validCopies(check, context.target).map(validate),
      ];
}

function addKey(key: Constraint, context: Context): Statements {
  const { relation, props, facts } = key;
  const name = quoteIdent(facts.constraint);
  const partitioned = isPartitioned(context.target, relation);
  const recurses = partitioned && !isBuiltByPartition(key, context.target);
  const add = `ALTER TABLE ${recurses ? '' : 'ONLY '}${relation} ADD CONSTRAINT ${name}`;
  const [, columns = '', deferral] = /^(.*?)( DEFERRABLE(?: INITIALLY DEFERRED)?)?$/s.exec(props.definition) ?? [];
  if (context.live(relation) && !partitioned && props.type !== 'x' && !columns.includes('WITHOUT OVERLAPS')) {
    return [
      {
        sql: `CREATE UNIQUE INDEX CONCURRENTLY ${name} ON ${relation} ${facts.indexBody}`,
        plain: `CREATE UNIQUE INDEX ${name} ON ${relation} ${facts.indexBody}`,
        mode: 'concurrently',
        leftover: leftoverIndex(indexName(key)),
      },
      `${add} ${props.type === 'p' ? 'PRIMARY KEY' : 'UNIQUE'} USING INDEX ${name}${deferral ?? ''}`,
    ];
  }
  const empty = (partitioned && !recurses) || (createsTable(context, key) && !context.live(relation));
  return [
    {
      sql: words(add, columns, props.type !== 'x' && withClause(props.options), deferral?.trim()),
      hazards: empty
        ? []
        : [{ kind: 'long-lock', message: `Blocks apply and readers while it builds an index on ${relation}.` }],
    },
  ];
}

function checkCarrier(check: Constraint, verb: Verb, migration: Migration): string | undefined {
  if (verb === 'drop') return droppedWithParent(migration, check, check.facts.constraint);
  const parents = check.facts.local ? [] : inheritedFrom(migration.target, check, check.facts.constraint);
  const changing = parents.find(({ key }) => verb === 'alter' || migration.creating(key));
  return (
    changing?.key ?? (parents.some(({ link }) => !link.props.bound) ? relationKey(check.relation ?? '') : undefined)
  );
}

function checkOrder(check: Constraint, verb: Verb, migration: Migration): Order {
  const { constraint: name } = check.facts;
  if (verb === 'drop') return { afterDropping: droppedAfterParents(migration, check, name) };
  const parents = inheritedFrom(migration.target, check, name);
  const validated = validCopies(check, migration.target).flatMap(({ relation = '' }) =>
    lineageOf(migration.target, relation),
  );
  // A new child must have the checks that its parent has, and gets those that the parent gains afterwards.
  return {
    beforeCreating: parents
      .filter(({ link, key }) => !migration.creating(key) && (link.props.bound ?? !createsTable(migration, check)))
      .map(({ link }) => link.key),
    afterCreating: keysOf([
      ...childLinks(migration.target, check.relation),
      ...validated.flatMap((table) => parentLinks(migration.target, table)),
    ]),
  };
}

type ConstraintRow = ConstraintFacts & Omit<ConstraintProps, 'valid'>;

/** CHECK, PRIMARY KEY, UNIQUE and EXCLUDE. */
export const constraint = defineKind<ConstraintRow, ConstraintProps, ConstraintFacts>({
  name: 'constraint',
  // Apply finds rows by the primary key. Rows in the backlog may predate a check, and so may any row one that is NOT VALID.
  section: (object, migration) =>
    object.props.type === 'p' && !waitsForDetach(object, migration)
      ? 'needed'
      : object.props.type === 'c' && object.props.valid && createsTable(migration, object)
        ? 'pre-data'
        : 'post-data',
  restricts: () => true,
  source: () => ({
    catalog: 'pg_constraint',
    from: 'pg_constraint k',
    where: "contype IN ('c', 'p', 'u', 'x')",
    oid: 'k.oid',
    relation: 'conrelid',
    aliases: [['pg_class', 'nullif(conindid, 0)']],
    deparsed: { definition: 'pg_get_constraintdef(k.oid)' },
    plain: {
      constraint: 'conname',
      type: 'contype',
      options: `CASE WHEN ${hasOptions('conindid')} THEN (SELECT ${sorted('reloptions')} FROM pg_class WHERE oid = conindid) END`,
      indexComment: `CASE WHEN conindid IN (SELECT objoid FROM pg_description WHERE objoid >= 16384 AND objsubid = 0) THEN
        (SELECT description FROM pg_description WHERE objoid = conindid AND classoid = 'pg_class'::regclass AND objsubid = 0) END`,
    },
    facts: {
      columns: columnNames('conrelid', 'conkey'),
      deferrable: 'condeferrable',
      local: 'conislocal',
      noInherit: 'connoinherit',
      isConditional: `contype = 'x' AND (SELECT indpred IS NOT NULL FROM pg_index WHERE indexrelid = conindid)`,
      indexBody: 'CASE WHEN conindid <> 0 THEN pg_get_indexdef(conindid) END',
    },
  }),
  build: (row, relation) => {
    const { type, options, indexComment, columns, deferrable, local, noInherit, isConditional } = row;
    const name = quoteIdent(row.constraint);
    return {
      name: `${relation.name}.${name}`,
      target: `CONSTRAINT ${name} ON ${relation.name}`,
      needs: type === 'p' ? columns.map((column) => memberKey('not null', relation.name, column)) : [],
      slots:
        type === 'c'
          ? []
          : [`${relation.schema}.${name}`, ...(type === 'p' ? [`primary key of ${relation.name}`] : [])],
      props: { type, ...splitValidity(row.definition), options, indexComment },
      facts: {
        constraint: row.constraint,
        columns,
        deferrable,
        local,
        noInherit,
        isConditional,
        indexBody: row.indexBody && indexBody(tidy(row.indexBody)),
      },
    };
  },
  create: (object, context) => (object.props.type === 'c' ? addCheck(object, context) : addKey(object, context)),
  finish: ({ slots, props }) => [
    props.indexComment !== null && `COMMENT ON INDEX ${slots?.[0]} IS ${quoteLiteral(props.indexComment)}`,
  ],
  alterable: ({ props: from }, { props: to }) => from.definition === to.definition && (to.valid || !from.valid),
  alter: ({ props: from }, object) => {
    const { slots, props: to } = object;
    return [
      from.valid !== to.valid && validate(object),
      ...alterOptions(`ALTER INDEX ${slots?.[0]}`, from.options, to.options),
      from.indexComment !== to.indexComment && `COMMENT ON INDEX ${slots?.[0]} IS ${quoteLiteral(to.indexComment)}`,
    ];
  },
  drop: ({ relation, facts }, context) => [
    `${alterTableToDrop(context, relation)} DROP CONSTRAINT ${quoteIdent(facts.constraint)}`,
  ],
  carrier: (object, verb, migration) =>
    (object.props.type === 'c' ? checkCarrier : indexCarrier)(object, verb, migration),
  // A partition's copy of a check cannot be dropped alone.
  replaces: (to, from, migration) =>
    from?.props.type === 'c' && migration.dropping(to.key)
      ? originalOf(migration, from, from.facts.constraint)
      : undefined,
  takesAlong: (object, migration) =>
    object.props.type === 'c' ? copiesInPartitions(migration, object, object.facts.constraint) : [],
  order: (object, verb, migration) => (object.props.type === 'c' ? checkOrder : indexOrder)(object, verb, migration),
  requires: ({ relation, props }, schema) =>
    props.type === 'x' && isPartitioned(schema, relation) && [17, 'exclusion constraints on partitioned tables'],
});
