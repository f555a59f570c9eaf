import {
  LARGE_VALUE,
  type Message,
  type Relation,
  type RowMessage,
  type Tuple,
  UNCHANGED,
  type Value,
} from './messages';
import { malformed, Reader } from './reader';

// Protocol version 1, with values as text: whole transactions, in commit order.

const POSTGRES_EPOCH = Date.UTC(2000, 0, 1);
const IDENTITIES: Partial<Record<string, Relation['identity']>> = { d: 'default', n: 'nothing', f: 'full', i: 'index' };
const [NULL, TOAST, TEXT, NEW, KEY, OLD] = Buffer.from('nutNKO');

/** The length of the value that comes next, or -1 for NULL and -2 for unchanged TOAST. */
function valueLength(reader: Reader): number {
  const kind = reader.byte();
  if (kind === TEXT) return reader.uint32();
  if (kind === NULL || kind === TOAST) return kind === NULL ? -1 : -2;
  throw malformed(`a value is of unknown kind ${kind}`);
}

function tuple(reader: Reader): Tuple {
  const start = reader.offset;
  for (let columns = reader.uint16(); columns > 0; columns--) reader.skip(Math.max(0, valueLength(reader)));
  return { bytes: reader.bytes, start, end: reader.offset };
}

export function valuesOf({ bytes, start, end }: Tuple): Value[] {
  const reader = new Reader(bytes, start, end);
  return Array.from({ length: reader.uint16() }, () => {
    const length = valueLength(reader);
    if (length < 0) return length === -1 ? null : UNCHANGED;
    const from = reader.skip(length);
    return length > LARGE_VALUE ? bytes.subarray(from, reader.offset) : bytes.toString('utf8', from, reader.offset);
  });
}

/** FNV-1a over the relation and the row's key columns. */
export function hashKey({ bytes, start, end }: Tuple, { oid, columns }: Relation): number {
  const reader = new Reader(bytes, start + 2, end);
  let hash = Math.imul(oid, 0x9e3779b1);
  for (let column = 0; reader.offset < end; column++) {
    const from = reader.skip(Math.max(0, valueLength(reader)));
    if (!columns[column]?.key) continue;
    for (let i = from; i < reader.offset; i++) hash = Math.imul(hash ^ (bytes[i] ?? 0), 0x01000193);
    hash = Math.imul(hash ^ 0xff, 0x01000193);
  }
  return (hash ^ (hash >>> 15)) >>> 0;
}

function row(type: RowMessage['type'], reader: Reader): RowMessage {
  const relation = reader.uint32();
  let marker = reader.byte();
  let old: Tuple | undefined;
  if (type !== 'insert' && (marker === KEY || marker === OLD)) {
    old = tuple(reader);
    if (type === 'delete') return { type, relation, old, new: undefined };
    marker = reader.byte();
  }
  if (marker !== NEW || type === 'delete') throw malformed(`a row has the unknown marker ${marker}`);
  return { type, relation, old, new: tuple(reader) };
}

function relation(reader: Reader): Relation {
  const [oid, schema, name] = [reader.uint32(), reader.string() || 'pg_catalog', reader.string()];
  const identity = IDENTITIES[String.fromCharCode(reader.byte())];
  if (!identity) throw malformed('a relation has an unknown replica identity');
  const columns = Array.from({ length: reader.uint16() }, () => {
    const key = (reader.byte() & 1) === 1;
    return { key, name: reader.string(), typeOid: reader.uint32(), typmod: reader.int32() };
  });
  return { oid, schema, name, identity, columns };
}

function body(tag: string, reader: Reader): Message {
  switch (tag) {
    case 'I':
      return row('insert', reader);
    case 'U':
      return row('update', reader);
    case 'D':
      return row('delete', reader);
    case 'B': {
      const commitLsn = reader.uint64();
      const microseconds = reader.int32() * 2 ** 32 + reader.uint32();
      return {
        type: 'begin',
        commitLsn,
        commitTime: POSTGRES_EPOCH + Math.floor(microseconds / 1000),
        xid: reader.uint32(),
      };
    }
    case 'C': {
      reader.skip(1);
      const message = { type: 'commit', commitLsn: reader.uint64(), endLsn: reader.uint64() } as const;
      reader.skip(8);
      return message;
    }
    case 'R':
      return { type: 'relation', relation: relation(reader) };
    case 'Y':
      return { type: 'type', oid: reader.uint32(), schema: reader.string() || 'pg_catalog', name: reader.string() };
    case 'O':
      reader.skip(8);
      return { type: 'origin', name: reader.string() };
    case 'T': {
      const count = reader.uint32();
      const oids = new Reader(reader.bytes, reader.skip(1 + 4 * count) + 1, reader.offset);
      return { type: 'truncate', relations: Array.from({ length: count }, () => oids.uint32()) };
    }
    case 'M': {
      const [transactional, lsn, prefix] = [(reader.byte() & 1) === 1, reader.uint64(), reader.string()];
      return {
        type: 'message',
        transactional,
        lsn,
        prefix,
        content: reader.bytes.subarray(reader.skip(reader.uint32()), reader.offset),
      };
    }
    default:
      throw malformed(`a message has the unknown tag ${tag.charCodeAt(0)}`);
  }
}

export function decode(bytes: Buffer, start = 0, end = bytes.length): Message {
  const reader = new Reader(bytes, start, end);
  const message = body(String.fromCharCode(reader.byte()), reader);
  if (reader.offset !== end) throw malformed('a message is longer than its content');
  return message;
}
