import { LensError } from '../../core/error';

export function malformed(problem: string): LensError {
  return new LensError('protocol', `The publisher's change stream is malformed: ${problem}.`, { side: 'publisher' });
}

/** Reads big-endian fields from part of a buffer, and never past its end. */
export class Reader {
  constructor(
    readonly bytes: Buffer,
    public offset: number,
    readonly end: number,
  ) {}

  /** Moves on, and gives the offset before the move. */
  skip(length: number): number {
    if (length < 0 || this.offset + length > this.end) throw malformed('a message is cut short');
    return (this.offset += length) - length;
  }

  byte(): number {
    return this.bytes[this.skip(1)] ?? 0;
  }

  uint16(): number {
    return this.bytes.readUInt16BE(this.skip(2));
  }

  int32(): number {
    return this.bytes.readInt32BE(this.skip(4));
  }

  uint32(): number {
    return this.bytes.readUInt32BE(this.skip(4));
  }

  uint64(): bigint {
    return this.bytes.readBigUInt64BE(this.skip(8));
  }

  string(): string {
    const length = this.bytes.indexOf(0, this.offset) - this.offset;
    return this.bytes.toString('utf8', this.skip(length < 0 ? -1 : length + 1), this.offset - 1);
  }
}
