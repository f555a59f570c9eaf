import { LensError } from '../core/error';
import {
  decodeSql,
  type MigrationFile,
  readMigrationFiles,
  refuseLarge,
  toMigrationFile,
  STANDARD_INPUT,
} from '../engine/migrations/files';

/** `-`, or no path at all, stands for standard input. */
export async function migrationFilesOf(paths: readonly string[]): Promise<MigrationFile[]> {
  if (paths.some((path) => path !== '-')) {
    if (paths.includes('-')) throw new LensError('input', 'Give either paths or standard input, not both.');
    return readMigrationFiles(paths);
  }
  if (!paths.length && process.stdin.isTTY)
    throw new LensError('input', 'Name the migration files or their folder, or pipe SQL in.');
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of process.stdin as AsyncIterable<Buffer>) {
    refuseLarge('Standard input', (size += chunk.length));
    chunks.push(chunk);
  }
  const text = decodeSql('Standard input', Buffer.concat(chunks));
  // A tool that failed before the pipe must not pass for a clean migration.
  if (!text.trim())
    throw new LensError(
      'input',
      'There is no SQL on standard input; name the migration files or their folder, or pipe SQL in.',
    );
  return [toMigrationFile(STANDARD_INPUT, text)];
}
