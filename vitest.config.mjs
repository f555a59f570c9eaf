import { resolve } from 'node:path';
import { defineConfig } from 'vitest/config';
import { BaseSequencer } from 'vitest/node';

/** On a fresh machine the files go by size, and these short ones take the longest. Started late, they would end alone. */
const SLOWEST = /\/(failures|partitions|explorer|silence|failover|slots|manual)\.test\.ts$/;

class SlowestFirst extends BaseSequencer {
  async sort(files) {
    const rank = ({ moduleId }) => Number(SLOWEST.test(moduleId));
    return (await super.sort(files)).sort((a, b) => rank(b) - rank(a));
  }
}

export default defineConfig({
  test: {
    include: ['test/{unit,postgres,editor,corpus,package}/**/*.test.ts'],
    globalSetup: 'test/support/installTools.ts',
    // These are ceilings for a loaded machine. Tests wait for conditions, and assert nothing about time.
    testTimeout: 180_000,
    hookTimeout: 240_000,
    // What the product remembers on this machine stays out of the developer's own folder.
    env: { XDG_STATE_HOME: resolve('out/state') },
    maxWorkers: 3,
    sequence: { sequencer: SlowestFirst },
  },
});
