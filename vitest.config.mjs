import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/{unit,postgres,editor,corpus,package}/**/*.test.ts'],
    globalSetup: 'test/support/installTools.ts',
    // These are ceilings for a loaded machine. Tests wait for conditions, and assert nothing about time.
    testTimeout: 180_000,
    hookTimeout: 240_000,
    maxWorkers: 3,
  },
});
