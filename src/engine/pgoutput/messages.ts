import type { Lsn } from '../../core/lsn';
import type { QualifiedName } from '../../core/names';

/** A TOASTed value that an UPDATE left alone, and so did not send. */
export const UNCHANGED = Symbol('unchanged TOAST');

/** A value of many megabytes stays the bytes that it came as, since each copy of it would count. */
export type Value = string | null | typeof UNCHANGED | Buffer;

export const LARGE_VALUE = 8 * 2 ** 20;

export const isText = (value: Value | undefined): value is string | null => value === null || typeof value === 'string';

/** Where a row's values lie in a message. They are only turned into text for the few rows that someone looks at. */
export interface Tuple {
  bytes: Buffer;
  start: number;
  end: number;
}

export interface RelationColumn {
  name: string;
  typeOid: number;
  typmod: number;
  /** Part of the replica identity. */
  key: boolean;
}

/** A table's shape when the changes that follow were made. */
export interface Relation extends QualifiedName {
  oid: number;
  identity: 'default' | 'nothing' | 'full' | 'index';
  columns: RelationColumn[];
}

export interface RowMessage {
  type: 'insert' | 'update' | 'delete';
  relation: number;
  /** The old key, or with REPLICA IDENTITY FULL the old row. An update that keeps its key sends none. */
  old?: Tuple;
  new?: Tuple;
}

export type Message =
  | { type: 'begin'; commitLsn: Lsn; commitTime: number; xid: number }
  | { type: 'commit'; commitLsn: Lsn; endLsn: Lsn }
  | { type: 'origin'; name: string }
  | { type: 'relation'; relation: Relation }
  | ({ type: 'type'; oid: number } & QualifiedName)
  | RowMessage
  | { type: 'truncate'; relations: number[] }
  | { type: 'message'; transactional: boolean; lsn: Lsn; prefix: string; content: Buffer };
