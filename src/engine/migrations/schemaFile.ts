import { LensError } from '../../core/error';
import { Session } from '../connection/session';
import type { MigrationFile } from './files';
import { beginRehearsal } from './lint';
import { Scratch } from './scratch';

/** An embedded database that has the schema which these files make. It ends with its session. */
export async function openSchemaOf(files: readonly MigrationFile[], signal?: AbortSignal): Promise<Session> {
  const scratch = await Scratch.open(signal);
  try {
    const { rehearsal } = await beginRehearsal(scratch, {});
    for (const file of files) {
      // What is left out of the wanted schema would be dropped.
      const failed = (await rehearsal.skim(file)).find(({ failure, obstacle }) => failure ?? obstacle);
      if (failed)
        throw new LensError(
          'input',
          `${file.path}:${failed.line} cannot be run on the embedded server: ${failed.failure?.message ?? failed.obstacle}. Correct it, or load the file into a database and give that as the wanted schema.`,
        );
    }
    await scratch.session.query('COMMIT');
    await scratch.session.reset();
    return scratch.session;
  } catch (error) {
    scratch.close();
    throw error;
  }
}
