import type { Lsn } from '../../core/lsn';
import { hashKey } from '../pgoutput/decode';
import type { Relation, RowMessage, Tuple } from '../pgoutput/messages';

/** A change to a row that no earlier pending change touches. Holding that row stops the worker just there. */
export interface GateCandidate {
  transaction: { endLsn: Lsn };
  relation: Relation;
  inserts: boolean;
  /** The row that is inserted, or the key of the one that is updated or deleted. */
  tuple: Tuple;
}

const FILTER_BITS = 1 << 26;
const RECENT = 8;
/** One candidate in this many is kept for good. From the nearest, the rest of the way takes a moment by table gates. */
const SPACING = 32;
const LARGEST_ROW = 4096;

/** Remembers the keys seen in a fixed-size bit set. A collision only costs a candidate, and a miss only stops the worker early. */
export class GateCandidates {
  private readonly seen = new Uint8Array(FILTER_BITS / 8);
  private readonly kept: GateCandidate[] = [];
  private readonly recent: GateCandidate[] = [];
  private found = 0;

  observe(message: RowMessage, relation: Relation, transaction: GateCandidate['transaction']): void {
    const tuple = message.old ?? message.new;
    if (!tuple) return;
    const fresh = this.mark(hashKey(tuple, relation));
    if (message.old && message.new) this.mark(hashKey(message.new, relation));
    if (!fresh || tuple.end - tuple.start > LARGEST_ROW) return;
    const inserts = message.type === 'insert';
    const latest = this.recent[(this.found + RECENT - 1) % RECENT];
    if (latest?.transaction === transaction) {
      // An existing row is the better gate: locking it cannot have side effects.
      if (latest.inserts && !inserts) Object.assign(latest, { relation, inserts, tuple });
      return;
    }
    if (latest && this.found % SPACING === 0) {
      // A copy, so that the chunk of the stream around it can be freed.
      const bytes = Buffer.from(latest.tuple.bytes.subarray(latest.tuple.start, latest.tuple.end));
      this.kept.push({ ...latest, tuple: { bytes, start: 0, end: bytes.length } });
    }
    this.recent[this.found++ % RECENT] = { transaction, relation, inserts, tuple };
  }

  private mark(hash: number): boolean {
    const [index, bit] = [(hash % FILTER_BITS) >>> 3, 1 << (hash & 7)];
    const byte = this.seen[index] ?? 0;
    this.seen[index] = byte | bit;
    return (byte & bit) === 0;
  }

  /** The few that lie nearest to the end of a range, nearest first. */
  within(after: Lsn, upTo: Lsn): GateCandidate[] {
    return [...this.kept, ...this.recent]
      .filter(({ transaction: { endLsn } }) => endLsn > after && endLsn <= upTo)
      .sort((a, b) => Number(b.transaction.endLsn - a.transaction.endLsn))
      .slice(0, RECENT);
  }
}
