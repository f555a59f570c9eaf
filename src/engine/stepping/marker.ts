import * as v from 'valibot';

export const MARKER_PREFIX = 'replica-lens.ddl';

const Content = v.object({
  /** The whole string that the client sent. */
  query: v.string(),
  tag: v.string(),
  searchPath: v.string(),
  user: v.string(),
  /** Which of the string's DDL statements it is, from 1. It is 0 for DDL run by a function or DO block. */
  ordinal: v.number(),
  /** For CREATE TABLE AS and SELECT INTO: the same table without its rows. */
  emptyTable: v.nullable(v.string()),
});

export type MarkerContent = v.InferOutput<typeof Content>;

/** Any role on the publisher can write such a message, so what does not fit is passed over. */
export function parseMarker(content: Buffer): MarkerContent | undefined {
  const parsed = v.safeParse(v.pipe(v.string(), v.parseJson(), Content), content.toString());
  return parsed.success ? parsed.output : undefined;
}
