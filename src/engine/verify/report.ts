import { quoteIdent, quoteLiteral } from '../../core/names';
import { oneLine } from '../../core/units';
import type { RowDifference } from './rows';
import { summariseVerification, type TableVerification } from './verify';

const showKey = (key: RowDifference['key']): string =>
  Object.entries(key)
    .map(([name, value]) => `${quoteIdent(name)} = ${quoteLiteral(value)}`)
    .join(', ');

const WIDEST = 60;

/** A row's columns, with the publisher's and the subscriber's values side by side. */
function describeRow({ kind, key, columns }: RowDifference): string[] {
  const show = (value: string | null | undefined): string => (value === undefined ? '-' : oneLine(quoteLiteral(value)));
  const cells = columns
    .filter(({ name }) => kind === 'changed' || !(name in key))
    .map(({ name, publisher, subscriber }) => [oneLine(quoteIdent(name)), show(publisher), show(subscriber)]);
  const table = [['', 'publisher', 'subscriber'], ...cells];
  const width = (column: number): number => Math.min(WIDEST, Math.max(...table.map((row) => row[column]?.length ?? 0)));
  const lines = cells.length
    ? table.map(([name = '', a = '', b = '']) => `    ${name.padEnd(width(0))}  ${a.padEnd(width(1))}  ${b}`)
    : [];
  return [oneLine(`  ${kind} ${showKey(key) || 'row'}`), ...lines];
}

export function describeVerification(result: TableVerification): string[] {
  return [
    oneLine(`${result.table}: ${summariseVerification(result)}`),
    ...(result.note ? [`  ${oneLine(result.note)}`] : []),
    ...result.differences.flatMap(describeRow),
    ...result.changing.map((key) => oneLine(`  changing, not verified: ${showKey(key) || 'a row'}`)),
  ];
}
