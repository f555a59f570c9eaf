import { quoteIdent } from '../../core/names';
import { alignColumns, oneLine } from '../../core/text';
import { showChange, showValue } from '../stepping/changes';
import { summariseTransaction, TRANSACTION_HEADING } from '../stepping/summary';
import { isInDoubt } from '../topology/health';
import { Cause } from './cause';
import { Standstill } from './standstill';

export type WayOut = 'mend schema' | 'remove local row' | 'resync' | 'trial' | 'skip';

export const WAYS: Partial<Record<Cause['kind'], WayOut[]>> = {
  'duplicate key': ['remove local row', 'resync', 'skip'],
  trial: ['mend schema', 'resync', 'skip'],
  schema: ['mend schema', 'skip'],
  value: ['mend schema', 'skip'],
  'copy collides': ['resync'],
  'copy lost its slot': ['resync'],
  copy: ['mend schema'],
};

/** What destroys is offered only for a fault in the rows themselves. */
export function waysOut({ cause, blocker }: Standstill): WayOut[] {
  return !cause || cause.kind === 'logged' ? (blocker ? ['trial'] : []) : (WAYS[cause.kind] ?? []);
}

/** In a sentence or two. */
export function summariseStandstill({ health: { state }, blocker, cause, isFailing }: Standstill): string {
  if (cause) return `Cause${cause.table ? `, in ${cause.table}` : ''}: ${cause.message}`;
  if (isFailing)
    return `Cause unknown: ${state === 'failing' ? 'apply' : 'a copy'} fails, and nothing that could be looked at shows why.`;
  if (isInDoubt({ state }))
    return 'Apply was not seen to make progress, and no cause was found. The worker may be inside a large transaction, or cut off from the publisher; ask again later, or pause the subscription and ask then.';
  return blocker
    ? 'Reading shows nothing wrong with the next transaction. If apply fails on it, a rolled-back trial gives the error.'
    : `No pending transaction is in the way. The subscription is ${state}.`;
}

export function describeStandstill(standstill: Standstill): string[] {
  const { blocker, cause, logged } = standstill;
  const { change, localRow } = cause ?? {};
  const lines = [
    ...(blocker
      ? ['The next transaction to apply:', TRANSACTION_HEADING, summariseTransaction(blocker.transaction), '']
      : []),
    summariseStandstill(standstill),
  ];
  if (cause?.kind === 'logged') lines.push("That is the worker's own error, from the subscriber's log.");
  else if (logged?.error !== undefined) lines.push(`The subscriber's log says: ${logged.error}`);
  else if (logged && !cause) lines.push(logged.advice);
  if (change) lines.push('', `Change ${change.index + 1} of ${blocker?.transaction.changes}:`, showChange(change));
  if (!localRow) return lines.map(oneLine);
  const cells = [...localRow].map(([name, value]) =>
    [
      quoteIdent(name),
      showValue(value, 60),
      change?.new?.has(name) ? showValue(change.new.get(name) ?? null, 60) : '-',
    ].map(oneLine),
  );
  return [...lines.map(oneLine), '', ...alignColumns([['', 'local row', 'incoming row'], ...cells])];
}
