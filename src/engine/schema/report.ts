import { count } from '../../core/units';
import type { SchemaDiff } from './diff';
import { type Difference, VERDICTS } from './difference';

/** A fault of the publisher's own writes is shown, but says nothing about the replica. */
export function hasProblems({ differences, risks }: SchemaDiff): boolean {
  return differences.length > 0 || risks.some(({ verdict }) => verdict !== 'rejects-writes');
}

export function summariseDiff({ differences, ignored, scope }: SchemaDiff): string {
  return `${differences.length ? count(differences.length, 'difference') : 'No differences'} in ${scope}${ignored.length ? ` (${ignored.length} ignored)` : ''}`;
}

export function explainDifference({ reason, unsupported, loses, possiblyRenamedFrom }: Difference): string {
  return [
    reason,
    unsupported && `It cannot be brought across: ${unsupported}.`,
    loses && `Bringing it across destroys ${loses}.`,
    possiblyRenamedFrom && `It may be ${possiblyRenamedFrom.join(' or ')} renamed.`,
  ]
    .filter(Boolean)
    .join(' ');
}

export function reportDiff(diff: SchemaDiff): string[] {
  return [
    `${summariseDiff(diff)}.`,
    ...diff.differences.flatMap((difference) => [
      `${VERDICTS[difference.verdict]}: ${difference.change} ${difference.id}`,
      `    ${explainDifference(difference)}`,
    ]),
    ...diff.risks.flatMap(({ verdict, relation, reason }) => [
      `${VERDICTS[verdict]}: table ${relation}`,
      `    ${reason}`,
    ]),
    ...(diff.notCompared.length ? [`Not compared: ${diff.notCompared.join('; ')}.`] : []),
  ];
}
