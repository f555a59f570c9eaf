import { buildSync } from 'esbuild';
import { findPostgres, findPostgresVersion } from '../../scripts/tools/postgres';
import './installPrograms';

/** Installs once, before the test files run side by side. */
export default function installTools() {
  // Once, since they are started dozens of times.
  buildSync({
    entryPoints: ['test/support/killDuring.ts', 'test/support/killAt.ts'],
    outdir: 'out',
    bundle: true,
    platform: 'node',
    packages: 'external',
  });
  for (const version of ['17', '12', '14', '16', '18']) findPostgresVersion(version);
  findPostgres();
}
