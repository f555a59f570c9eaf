import { append } from '../../../core/collections';
import { type Step, subscriberStep } from '../../plan/plan';
import type { DdlRequest } from '../../schema/ddl';
import { diffWith, type SchemaDiff } from '../../schema/diff';
import type { Difference } from '../../schema/difference';
import { renameIndexes } from '../../schema/indexRename';
import { bothSections, migrate } from '../../schema/migration/migrate';
import { Schema } from '../../schema/model';
import { applyRename, possibleRenames, type Rename, renameStatement } from '../../schema/rename';
import { type Column, tableOf } from '../../schema/tables';
import { buildTarget, type Target } from '../../schema/target';
import type { Stages } from './stages';

/** What remains once the backlog has passed: defaults, indexes, and DDL that no row came after. */
export function finalSteps(
  diff: SchemaDiff,
  stages: Stages,
  request: Pick<DdlRequest, 'drop' | 'ignored'>,
  renames: readonly Rename[],
): Record<'pre-data' | 'post-data', Step[]> {
  const late = renames.filter((rename) => !stages.renamed.includes(rename));
  const indexes = renameIndexes(stages.schema, diff.wanted, diff.differences);
  const subscriber = late.reduce((schema, rename) => applyRename(schema, diff.wanted, rename), indexes.schema);
  const isTemporary = (key = ''): boolean => stages.temporary.has(key) && !diff.wanted.has(key);
  const kept = new Schema([...subscriber].filter(({ key, parent }) => !isTemporary(key) && !isTemporary(parent)));
  const comparison = diffWith(diff, kept, request.ignored);
  const { differences } = comparison;
  for (const { id, kind, change, relation = '' } of differences) {
    const column = kind === 'column' ? diff.wanted.get<Column>(id) : undefined;
    if (!column || !tableOf(diff.current, relation)) continue;
    if (change === 'changed') stages.doubtful.add(relation);
    else if (!column.props.generated) append(stages.added, relation, column.facts.column);
  }
  stages.possibleRenames.push(...possibleRenames(differences, diff.wanted));
  const targetOf = (chosen: readonly Difference[]): Target => buildTarget(comparison, chosen, request.drop ?? false);
  const target = targetOf(differences);
  stages.notes.push(...target.notes);
  // Dropping a label fails while old rows have it, so that comes after the verification that says which do.
  const sooner = differences.filter(({ kind, change }) => kind !== 'enum' || change !== 'changed');
  const first = sooner.length < differences.length ? targetOf(sooner) : target;
  const version = diff.reading.versions.subscriber;
  const sections = migrate(subscriber, first.schema, version);
  if (first !== target) sections['post-data'].push(...bothSections(migrate(first.schema, target.schema, version)));
  sections['pre-data'].unshift(
    ...late.map((rename) => subscriberStep('A confirmed rename', [renameStatement(rename)])),
    ...indexes.steps,
  );
  return sections;
}
