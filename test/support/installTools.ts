import { buildSync } from 'esbuild';
import { findChromium, findCodeServer } from '../../scripts/tools/editor';
import { findPgBouncer, findPostgres, findPostgresVersion } from '../../scripts/tools/postgres';

/** Installs once, before the test files run side by side. A test that needs what could not be had says so itself. */
export default function installTools() {
  // Once, since it is started dozens of times.
  buildSync({
    entryPoints: ['test/support/killDuring.ts'],
    outdir: 'out',
    bundle: true,
    platform: 'node',
    packages: 'external',
  });
  for (const version of ['17', '12', '14', '18']) findPostgresVersion(version);
  findPostgres();
  for (const find of [findCodeServer, findChromium, findPgBouncer]) {
    try {
      find();
    } catch (error) {
      console.error(error.message);
    }
  }
}
