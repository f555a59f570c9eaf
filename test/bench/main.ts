// Usage: npm run bench -- [NAME[=SIZE]...]
import { startPair } from '../support/servers';
import { data } from './data';
import { diff } from './diff';
import { scanning, stepping } from './stepping';
import { timeline } from './timeline';

const BENCHMARKS = { diff, stepping, scanning, data, timeline };

async function main() {
  const chosen = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(BENCHMARKS);
  for (const [name, size] of chosen.map((argument) => argument.split('='))) {
    if (!BENCHMARKS[name])
      throw new Error(`There is no benchmark ${name}; choose from ${Object.keys(BENCHMARKS).join(', ')}.`);
    // The server's own defaults, but for the lock table, which pg_dump needs at 10,000 tables.
    const clusters = await startPair({
      wal_retrieve_retry_interval: '5s',
      wal_receiver_status_interval: '10s',
      max_locks_per_transaction: 512,
      max_wal_size: '8GB',
    });
    try {
      await BENCHMARKS[name](...clusters, size && [Number(size)]);
    } finally {
      await Promise.all(clusters.map((cluster) => cluster.remove()));
    }
  }
}

main().catch((error) => {
  console.error(error);
  process.exitCode = 1;
});
