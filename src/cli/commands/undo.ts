import { parseXid } from '../../engine/stepping/pendingFilter';
import { undoing } from '../../engine/workflows/undo/plan';
import { change } from '../change';
import { type CliCommand, linkOf } from '../command';

export const undo: CliCommand<{ xid: number }> = {
  name: 'undo',
  summary: 'write the SQL that takes back, on the publisher, a transaction that a paused subscriber has not applied',
  changes: true,
  configure: (command) => command.requiredOption('--xid <id>', 'the transaction, as pending lists it', parseXid),
  run: (options, task) =>
    change(undoing(linkOf(options), options.xid), options, task, {
      shown: ({ gaps }) => ({ problems: gaps.length > 0, json: { cannotRestore: gaps } }),
    }),
};
