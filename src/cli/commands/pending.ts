import { isText, UNCHANGED, Value } from '../../engine/pgoutput/messages';
import type { Change, Row } from '../../engine/stepping/changes';
import { describePending, listPending } from '../../engine/stepping/pending';
import { type CliCommand, linkOf, positiveInteger } from '../command';

function valueJson(value: Value, whole: boolean): unknown {
  if (value === UNCHANGED) return { unchanged: true };
  if (isText(value)) return value;
  return whole ? value.toString() : { start: value.toString('utf8', 0, 1000), bytes: value.length };
}

export function changeJson({ type, table, old, new: row }: Change, whole: boolean): object {
  const rowJson = (some: Row | undefined): object | undefined =>
    some && Object.fromEntries([...some].map(([name, value]) => [name, valueJson(value, whole)]));
  return { type, table, old: rowJson(old), new: rowJson(row) };
}

export const pending: CliCommand<{ limit: number; rows?: number }> = {
  name: 'pending',
  summary: 'list the transactions that wait to be applied',
  configure: (command) =>
    command
      .option('--limit <n>', 'list at most this many', positiveInteger, 100)
      .option('--rows <n>', "also show this many of each transaction's changes", positiveInteger),
  async run(options, task) {
    const listed = await listPending(linkOf(options), options, task);
    const { position, exact, transactions, more, rows } = listed;
    return {
      text: describePending(listed),
      json: {
        position,
        exact,
        more,
        transactions: transactions.map((transaction) => ({
          ...transaction,
          commitTime: new Date(transaction.commitTime).toISOString(),
          rows: rows.get(transaction)?.map((change) => changeJson(change, true)),
        })),
      },
    };
  },
};
