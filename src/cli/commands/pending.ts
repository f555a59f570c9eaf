import { LensError } from '../../core/error';
import { parseTime } from '../../core/units';
import { isText, UNCHANGED, Value } from '../../engine/pgoutput/messages';
import type { Change, Row } from '../../engine/stepping/changes';
import { describePending, listPending, listSlot } from '../../engine/stepping/pending';
import { parseXid } from '../../engine/stepping/pendingFilter';
import { type CliCommand, collect, linkOf, positiveInteger, requireSide } from '../command';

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

interface Options {
  limit: number;
  rows?: number;
  slot?: string;
  publication?: string[];
  table?: string[];
  xid?: number;
  since?: number;
  search?: string;
}

export const pending: CliCommand<Options> = {
  name: 'pending',
  summary: 'list the transactions that wait to be applied',
  configure: (command) =>
    command
      .option('--limit <n>', 'list at most this many', positiveInteger, 100)
      .option('--rows <n>', "also show this many of each transaction's changes", positiveInteger)
      .option('--slot <name>', 'read a copy of this slot, whoever consumes it; only --publisher is needed')
      .option(
        '--publication <name>',
        'with --slot, the publication to read through; by default all; may be repeated',
        collect,
      )
      .option('--table <name>', 'only changes to this table; may be repeated', collect)
      .option('--xid <id>', 'only this transaction', parseXid)
      .option('--since <time>', 'only those committed since a time, or within a span such as 10min', (text) =>
        parseTime(text, 'ago'),
      )
      .option('--search <value>', 'only rows with this text in a value, or with COLUMN=VALUE'),
  async run(options, task) {
    const { slot, publication: publications } = options;
    if (publications && slot === undefined)
      throw new LensError('input', "--publication goes with --slot; a subscription's own publications are known.");
    const request = { ...options, tables: options.table };
    const listed = await (slot === undefined
      ? listPending(linkOf(options), request, task)
      : listSlot({ publisher: requireSide(options, 'publisher'), slot, publications }, request, task));
    const { position, exact, transactions, more, rows, matches } = listed;
    return {
      text: describePending(listed),
      json: {
        position,
        exact,
        more,
        transactions: transactions.map((transaction) => ({
          ...transaction,
          commitTime: new Date(transaction.commitTime).toISOString(),
          matches: matches?.get(transaction),
          rows: rows.get(transaction)?.map((change) => changeJson(change, true)),
        })),
      },
    };
  },
};
