import { quoteIdent } from '../../../core/names';
import { firing } from '../clauses';
import { type Context, defineKind } from '../kind';
import type { Schema } from '../model';
import { OWN_TRIGGERS } from '../ownSchema';
import { childLinks, familyOf, isPartitioned, keysOf, lineageOf, parentLinks, type Trigger } from '../tables';

const setFiring = ({ relation, props, facts }: Trigger): string =>
  `ALTER TABLE ${relation} ${firing(props.firing)} TRIGGER ${facts.trigger}`;

/** The trigger of a partition's parent that this one is a clone of. */
const parentOid = (version: number): string =>
  version >= 13
    ? 'nullif(t.tgparentid, 0)'
    : "(SELECT refobjid FROM pg_depend WHERE classid = t.tableoid AND objid = t.oid AND refclassid = classid AND deptype = 'P')";

const namesakes = (schema: Schema, { relation, facts }: Trigger, tables: readonly string[]): Trigger[] =>
  tables
    .filter((table) => table !== relation)
    .flatMap((table) => schema.on<Trigger>(table, 'trigger'))
    .filter((other) => other.facts.trigger === facts.trigger);

/** The nearest comes first. */
const above = (schema: Schema, clone: Trigger): Trigger[] =>
  clone.facts.isClone ? namesakes(schema, clone, lineageOf(schema, clone.relation ?? '')) : [];

/** What a partitioned table's trigger is given, its clones get too, so those that fire otherwise are set again. */
const restoreClones = (object: Trigger, context: Context): string[] =>
  namesakes(context.target, object, familyOf(context.target, object.relation ?? ''))
    .filter(({ key, facts }) => facts.isClone && !context.creating(key))
    .map(setFiring);

export const trigger = defineKind<Trigger['props'] & Trigger['facts'], Trigger['props'], Trigger['facts']>({
  name: 'trigger',
  section: 'post-data',
  source: ({ version }) => ({
    catalog: 'pg_trigger',
    from: 'pg_trigger t',
    // A clone counts only where it fires otherwise than its parent. Before 15 it is internal.
    where: `NOT starts_with(tgname, '${OWN_TRIGGERS}') AND ${version >= 15 ? 'NOT tgisinternal' : `(NOT tgisinternal OR ${parentOid(version)} IS NOT NULL)`}
      AND tgenabled IS DISTINCT FROM (SELECT tgenabled FROM pg_trigger WHERE oid = ${parentOid(version)})`,
    oid: 't.oid',
    relation: 'tgrelid',
    deparsed: { sql: 'pg_get_triggerdef(t.oid)' },
    plain: { trigger: 'tgname', firing: 'tgenabled' },
    facts: { isConditional: 'tgqual IS NOT NULL', isClone: `${parentOid(version)} IS NOT NULL` },
  }),
  build: (row, relation) => ({
    name: `${relation.name}.${quoteIdent(row.trigger)}`,
    target: `TRIGGER ${quoteIdent(row.trigger)} ON ${relation.name}`,
    props: { sql: row.sql, firing: row.firing },
    facts: { trigger: quoteIdent(row.trigger), isConditional: row.isConditional, isClone: row.isClone },
  }),
  create: (object, context) => [
    !object.facts.isClone && object.props.sql,
    (object.facts.isClone || object.props.firing !== 'O') && setFiring(object),
    ...restoreClones(object, context),
  ],
  drop: (object, context) => {
    if (!object.facts.isClone) return [`DROP ${object.target}`];
    const [parent] = above(context.target, object);
    const isRemade = above(context.target, object).some(({ key, facts }) => !facts.isClone && context.creating(key));
    return parent && !isRemade ? [setFiring({ ...object, props: parent.props })] : [];
  },
  alterable: (from, to) =>
    from.facts.isClone === to.facts.isClone && (to.facts.isClone || from.props.sql === to.props.sql),
  alter: (_from, to, context) => [setFiring(to), ...restoreClones(to, context)],
  order: (object, verb, { target }) => {
    if (verb === 'drop') return {};
    const tables = object.facts.isClone ? lineageOf(target, object.relation ?? '') : [];
    const links = [...childLinks(target, object.relation), ...tables.flatMap((table) => parentLinks(target, table))];
    return {
      afterCreating: keysOf([...links, ...above(target, object)]),
    };
  },
  requires: ({ relation, props }, schema) =>
    isPartitioned(schema, relation) &&
    / BEFORE .* FOR EACH ROW /s.test(props.sql) && [13, 'BEFORE row triggers on partitioned tables'],
});
