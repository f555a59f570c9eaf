import { formatLsn } from '../../core/lsn';
import { count } from '../../core/units';
import { UNCHANGED } from '../../engine/pgoutput/messages';
import { type Change, type Row, showChange } from '../../engine/stepping/changes';
import { INEXACT, listPending } from '../../engine/stepping/pending';
import { annotations, summariseTransaction, TRANSACTION_HEADING } from '../../engine/stepping/summary';
import { type CliCommand, linkOf, positiveInteger } from '../command';

const rowJson = (row: Row | undefined): object | undefined =>
  row && Object.fromEntries([...row].map(([name, value]) => [name, value === UNCHANGED ? { unchanged: true } : value]));

export function changeJson({ type, table, old, new: row }: Change): object {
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
    const { position, exact, backlog, transactions, more, rows } = await listPending(linkOf(options), options, task);
    const notes = annotations(backlog);
    return {
      text: [
        `${more ? 'The first ' : ''}${count(transactions.length, 'pending transaction')} after ${formatLsn(position)}.`,
        ...(exact ? [] : [INEXACT]),
        ...(transactions.length ? [TRANSACTION_HEADING] : []),
        ...transactions.flatMap((transaction) => [
          ...(notes.get(transaction) ?? []).map((note) => `-- ${note}`),
          summariseTransaction(transaction),
          ...(rows.get(transaction) ?? []).map((change) => `    ${showChange(change)}`),
        ]),
      ],
      json: {
        position,
        exact,
        more,
        transactions: transactions.map((transaction) => ({
          ...transaction,
          commitTime: new Date(transaction.commitTime).toISOString(),
          rows: rows.get(transaction)?.map(changeJson),
        })),
      },
    };
  },
};
