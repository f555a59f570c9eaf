import { setFlagsFromString } from 'node:v8';
import { runProgram } from './program';

// Most of what a command allocates lives until it ends, so collecting in small steps only wastes time.
setFlagsFromString('--semi-space-growth-factor=16');

// An operation goes on to its end whoever listens, and a reader such as head may close the pipe once it has enough.
let isOutputLost = false;
process.stderr.on('error', () => undefined);
process.stdout.on('error', (error: NodeJS.ErrnoException) => {
  if (error.code === 'EPIPE') return;
  isOutputLost = true;
  process.exitCode = 2;
  process.stderr.write(
    `replica-lens: The output could not be written (${error.message}); make room for it, or send it elsewhere.\n`,
  );
});

const cancellation = new AbortController();
// The first signal stops cleanly; a second one kills.
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.once(signal, () => cancellation.abort());

void runProgram(process.argv.slice(2), {
  out: (text) => process.stdout.write(text),
  err: (text) => process.stderr.write(text),
  isTty: process.stdout.isTTY,
  signal: cancellation.signal,
}).then((code) => (process.exitCode = isOutputLost ? 2 : code));
