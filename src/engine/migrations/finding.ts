import type { Severity } from '../diagnose/finding';

/** Each rule of the lint, with what it looks for. */
export const LINT_RULES = {
  'new-table': 'A table that subscribers need first, and that takes a refresh',
  'new-column': 'A column that subscribers need first',
  'new-label': 'An enum label that subscribers need first',
  'looser-rule': 'A rule that subscribers must give up first',
  'stricter-rule': 'A rule that subscribers may take only afterwards',
  'renamed-table': 'A table that gets another name or schema',
  'renamed-column': 'A column that gets another name',
  'renamed-label': 'An enum label that gets another name',
  'dropped-table': 'A published table that is dropped',
  'dropped-column': 'A published column that is dropped',
  'type-change': 'A column that gets another type',
  'rows-not-sent': 'New values that no row carries to the subscribers',
  'key-change': 'Another primary key or replica identity',
  'partition-attached': 'A partition that is attached',
  'partition-detached': 'A partition that is detached',
  'needs-refresh': 'A table that becomes published',
  'left-out': 'A new table or column that no publication sends',
  'stops-sending': 'Changes that a publication no longer sends',
  'published-column': 'A column that a row filter or column list names',
  'no-replica-identity': 'A published table that is left without a replica identity',
  'replica-identity-gap': 'A table that rejects UPDATE and DELETE between two statements',
  'rejects-writes': 'An UPDATE or DELETE that the publisher rejects',
  'breaks-apply': 'A schema that apply cannot keep, though both sides have it',
  'large-transaction': 'A backfill in one transaction',
  'schema-differs': 'Any other change that apply depends on',
  'not-checked': 'A statement that the embedded server could not run',
} as const;

export type LintCode = keyof typeof LINT_RULES;

export interface Insertion {
  offset: number;
  text: string;
}

export interface LintFinding {
  code: LintCode;
  severity: Severity;
  file: string;
  line: number;
  /** The statement's offsets in the file's text. */
  start: number;
  end: number;
  /** What the statement does, and what comes of it on the publisher alone. */
  consequence: string;
  /** How to do it safely. */
  safeOrder: string;
  fix?: { title: string; insertions: Insertion[] };
}

export const messageFor = ({ consequence, safeOrder }: LintFinding): string => `${consequence} ${safeOrder}`;

/** A finding before it has its place. */
export type Remark = Pick<LintFinding, 'code' | 'severity' | 'consequence' | 'safeOrder' | 'fix'>;

export const remark = (
  code: LintCode,
  severity: Severity,
  consequence: string,
  safeOrder: string,
  fix?: Remark['fix'],
): Remark => ({ code, severity, consequence, safeOrder, fix });
