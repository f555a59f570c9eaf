import { quoteIdent } from '../../../core/names';
import { firing } from '../clauses';
import { type Context, defineKind, type Migration } from '../kind';
import type { Schema } from '../model';
import { OWN_TRIGGERS } from '../ownSchema';
import {
  childLinks,
  familyOf,
  isPartitioned,
  keysOf,
  lineageOf,
  linksAbove,
  namesakesOf,
  type Trigger,
  triggersAbove,
} from '../tables';
import { inheritanceKey } from './inheritance';

const setFiring = ({ relation, props, facts }: Trigger): string =>
  `ALTER TABLE ${relation} ${firing(props.firing)} TRIGGER ${facts.trigger}`;

/** The trigger of a partition's parent that this one is a clone of. */
const parentOid = (version: number): string =>
  version >= 13
    ? 'nullif(t.tgparentid, 0)'
    : "(SELECT refobjid FROM pg_depend WHERE classid = t.tableoid AND objid = t.oid AND refclassid = classid AND deptype = 'P')";

/** What a partitioned table's trigger is given, its clones get too, so those that fire otherwise are set again. */
const restoreClones = (object: Trigger, context: Context): string[] =>
  namesakesOf(context.target, object, familyOf(context.target, object.relation ?? ''))
    .filter(({ props, needs }) => props.isClone && !needs.some((need) => context.creating(need)))
    .map(setFiring);

/** A table cannot have a trigger of its own and a clone under one name, so the other trigger goes, or the partition leaves. */
function inItsWay(object: Trigger, { current, target }: Migration): string[] {
  const { relation = '' } = object;
  const kinIn = (schema: Schema): string[] => [...lineageOf(schema, relation), ...familyOf(schema, relation)];
  const namesakes = (schema: Schema, tables: string[]): Trigger[] =>
    namesakesOf(schema, object, tables).filter(({ props }) => !props.isClone);
  const staying = namesakes(target, kinIn(current));
  const leaving = (staying.length ? [object, ...staying] : []).flatMap((each) =>
    linksAbove(current, each.relation ?? ''),
  );
  return keysOf([...namesakes(current, [...kinIn(current), ...kinIn(target)]), ...leaving]);
}

type Row = Trigger['props'] & Trigger['facts'] & { clonedFrom: string | null };

export const trigger = defineKind<Row, Trigger['props'], Trigger['facts']>({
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
    deparsed: {
      sql: 'pg_get_triggerdef(t.oid)',
      clonedFrom: `(SELECT tgrelid::regclass::text FROM pg_trigger WHERE oid = ${parentOid(version)})`,
    },
    plain: { trigger: 'tgname', firing: 'tgenabled' },
    facts: { isConditional: 'tgqual IS NOT NULL' },
  }),
  build: (row, relation) => ({
    name: `${relation.name}.${quoteIdent(row.trigger)}`,
    target: `TRIGGER ${quoteIdent(row.trigger)} ON ${relation.name}`,
    needs: row.clonedFrom ? [inheritanceKey(relation.name, row.clonedFrom)] : [],
    props: { sql: row.sql, firing: row.firing, isClone: row.clonedFrom !== null },
    facts: { trigger: quoteIdent(row.trigger), isConditional: row.isConditional },
  }),
  create: (object, context) => [
    !object.props.isClone && object.props.sql,
    (object.props.isClone || object.props.firing !== 'O') && setFiring(object),
    ...restoreClones(object, context),
  ],
  drop: (object, context) => {
    if (!object.props.isClone) return [`DROP ${object.target}`];
    const above = triggersAbove(context.target, object);
    const isRemade = above.some(({ key, props }) => !props.isClone && context.creating(key));
    return above[0] && !isRemade && !object.needs.some((need) => context.dropping(need))
      ? [setFiring({ ...object, props: above[0].props }), ...restoreClones(object, context)]
      : [];
  },
  // A clone needs its table attached, so it cannot wait for the DROP TABLE that follows a DETACH.
  carrier: ({ key, props }, verb) => (verb === 'drop' && props.isClone ? key : undefined),
  alterable: (from, to) =>
    from.props.isClone === to.props.isClone && (to.props.isClone || from.props.sql === to.props.sql),
  alter: (_from, to, context) => [setFiring(to), ...restoreClones(to, context)],
  order: (object, verb, migration) => {
    if (verb === 'drop') return {};
    const { target } = migration;
    const above = object.props.isClone ? linksAbove(target, object.relation ?? '') : [];
    const links = [...childLinks(target, object.relation), ...above];
    return {
      afterCreating: keysOf([...links, ...triggersAbove(target, object)]),
      afterDropping: object.props.isClone ? [] : inItsWay(object, migration),
    };
  },
  requires: ({ relation, props }, schema) =>
    isPartitioned(schema, relation) &&
    / BEFORE .* FOR EACH ROW /s.test(props.sql) && [13, 'BEFORE row triggers on partitioned tables'],
});
