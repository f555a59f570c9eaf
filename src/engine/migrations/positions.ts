import { basename } from 'node:path';
import type { Edit } from '../catalog/migrationEntry';
import { nodesIn, typeOf } from '../schema/syntax';
import { type Command, type Rehearsed, type RehearsedFile, statementsIn } from './rehearsed';

// Numbers the statements of all files in one run, and finds those that write.

interface Placed extends Pick<Edit, 'span' | 'place'> {
  statement: Rehearsed;
  at: number;
}

interface Write {
  at: number;
  tables: number[];
  mayRemove?: boolean;
}

const mayRemove = ({ node }: Rehearsed): boolean =>
  !node || !/^(Insert|Update|Copy)Stmt$/.test(typeOf(node)) || nodesIn(node, 'DeleteStmt').length > 0;

/** A partition's rows go under the name of its root, also for the commands that come when it is no longer, or not yet, one. */
function countForRoots({ tables }: Command, at: number, writes: readonly Write[]): void {
  for (const { oid, sent } of tables.filter(({ sent }) => sent.before?.oid !== sent.after?.oid))
    for (const write of writes.filter((each) => each.tables.includes(oid))) {
      const root = write.at < at ? sent.before : sent.after;
      if (root && !write.tables.includes(root.oid)) write.tables.push(root.oid);
    }
}

/** `isByTool` says that another program runs the files, and may put each in one transaction. */
export function positionsIn(files: readonly RehearsedFile[], isByTool: boolean): { placed: Placed[]; writes: Write[] } {
  const writes: Write[] = [];
  const placed: Placed[] = [];
  let offset = 0;
  for (const rehearsed of files) {
    const end = offset + (statementsIn(rehearsed).at(-1)?.index ?? 0) + 1;
    for (const { statements, begin } of rehearsed.transactions) {
      const own = [
        offset + (statements[0]?.index ?? 0),
        offset + (statements.at(-1)?.index ?? 0) + 1,
      ] satisfies Edit['span'];
      for (const statement of statements.filter(({ isUndone, hasRun }) => !isUndone && !hasRun)) {
        const at = offset + statement.index;
        const isLoose = isByTool && !begin && !statement.isBare && rehearsed.file.isTransaction === undefined;
        placed.push({
          statement,
          at,
          span: isLoose ? [offset, end] : own,
          place: `${basename(rehearsed.file.path)}:${statement.line}`,
        });
        if (statement.reach) writes.push({ at, tables: [...statement.reach.writes], mayRemove: mayRemove(statement) });
      }
    }
    offset = end;
  }
  for (const { statement, at } of placed) for (const command of statement.commands) countForRoots(command, at, writes);
  return { placed, writes };
}
