import { quoteIdent, quoteLiteral } from '../../../core/names';
import type { Hazard } from '../../plan/plan';
import { alterForeignOptions, alterOptions, rewrites, words } from '../clauses';
import { convert, isRelabelling, isSameFamily, usingExpression } from '../conversion';
import { collationName, foreignOptions } from '../fragments';
import { type Context, defineKind, type Statement, type Statements } from '../kind';
import { memberKey, relationKey, type Schema, type SchemaObject } from '../model';
import {
  alterTableToDrop,
  childLinks,
  type Column,
  type ColumnFacts,
  type ColumnProps,
  createsTable,
  type Default,
  droppedAfterParents,
  droppedWithParent,
  dropsTable,
  inheritedFrom,
  keysOf,
  parentLinks,
  partOf,
} from '../tables';

const storageName = (code: string): string =>
  `CASE ${code} WHEN 'p' THEN 'PLAIN' WHEN 'e' THEN 'EXTERNAL' WHEN 'm' THEN 'MAIN' ELSE 'EXTENDED' END`;

const ATTRDEF = 'FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum';

// A partitioned table stores nothing, so its partitions are asked.
export const MISSING_VALUE = `CASE WHEN atthasmissing THEN (attmissingval::text::text[])[1] WHEN c.relkind = 'p' THEN
  (SELECT min((leaf.attmissingval::text::text[])[1]) FROM pg_partition_tree(c.oid) tree
   JOIN pg_attribute leaf ON leaf.attrelid = tree.relid AND leaf.attname = a.attname AND leaf.atthasmissing) END`;

/**
 * Types without a default btree or hash operator class, and all that are made of them. Without the grouping the planner
 * expects millions of rows, and clearing a hash table for them takes longer than the rest of the diff.
 */
const WITHOUT_EQUALITY = `WITH RECURSIVE comparable AS (SELECT opcintype FROM pg_opclass WHERE opcdefault AND opcmethod IN (403, 405)),
  parts AS MATERIALIZED (SELECT part, array_agg(whole) AS wholes FROM (
      SELECT oid, CASE WHEN typlen = -1 AND typtype = 'b' THEN typelem ELSE typbasetype END FROM pg_type
      UNION ALL SELECT reltype, atttypid FROM pg_attribute JOIN pg_class o ON o.oid = attrelid WHERE attnum > 0
        AND reltype IN (SELECT refobjid FROM pg_depend WHERE deptype = 'n' UNION SELECT typelem FROM pg_type JOIN pg_depend ON refobjid = oid AND deptype = 'n')
    ) pairs(whole, part) GROUP BY part),
  lacking(type) AS (
    SELECT b.oid FROM pg_type b WHERE b.typtype = 'b' AND NOT (b.typlen = -1 AND b.typelem <> 0) AND b.oid NOT IN (TABLE comparable)
      AND b.oid NOT IN (SELECT castsource FROM pg_cast WHERE castmethod = 'b' AND castcontext = 'i' AND casttarget IN (TABLE comparable))
    UNION SELECT unnest(wholes) FROM lacking JOIN parts ON part = type)
  TABLE lacking`;

export function columnDefinition({ props, facts }: Column): string {
  return words(
    quoteIdent(facts.column),
    props.type,
    props.collation && `COLLATE ${props.collation}`,
    props.generated && `GENERATED ALWAYS AS (${props.expression}) ${props.generated}`,
  );
}

/** Does CREATE TABLE spell the column out, or leave it to INHERITS? */
export function isListed(column: Column, schema: Schema): boolean {
  return (
    column.facts.local || !inheritedFrom(schema, column, column.facts.column).some(({ link }) => !link.props.bound)
  );
}

const alterColumn = ({ relation, facts }: Column, only = true): string =>
  `ALTER TABLE ${only ? 'ONLY ' : ''}${relation} ALTER COLUMN ${quoteIdent(facts.column)}`;

function alterSettings(from: Partial<ColumnProps>, column: Column): Statements {
  const { props: to, facts } = column;
  const prefix = alterColumn(column);
  return [
    (from.storage ?? null) !== to.storage && `${prefix} SET STORAGE ${to.storage ?? facts.defaultStorage}`,
    (from.compression ?? null) !== to.compression && `${prefix} SET COMPRESSION ${to.compression ?? 'default'}`,
    (from.statistics ?? null) !== to.statistics && `${prefix} SET STATISTICS ${to.statistics ?? -1}`,
    ...alterOptions(prefix, from.options ?? null, to.options),
    alterForeignOptions(prefix, from.foreignOptions ?? null, to.foreignOptions),
  ];
}

/** Existing rows should get what the publisher's got when the column was added there, which may not be today's default. */
function addColumn(column: Column, { target }: Context): Statements {
  const { relation, props, facts } = column;
  const add = `ALTER TABLE ${relation} ADD COLUMN ${columnDefinition(column)}`;
  if (props.generated) return [{ sql: add, hazards: props.generated === 'STORED' ? [rewrites(relation)] : [] }];
  const value = partOf<Default>(target, column, 'default');
  // A volatile default would make up values that only look right, so those rows stay NULL.
  const guess =
    value && !value.facts.volatile && partOf(target, column, 'not null') ? value.props.expression : undefined;
  const fill = facts.missingValue === null ? guess : quoteLiteral(facts.missingValue);
  const unknown: Hazard = {
    kind: 'needs-resync',
    message: `Rows already in ${relation} get ${fill ?? 'NULL'} in this column; if the publisher's hold something else, repair or resync the table.`,
  };
  const hazards = facts.missingValue === null ? [unknown] : [];
  if (fill === undefined) return [{ sql: add, hazards }];
  const staysDefault = value && !childLinks(target, relation).length;
  return [{ sql: `${add} DEFAULT ${fill}`, hazards }, !staysDefault && `${alterColumn(column, false)} DROP DEFAULT`];
}

function isRetyped(from: Column, to: Column): boolean {
  return from.props.type !== to.props.type || from.props.collation !== to.props.collation;
}

function retype(from: Column, to: Column, replaced: boolean): Statement {
  const [before, after] = [from.facts.baseType, to.facts.baseType];
  const name = quoteIdent(to.facts.column);
  const using = to.props.generated
    ? undefined
    : replaced
      ? `${name}::text::${to.props.type}`
      : before !== after && usingExpression(name, before, after);
  const hazards: Hazard[] = [];
  if (replaced || !isRelabelling(before, after)) {
    hazards.push(rewrites(to.relation));
  }
  if (replaced || convert(before, after).rejects) {
    hazards.push({ kind: 'may-fail', message: `Fails, changing nothing, if a value does not fit ${to.props.type}.` });
  }
  if (!replaced && !to.props.generated && convert(after, before).alters) {
    hazards.push({
      kind: 'needs-resync',
      message: `Values that arrived while ${to.name} was ${from.props.type} may have been changed to fit, and stay so; repair or resync the table.`,
    });
  } else if (!replaced && (using || convert(before, after).alters)) {
    hazards.push({
      kind: 'needs-resync',
      message: 'If the publisher converted its rows another way, the table needs a resync.',
    });
  }
  const sql = words(
    `${alterColumn(to, false)} TYPE ${to.props.type}`,
    to.props.collation && `COLLATE ${to.props.collation}`,
    using && `USING ${using}`,
  );
  return { sql, hazards };
}

function alterable({ props: from }: Column, { props: to }: Column, version: number): boolean {
  if (from.generated === to.generated)
    return from.expression === to.expression || (version >= 17 && from.type === to.type);
  return from.generated === 'STORED' && !to.generated && version >= 13;
}

/** ALTER COLUMN TYPE rebuilds indexes, constraints and statistics itself, and refuses while anything else uses the column. */
function disturbs(from: Column, to: Column, dependent: SchemaObject): boolean {
  if (dependent.kind === 'foreign key') return !isSameFamily(from.facts.baseType, to.facts.baseType);
  return [
    'view',
    'materialized view',
    'rule',
    'trigger',
    'policy',
    'function',
    'column',
    'default',
    'published table',
  ].includes(dependent.kind);
}

type ColumnRow = ColumnProps & ColumnFacts;

export const column = defineKind<ColumnRow, ColumnProps, ColumnFacts>({
  name: 'column',
  section: 'needed',
  grantAs: 'TABLE',
  source: ({ version }) => ({
    catalog: 'pg_class',
    from: 'pg_attribute a JOIN pg_class c ON c.oid = attrelid JOIN pg_type t ON t.oid = atttypid',
    where: "attnum > 0 AND NOT attisdropped AND c.relkind IN ('r', 'p', 'f')",
    oid: 'attrelid',
    subid: 'attnum',
    relation: 'attrelid',
    aliases: [['pg_attrdef', `CASE WHEN attgenerated <> '' THEN (SELECT oid ${ATTRDEF}) END`]],
    deparsed: {
      type: 'format_type(atttypid, atttypmod)',
      baseType: "CASE WHEN typtype = 'd' THEN format_type(typbasetype, typtypmod) END",
      collation: `CASE WHEN attcollation <> t.typcollation THEN ${collationName('attcollation', 'atttypid')} END`,
      expression: `CASE WHEN attgenerated <> '' THEN (SELECT pg_get_expr(adbin, adrelid) ${ATTRDEF}) END`,
    },
    plain: {
      column: 'attname',
      generated: "CASE attgenerated WHEN 's' THEN 'STORED' WHEN 'v' THEN 'VIRTUAL' END",
      storage: `CASE WHEN attstorage <> typstorage THEN ${storageName('attstorage')} END`,
      compression: version >= 14 ? "CASE attcompression WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' END" : 'NULL',
      statistics: 'nullif(attstattarget::int, -1)',
      // A build of 19 stamps each column with a pg_attver of its own, which is bookkeeping and no part of the schema.
      options: `CASE WHEN attoptions IS NOT NULL THEN
        (SELECT array_agg(o ORDER BY o COLLATE "C") FROM unnest(attoptions) o WHERE NOT starts_with(o, 'pg_attver=')) END`,
      foreignOptions: foreignOptions('attfdwoptions'),
    },
    facts: {
      position: 'attnum',
      local: 'attislocal',
      defaultStorage: storageName('typstorage'),
      missingValue: MISSING_VALUE,
      lacksEquality: `CASE WHEN c.relreplident = 'f' OR NOT EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indisprimary AND indimmediate) THEN atttypid IN (${WITHOUT_EQUALITY}) ELSE false END`,
    },
    acl: 'attacl',
  }),
  build: (row, relation) => {
    const { type, collation, generated, expression, storage, compression, statistics, options } = row;
    const { position, local, defaultStorage, missingValue, lacksEquality } = row;
    return {
      name: `${relation.name}.${quoteIdent(row.column)}`,
      props: {
        type,
        collation,
        generated,
        expression,
        storage,
        compression,
        statistics,
        options,
        foreignOptions: row.foreignOptions,
      },
      facts: {
        column: row.column,
        position,
        local,
        baseType: row.baseType ?? type,
        defaultStorage,
        missingValue,
        lacksEquality,
      },
    };
  },
  create: addColumn,
  finish: (object) => alterSettings({}, object),
  drop: (object, context) => [
    {
      sql: `${alterTableToDrop(context, object.relation)} DROP COLUMN ${quoteIdent(object.facts.column)}`,
      hazards: context.target.has(object.key)
        ? []
        : [
            {
              kind: 'order',
              message: 'If pending rows still carry the column, apply stops; a catch-up drops it at the right point.',
            },
          ],
    },
  ],
  alterable,
  converts: isRetyped,
  disturbs,
  alter: (from, to, context) => {
    // What a parent does to a column, it does to its children's too.
    const own = !inheritedFrom(context.current, from, from.facts.column).some(
      ({ link }) => !context.dropping(link.key),
    );
    const replaced = from.needs.some(
      (need) => /^(type|collation) /.test(need) && context.dropping(need) && context.creating(need),
    );
    const retyped = replaced || isRetyped(from, to);
    const prefix = alterColumn(to, false);
    return [
      own && from.props.generated && !to.props.generated && `${prefix} DROP EXPRESSION`,
      own && retyped && retype(from, to, replaced),
      own &&
        to.props.generated &&
        from.props.expression !== to.props.expression && {
          sql: `${prefix} SET EXPRESSION AS (${to.props.expression})`,
          hazards: [rewrites(to.relation)],
        },
      // A new type brings its own storage and compression.
      ...alterSettings(retyped ? { ...from.props, storage: null, compression: null } : from.props, to),
    ];
  },
  carrier: (object, verb, migration) => {
    const table = relationKey(object.relation ?? '');
    const { column: name } = object.facts;
    if (verb === 'drop') return dropsTable(migration, object) ? table : droppedWithParent(migration, object, name);
    if (verb === 'create' && createsTable(migration, object)) return table;
    return inheritedFrom(migration.target, object, name).find(({ link }) => !migration.creating(link.key))?.key;
  },
  order: (object, verb, migration) => {
    const { relation = '', facts } = object;
    if (verb === 'drop') return { afterDropping: droppedAfterParents(migration, object, facts.column) };
    if (createsTable(migration, object)) return {};
    const value = migration.target.get<Default>(memberKey('default', relation, facts.column));
    // A partition takes no column of its own.
    const leaving = parentLinks(migration.current, relation).filter(({ props }) => verb === 'alter' || props.bound);
    return {
      afterDropping: keysOf([...childLinks(migration.current, relation), ...leaving]),
      afterCreating: verb === 'create' ? value?.needs : [],
    };
  },
  loses: (from, to, version) => {
    if (from.props.generated && (!to || to.props.generated)) return undefined;
    if (!to || !alterable(from, to, version)) return `every value of column ${from.name}`;
    return convert(from.facts.baseType, to.facts.baseType).alters
      ? `detail in ${from.name} that ${to.props.type} cannot hold`
      : undefined;
  },
  requires: ({ props }) => (props.generated === 'VIRTUAL' ? [18, 'virtual generated columns'] : undefined),
});
