import type { Node } from 'libpg-query';
import type { Publication } from '../catalog/snapshot';
import { Schema } from '../schema/model';
import type { Column } from '../schema/tables';
import type { Settings } from '../subscription/settings';
import type { Change, Delta } from './effect';
import type { Rejection } from './faults';
import type { MigrationFile } from './files';
import type { Reach } from './reach';
import type { Failure } from './scratch';
import type { Shapes } from './shapes';
import type { Harm, Judge } from './timing';
import type { State } from './tracker';
import type { Parsed, Transaction } from './transactions';

// What a rehearsal finds.

/** One DDL command: a statement of the file, or one that a DO block or function runs. */
export interface Command extends Change {
  sql: string;
  node: Node;
  isNested: boolean;
  /** Those that the file has changed. */
  settings: Settings;
  judge: Judge;
  /** What old rows would meet on a subscriber that had run it, and new rows on one that had not. */
  harms: { early: Harm[]; late: Harm[] };
  /** Present where it can be made in an early half and a late one, and not as a whole. */
  halves?: [Delta, Delta];
  /** The touched tables as they are afterwards, with all that they and the new objects need. */
  slice: Schema;
  /** Of the touched tables alone. */
  publications: Record<'before' | 'after', Publication[]>;
  /** Columns that it computes with functions which may answer otherwise on another server, or each time. */
  unstable: Column[];
  random: Column[];
}

export interface Rehearsed extends Parsed {
  commands: Command[];
  /** For what is no DDL. Its tables are given by OID. */
  reach?: Omit<Reach, 'writes' | 'updates'> & { writes: number[] };
  /** The tables that it writes to by name, with what the subscribers get of them. */
  targets: { table: string; isSent: boolean; isNew: boolean; keys: string[] }[];
  /** An earlier go has run it on the publisher. */
  hasRun?: boolean;
  /** No transaction block may hold it. */
  isBare?: boolean;
  /** The publisher would refuse it. */
  rejection?: Rejection;
  /** The embedded server could not run it. `isBeyond` says that a real one may well be able to. */
  failure?: Failure & { isBeyond: boolean; publishedColumn?: string };
  /** Each table's columns around code that may hold DDL. */
  shapes?: Record<'before' | 'after', Shapes>;
}

/** A time in which the publisher rejects a table's UPDATE and DELETE. */
export interface Outage extends Rejection {
  from: Rehearsed;
  /** Absent if the file leaves it so. */
  until?: Rehearsed;
  /** The last statement that touches the table. */
  last: Rehearsed;
  isNew: boolean;
}

export interface RehearsedFile {
  file: MigrationFile;
  silenced: string[];
  transactions: Transaction<Rehearsed>[];
  outages: Outage[];
  /** What breaks apply once both sides have run the file. */
  risks: (Harm & { statement: Rehearsed })[];
  /** The tables that were there before it. */
  oldTables: ReadonlySet<number>;
  /** Absent where the file was not looked at to its end. */
  end?: State;
}

export const statementsIn = ({ transactions }: RehearsedFile): Rehearsed[] =>
  transactions.flatMap(({ statements }) => statements);

/** Its table comes with rows, as by CREATE TABLE AS. */
export const makesRows = ({ node, tables }: Command): boolean =>
  tables.length > 0 && ('CreateTableAsStmt' in node || 'SelectStmt' in node);
