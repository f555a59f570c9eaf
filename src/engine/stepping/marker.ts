import * as v from 'valibot';
import { hasCode } from '../../core/error';
import type { Session } from '../connection/session';

export const MARKER_PREFIX = 'replica-lens.ddl';

const Content = v.object({
  /** The whole string that the client sent. */
  query: v.string(),
  tag: v.string(),
  searchPath: v.string(),
  user: v.string(),
  /** Absent where the trigger was installed by a release that did not record them. */
  settings: v.optional(v.record(v.string(), v.string())),
  /** Which of the string's DDL statements it is, from 1. It is 0 for DDL run by a function or DO block. */
  ordinal: v.number(),
  /** For CREATE TABLE AS and SELECT INTO: the same table without its rows. */
  emptyTable: v.nullable(v.string()),
});

export type MarkerContent = v.InferOutput<typeof Content>;

/** Any role on the publisher can write such a message, so what does not fit is passed over. */
export function parseMarker(text: string): MarkerContent | undefined {
  const parsed = v.safeParse(v.pipe(v.string(), v.parseJson(), Content), text);
  return parsed.success ? parsed.output : undefined;
}

/** The stream carries a message's bytes in the database's own encoding. A statement that cannot be converted is left out. */
export async function convertMarker(publisher: Session, content: Buffer): Promise<Partial<MarkerContent>> {
  const text = await publisher
    .value<string>('SELECT pg_catalog.convert_from($1, pg_catalog.getdatabaseencoding())', [content])
    .catch((error: Error) => (hasCode(error, 'server') ? undefined : Promise.reject(error)));
  return parseMarker(text ?? '') ?? { query: '' };
}
