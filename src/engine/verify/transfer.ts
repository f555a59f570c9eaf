import { quoteLiteral } from '../../core/names';
import type { Task } from '../../core/task';
import { count, formatDuration } from '../../core/units';
import { beginRead } from '../connection/session';
import type { Sessions } from '../connection/sessions';
import { adopting } from '../subscription/settings';
import { columnList, type TablePair } from './tablePair';

export function describeCopy(rows: number, total: number, startedAt: number): string {
  const left =
    rows > 0 && total > rows ? `, ${formatDuration(((Date.now() - startedAt) * (total - rows)) / rows)} left` : '';
  return `${count(rows, 'row')} copied${total > rows ? ` of about ${count(total, 'row')}` : ''}${left}`;
}

export const importSnapshot = (snapshot: string): string => `SET TRANSACTION SNAPSHOT ${quoteLiteral(snapshot)}`;

/** Opens the publisher's transaction for `transferRows`, and takes its snapshot. */
export function beginTransfer({ passage, tables }: TablePair, snapshot?: string): string {
  return `${beginRead({ statementTimeout: '0' })}; ${snapshot ? importSnapshot(snapshot) : ''}; SET LOCAL row_security = off; ${adopting(passage?.sender ?? {})}; SELECT FROM ${tables.publisher.only} LIMIT 0`;
}

/** Copies the publisher's rows into a table of the subscriber, read as its worker would. Gives how many were sent. */
export async function transferRows(
  { publisher, subscriber }: Sessions,
  pair: TablePair,
  { where, into, total }: { where: string; into: string; total: number },
  task: Task,
): Promise<number> {
  const startedAt = Date.now();
  const [columns, options] = [columnList(pair), `(ENCODING '${pair.encoding}')`];
  if (pair.passage) await subscriber.query(adopting(pair.passage.worker));
  let [rows, reported] = [0, startedAt];
  async function* counted(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    for await (const chunk of chunks) {
      for (let at = chunk.indexOf(10); at >= 0; at = chunk.indexOf(10, at + 1)) rows++;
      if (Date.now() - reported > 500) {
        reported = Date.now();
        task.progress?.(`${pair.name}: ${describeCopy(rows, total, startedAt)}`);
      }
      yield chunk;
    }
  }
  await publisher.copyOut(
    `COPY (SELECT ${columns} FROM ${pair.tables.publisher.only} WHERE ${where}) TO STDOUT ${options}`,
    (chunks) => subscriber.copyIn(`COPY ${into} ${columns && `(${columns})`} FROM STDIN ${options}`, counted(chunks)),
  );
  return rows;
}
