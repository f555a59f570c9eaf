// Usage: npm run test:matrix -- [VERSION | PUBLISHER:SUBSCRIBER]... [TEST_FILE]...
import { spawnSync } from 'node:child_process';
import { findPostgresVersion } from '../scripts/tools/postgres';

const ALL = ['12', '13', '14', '15', '16', '17', '18', '19', '12:18', '14:17', '18:15'];
const isRow = (argument) => /^\d+(:\d+)?$/.test(argument);
const given = process.argv.slice(2);
const filters = given.filter((argument) => !isRow(argument));

const results = (given.some(isRow) ? given.filter(isRow) : ALL).map((row) => {
  const [publisher, subscriber = publisher] = row.split(':');
  const missing = [publisher, subscriber].find((version) => !findPostgresVersion(version));
  if (missing) return `${row}: not run; set REPLICA_LENS_PG${missing}_BIN`;
  const env = {
    ...process.env,
    REPLICA_LENS_PUBLISHER: publisher,
    REPLICA_LENS_SUBSCRIBER: subscriber,
    REPLICA_LENS_EXHAUSTIVE: '1',
  };
  const { status } = spawnSync('npx', ['vitest', 'run', ...(filters.length ? filters : ['test/postgres'])], {
    env,
    stdio: 'inherit',
  });
  return `${row}: ${status === 0 ? 'passed' : 'failed'}`;
});
console.log(results.join('\n'));
process.exitCode = results.every((result) => result.endsWith('passed')) ? 0 : 1;
