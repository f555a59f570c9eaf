import * as v from 'valibot';

// What a subscriber has still to do about migration files. It holds all that is needed to finish without them.
// Statements are numbered through the files, and tables go by a number that a rename keeps.

const Numbers = v.array(v.number());
const Names = v.array(v.string());

const EditedTable = v.object({
  id: v.number(),
  before: v.optional(v.string()),
  after: v.optional(v.string()),
  /** Those that it has before or after. */
  columns: Names,
  partitioned: v.boolean(),
});

/** One DDL command of the publisher's, or half of one, as this subscriber makes it. */
const Edit = v.object({
  statement: v.number(),
  /** The file and line. */
  place: v.string(),
  /** The statements that may share its transaction, from the first to behind the last. */
  span: v.tuple([v.number(), v.number()]),
  /** Finds the command in the publisher's log of DDL. */
  fingerprint: v.string(),
  sql: Names,
  /** The author's, for the file's own words. Generated SQL has none. */
  settings: v.optional(v.record(v.string(), v.optional(v.string()))),
  /** No transaction block may hold it. */
  bare: v.optional(v.boolean()),
  /** It may lock several tables, and so deadlock with apply. */
  wide: v.optional(v.boolean()),
  /** It may run before older rows have been applied, or after newer ones. */
  early: v.boolean(),
  late: v.boolean(),
  /** The nearest statements that write to its tables. */
  lastWrite: v.optional(v.number()),
  nextWrite: v.optional(v.number()),
  /** The edits that it builds on. */
  needs: Numbers,
  tables: v.array(EditedTable),
  /** The schemas that it drops or renames, and then those that it makes. */
  schemas: v.optional(v.array(v.object({ name: v.string(), isNew: v.boolean() }))),
  /** Columns whose placeholders await the value that the publisher's old rows get. */
  values: v.array(v.object({ table: v.string(), column: v.string(), rehearsed: v.string() })),
  /** Tables whose rows cannot be kept. */
  recopies: Numbers,
  /** Tables that lack rows afterwards, or have wrong values in these columns. */
  fills: v.array(v.object({ id: v.number(), columns: v.optional(Names) })),
  /** Replaces an earlier edit's list of what must wait until all rows are there. */
  closing: v.optional(Names),
});

/** A transaction of the publisher's, with the edits in it. */
const Commit = v.object({
  span: v.tuple([v.number(), v.number()]),
  edits: Numbers,
  xid: v.optional(v.string()),
  /** Lies behind all that has the old form, and before the commit. */
  lsn: v.string(),
});

const Following = v.object({
  edits: v.array(Edit),
  commits: v.array(Commit),
  /** The edits that are made before the publisher's, so that apply need not pause. */
  ahead: Numbers,
  /** The tables whose rows arrive under their own name. */
  holds: Numbers,
  /** Tables that may be emptied for their first copy. */
  clears: Names,
  /** Stand-ins for tables that no edit makes. */
  standIns: v.optional(Names),
  /** The moves that have been made, each with its position in this server's WAL, which its own subscribers go by. */
  made: v.record(v.string(), v.string()),
  /** The differences that there were before. Present where code may run DDL that could not be foreseen. */
  apart: v.optional(Names),
  /** Another program runs the files, and the publisher's log of DDL has not been read yet. */
  awaitsTool: v.optional(v.boolean()),
  finished: v.optional(v.boolean()),
});

/** How many of a file's statements have run on the publisher, and their hash. */
const Progress = v.object({ statements: v.number(), digest: v.string() });

const Committing = v.object({
  ...Progress.entries,
  xid: v.optional(v.string()),
  /** In place of a transaction: an index that this process makes or drops concurrently. */
  index: v.optional(v.object({ name: v.string(), isMade: v.boolean(), pid: v.number() })),
});

export const MigrationEntry = v.object({
  file: v.string(),
  /** The hashes of the files before it, which have run. */
  ran: v.optional(Names),
  reached: v.optional(Progress),
  /** Written before its COMMIT, so only the publisher can say what became of it. */
  committing: v.optional(Committing),
  following: v.optional(Following),
});

export type MigrationEntry = v.InferOutput<typeof MigrationEntry>;
export type Following = v.InferOutput<typeof Following>;
export type Edit = v.InferOutput<typeof Edit>;
export type EditedTable = v.InferOutput<typeof EditedTable>;
export type Commit = v.InferOutput<typeof Commit>;
export type FileProgress = v.InferOutput<typeof Progress>;
export type Committing = v.InferOutput<typeof Committing>;

/** The event trigger on the publisher while a migration awaits its tool. */
export const DDL_LOG_TRIGGER = 'replica_lens_ddl_log';
