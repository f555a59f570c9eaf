import { decode } from './decode';
import type { Message } from './messages';

const FILE_HEADER = 19;
/** A field count of 2 bytes and a length of 4. */
const ROW_HEADER = 6;

/** Decodes binary COPY output whose one column holds pgoutput messages, however it is cut into chunks. */
export class CopyFrames {
  /** The start of a row, in a buffer that has room for all of it, so that a large value is held only once. */
  private partial = Buffer.allocUnsafe(FILE_HEADER);
  private filled = 0;
  private skip = FILE_HEADER;

  push(chunk: Buffer): Message[] {
    const messages: Message[] = [];
    let rest = chunk;
    while (this.partial.length && rest.length) {
      const taken = rest.copy(this.partial, this.filled);
      [rest, this.filled] = [rest.subarray(taken), this.filled + taken];
      if (this.filled === this.partial.length) this.take(this.partial, messages);
    }
    if (rest.length) this.take(rest, messages);
    return messages;
  }

  private take(bytes: Buffer, messages: Message[]): void {
    let offset = this.skip;
    let needed: number;
    for (; ; offset += needed) {
      needed = ROW_HEADER + (offset + ROW_HEADER <= bytes.length ? bytes.readUInt32BE(offset + 2) : 0);
      if (offset + needed > bytes.length) break;
      messages.push(decode(bytes, offset + ROW_HEADER, offset + needed));
    }
    this.skip = 0;
    this.partial = Buffer.allocUnsafe(offset < bytes.length ? needed : 0);
    this.filled = bytes.copy(this.partial, 0, offset);
  }
}
