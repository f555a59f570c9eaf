import { decode } from './decode';
import type { Message } from './messages';

const FILE_HEADER = 19;
/** A field count of 2 bytes and a length of 4. */
const ROW_HEADER = 6;

/** Decodes binary COPY output whose one column holds pgoutput messages, however it is cut into chunks. */
export class CopyFrames {
  private pending: Buffer[] = [];
  private available = 0;
  private needed = FILE_HEADER;
  private skip = FILE_HEADER;

  push(chunk: Buffer): Message[] {
    this.pending.push(chunk);
    this.available += chunk.length;
    // A large value is joined once, not once for each chunk.
    if (this.available < this.needed) return [];
    const bytes = this.pending.length === 1 ? chunk : Buffer.concat(this.pending);
    const messages: Message[] = [];
    let offset = this.skip;
    for (;;) {
      this.needed = ROW_HEADER + (offset + ROW_HEADER <= bytes.length ? bytes.readUInt32BE(offset + 2) : 0);
      if (offset + this.needed > bytes.length) break;
      messages.push(decode(bytes, offset + ROW_HEADER, offset + this.needed));
      offset += this.needed;
    }
    this.skip = 0;
    this.available = bytes.length - offset;
    this.pending = this.available ? [bytes.subarray(offset)] : [];
    return messages;
  }
}
