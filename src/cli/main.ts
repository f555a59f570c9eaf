import { setFlagsFromString } from 'node:v8';
import { runProgram } from './program';

// Most of what a command allocates lives until it ends, so collecting in small steps only wastes time.
setFlagsFromString('--semi-space-growth-factor=16');
// A reader such as head may close the pipe early.
process.stdout.on('error', () => undefined);

const cancellation = new AbortController();
// The first signal stops cleanly; a second one kills.
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => cancellation.abort());

void runProgram(process.argv.slice(2), {
  out: (text) => process.stdout.write(text),
  err: (text) => process.stderr.write(text),
  isTty: process.stdout.isTTY,
  signal: cancellation.signal,
}).then((code) => (process.exitCode = code));
