import { closure } from '../../core/collections';
import { bareNames, hasBranches, routinesBehind } from '../schema/bodies';
import { relationKey, Schema, SchemaObject } from '../schema/model';
import {
  type Conditional,
  Default,
  isPartitioned,
  isUnlogged,
  RowSecurity,
  tableOf,
  firesDuringApply,
  Trigger,
} from '../schema/tables';
import { LAYOUT_RULES } from './layout';
import { fault, leavesOf, partitionTree, Rule } from './route';
import { sentColumns } from './sent';

// What a row meets in the subscriber's table.

/** What runs for an arriving row, by what it hangs on. Ordinary triggers do not fire, nor do defaults of columns that are sent. */
export function runByApply(schema: Schema, table: string, isSent: (column: string) => boolean): SchemaObject[] {
  const parts = partitionTree(schema, table).flatMap((each) => schema.on(each));
  const types = closure(
    parts.filter(({ kind }) => kind === 'column').flatMap(({ needs }) => needs),
    (key) => (key.startsWith('type ') ? (schema.get(key)?.needs ?? []) : []),
  );
  const runs = (part: SchemaObject): boolean => {
    if (part.kind === 'trigger') return firesDuringApply(part as Trigger);
    return part.kind === 'default'
      ? !isSent((part as Default).facts.column)
      : ['column', 'constraint', 'index'].includes(part.kind);
  };
  return [
    ...parts.filter(runs),
    ...[...types].flatMap((key) => schema.children(key).filter(({ kind }) => kind === 'domain constraint')),
  ];
}

const unqualifiedName: Rule = (route) => {
  const { subscriber, name, table, probed } = route;
  if (!probed.unqualified.size) return undefined;
  const sent = sentColumns(route, table);
  for (const caller of runByApply(subscriber, name, (column) => sent.includes(column))) {
    for (const routine of routinesBehind(subscriber, caller)) {
      const word = bareNames(routine).find((each) => probed.unqualified.has(each));
      if (!word) continue;
      // A branch may never be taken, and an event never come. Only a copy brings an unlogged partition's rows.
      const isCertain =
        !isUnlogged(route.publisher, caller.relation) &&
        caller.needs.includes(routine.key) &&
        !hasBranches(routine) &&
        !(caller.facts as Partial<Conditional>).isConditional;
      return fault(
        isCertain ? 'stops-apply' : 'stops-on-some-rows',
        `Apply runs function ${routine.name} for ${caller.kind} ${caller.name} with an empty search_path, and it names ${word.replace('(', '()')} without a schema, which fails there; run ALTER FUNCTION ${routine.name} SET search_path FROM CURRENT.`,
        { about: [routine.key, caller.key] },
      );
    }
  }
  return undefined;
};

const rowSecurity: Rule = ({ subscriber, versions, name, bypassesRowSecurity }) => {
  const [security] = subscriber.on<RowSecurity>(name, 'row security');
  const binds = security?.props.enabled && security.props.forced && !security.facts.ownerBypasses;
  return (
    binds &&
    !bypassesRowSecurity &&
    versions.subscriber >= 16 &&
    fault('stops-apply', "Row security is forced on the table's owner, as whom apply runs, so the next change fails.", {
      about: [security.key],
    })
  );
};

const unwritable: Rule = ({ subscriber, versions, name }) => {
  const about = [relationKey(name)];
  if (versions.subscriber < 13 && isPartitioned(subscriber, name))
    return fault(
      'stops-apply',
      'Before version 13, apply cannot write to a partitioned table, so the next change fails.',
      { about },
    );
  const foreign = leavesOf(subscriber, name).find((leaf) => tableOf(subscriber, leaf)?.props.server);
  return (
    foreign !== undefined &&
    fault(
      foreign === name ? 'stops-apply' : 'stops-on-some-rows',
      `${foreign} is a foreign table on the subscriber, which apply cannot write to.`,
      { about: [relationKey(foreign)] },
    )
  );
};

export const TARGET_RULES = {
  unwritable,
  'row security': rowSecurity,
  'unqualified name': unqualifiedName,
  ...LAYOUT_RULES,
};
