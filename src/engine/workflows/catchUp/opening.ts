// The differences that a catch-up mends before the first pending row.
import type { Comparison } from '../../schema/compare';
import type { Difference } from '../../schema/difference';
import { kindOf } from '../../schema/kinds';
import type { SchemaObject } from '../../schema/model';
import { sameDefinition } from '../../schema/sameness';
import { isKey } from '../../schema/tables';

/** What the backlog's rows may need before any of them can apply. Keys wait for their shapes. */
const PREREQUISITES = /^(schema|extension|collation|enum|domain|composite type|range type|table)$/;
const CHANGEABLE_RULES = /^(constraint|domain constraint|index)$/;

export const prerequisites = ({ differences }: Comparison): Difference[] =>
  differences.filter(({ kind, change }) =>
    change === 'missing' ? PREREQUISITES.test(kind) : change === 'changed' && kind === 'enum',
  );

/** Pending rows may fit only one form of a changed rule, so it counts as extra, and comes back with the final DDL. */
export function liftedRules({ differences, current, wanted }: Comparison): Difference[] {
  const isBuiltOn = ({ key }: SchemaObject): boolean =>
    current.dependents(key).some((each) => isKey(each) || each.kind === 'foreign key');
  const isRenamed = (own: SchemaObject): boolean =>
    CHANGEABLE_RULES.test(own.kind) && wanted.on(own.relation, own.kind).some((other) => sameDefinition(own, other));
  return differences.flatMap((difference) => {
    const { id, kind, change, verdict } = difference;
    const own = current.get(id);
    if (!own || verdict === 'harmless' || isKey(own) || !kindOf(own).restricts?.(own) || isRenamed(own)) return [];
    return change === 'extra' || (CHANGEABLE_RULES.test(kind) && !isBuiltOn(own))
      ? { ...difference, change: 'extra' }
      : [];
  });
}
