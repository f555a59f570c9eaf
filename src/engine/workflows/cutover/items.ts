import { listSome } from '../../../core/names';

export const CHECKS = {
  schemas: 'Schemas agree',
  tables: 'Tables are ready',
  rows: 'Data is verified',
  writes: 'Writes have stopped',
  block: 'Writes can be blocked',
  barrier: 'The subscriber has caught up',
  sequences: 'Sequences can be synced',
  'way-back': 'The way back can be made',
  locale: 'Encoding and locale',
  objects: 'Other objects',
  roles: 'Roles',
  privileges: 'Owners and grants',
  settings: 'Database and role settings',
  'unpublished-rows': 'Tables that replication leaves out',
  'large-objects': 'Large objects',
  'materialized-views': 'Materialized views',
  statistics: 'Planner statistics',
  consumers: "The publisher's other slots",
  outage: 'The outage will be short',
} as const;

export interface Item {
  id: keyof typeof CHECKS;
  /** `left behind` does not stop the switch. */
  state: 'ok' | 'failed' | 'not checked' | 'left behind';
  /** What was found; for a failure, with the fix. */
  detail: string;
  /** SQL for the subscriber, or shell commands, that mend it. */
  mend?: string[];
}

export type Outcome = Omit<Item, 'id'>;

export const outcome = (problems: readonly string[], fix: string, fine: string): Outcome =>
  problems.length ? { state: 'failed', detail: `${listSome(problems)}; ${fix}.` } : { state: 'ok', detail: fine };

export const isOpen = ({ state }: Item): boolean => state === 'failed' || state === 'not checked';

const MARKS = { ok: '[x]', failed: '[!]', 'not checked': '[ ]', 'left behind': '[-]' };
const MOST_STATEMENTS = 40;

export function reportChecklist(items: readonly Item[]): string[] {
  return items.flatMap(({ id, state, detail, mend = [] }) => [
    `${MARKS[state]} ${CHECKS[id]}${{ ok: '', failed: ': not yet', 'not checked': ': not checked', 'left behind': ': left behind' }[state]}`,
    ...(detail ? [`    ${detail}`] : []),
    ...mend.slice(0, MOST_STATEMENTS).map((line) => `      ${line}`),
    ...(mend.length > MOST_STATEMENTS ? [`      -- and ${mend.length - MOST_STATEMENTS} more`] : []),
  ]);
}
