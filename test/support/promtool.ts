import { join } from 'node:path';
import { onPath, unpackFromDebian } from '../../scripts/tools/install';

/** conda-forge's prometheus has no promtool. */
export function findPromtool() {
  const program = onPath('promtool') ?? unpackFromDebian('prometheus', join('usr', 'bin', 'promtool'));
  if (!program) throw new Error('Install Prometheus, for its promtool.');
  return program;
}
