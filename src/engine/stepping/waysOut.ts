import { listSome, quoteIdent } from '../../core/names';
import { alignColumns, oneLine } from '../../core/text';
import type { Health } from '../topology/health';
import type { Blocker } from './blocker';
import { showChange, showValue } from './changes';
import { summariseTransaction, TRANSACTION_HEADING } from './summary';

export type WayOut = 'mend schema' | 'remove local row' | 'resync' | 'trial' | 'skip';

/** What to say when no transaction blocks apply. */
export function describeUnblocked({ state, blockedBy }: Health): string {
  const fact = 'No pending transaction is in the way.';
  if (state === 'blocked') return `${fact} The worker waits for ${listSome(blockedBy)}.`;
  return state === 'failing'
    ? `${fact} Apply fails all the same, so the worker cannot start or cannot reach the publisher; the subscriber's log says which.`
    : `${fact} The subscription is ${state === 'checking' ? 'running' : state}.`;
}

const LOOKS_SOUND = 'Reading shows nothing wrong with it.';

/** What destroys is offered only where apply is seen to fail on this very transaction. */
export function waysOut({ cause, isCounted }: Blocker): WayOut[] {
  if (!cause) return isCounted ? ['trial', 'skip'] : ['trial'];
  return cause.kind === 'duplicate key'
    ? ['remove local row', 'resync', 'skip']
    : cause.kind === 'trial'
      ? ['mend schema', 'resync', 'skip']
      : ['mend schema', 'skip'];
}

export function describeBlocker({ transaction, cause }: Blocker): string[] {
  const lines = ['The next transaction to apply:', TRANSACTION_HEADING, summariseTransaction(transaction), ''];
  if (!cause) return [...lines, `${LOOKS_SOUND} If apply fails on it, a rolled-back trial gives the error.`];
  const { change, localRow } = cause;
  lines.push(`Cause, in ${cause.table}: ${cause.message}`);
  if (change) lines.push('', `Change ${change.index + 1} of ${transaction.changes}:`, showChange(change));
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
