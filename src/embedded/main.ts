import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { PGlite } from '@electric-sql/pglite';

// The embedded server: PostgreSQL as WebAssembly, in memory, in a process of its own. It speaks the wire protocol on
// standard input and output to one client, and ends with it.

const CLUSTER = 'cluster.tgz';
const MODULE = '.tar.gz';

async function main(): Promise<void> {
  const modules = readdirSync(__dirname).filter((name) => name.endsWith(MODULE));
  const database = await PGlite.create({
    loadDataDir: new Blob([readFileSync(join(__dirname, CLUSTER))], { type: 'application/x-gzip' }),
    extensions: Object.fromEntries(modules.map((name) => [name, pathToFileURL(join(__dirname, name))])),
  });
  let chunks: Buffer[] = [];
  let [size, wanted] = [0, 0];
  // The first message has no type byte before its length.
  let lengthAt = 0;
  for await (const chunk of process.stdin as AsyncIterable<Buffer>) {
    chunks.push(chunk);
    size += chunk.length;
    if (size < wanted) continue;
    let pending = Buffer.concat(chunks);
    for (;;) {
      wanted = lengthAt + (pending.length < lengthAt + 4 ? 4 : pending.readInt32BE(lengthAt));
      if (pending.length < wanted) break;
      if (lengthAt && pending.toString('latin1', 0, 1) === 'X') return;
      process.stdout.write(database.execProtocolRawSync(pending.subarray(0, wanted)));
      [pending, lengthAt] = [pending.subarray(wanted), 1];
    }
    [chunks, size] = [[pending], pending.length];
  }
}

void main().then(() => process.exit());
