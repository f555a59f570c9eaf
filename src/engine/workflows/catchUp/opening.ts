// The differences that a catch-up mends before the first pending row.
import type { Comparison } from '../../schema/compare';
import type { Difference } from '../../schema/difference';
import { kindOf } from '../../schema/kinds';
import { attachedTo } from '../../schema/kinds/index';
import type { SchemaObject } from '../../schema/model';
import { sameDefinition } from '../../schema/sameness';
import { hasIndex, isKey, isPartitioned } from '../../schema/tables';
import { buildTarget } from '../../schema/target';

/** What the backlog's rows may need before any of them can apply. Keys wait for their shapes. */
const PREREQUISITES = /^(schema|extension|collation|enum|domain|composite type|range type|table)$/;
const CHANGEABLE_RULES = /^(constraint|domain constraint|index)$/;

export const prerequisites = ({ differences }: Comparison): Difference[] =>
  differences.filter(({ kind, change }) =>
    change === 'missing' ? PREREQUISITES.test(kind) : change === 'changed' && kind === 'enum',
  );

/** Pending rows may fit only one form of a changed rule, so it counts as extra, if the final DDL brings its new form. */
export function liftedRules(comparison: Comparison): Difference[] {
  const { differences, current, wanted, reading } = comparison;
  const isBuiltOn = ({ key }: SchemaObject): boolean =>
    current.dependents(key).some((each) => isKey(each) || each.kind === 'foreign key');
  // A partition tree's indexes are renamed in place.
  const isRenamed = (own: SchemaObject): boolean =>
    hasIndex(own) &&
    (isPartitioned(current, own.relation) || Boolean(attachedTo(own, current))) &&
    wanted.on(own.relation, own.kind).some((other) => sameDefinition(own, other));
  const isReplaced = (own: SchemaObject, goal: SchemaObject): boolean =>
    CHANGEABLE_RULES.test(own.kind) &&
    !isBuiltOn(own) &&
    !kindOf(own).alterable?.(own, goal, reading.versions.subscriber);
  const rules = differences.filter(({ id, verdict }) => {
    const [own, goal] = [current.get(id), wanted.get(id)];
    if (!own || verdict === 'harmless' || isKey(own) || !kindOf(own).restricts?.(own) || isRenamed(own)) return false;
    return !goal || isReplaced(own, goal);
  });
  const final = rules.some(({ change }) => change === 'changed')
    ? buildTarget(comparison, rules, false).schema
    : current;
  return rules
    .filter(({ id, change }) => change === 'extra' || final.get(id) !== current.get(id))
    .map((difference) => ({ ...difference, change: 'extra' }));
}
