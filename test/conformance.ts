// Usage: npm run conformance -- [--forward] CORPUS [NAME_PART]
// CORPUS holds pairs/NAME/{a,b}.sql, schemas/NAME.sql and optionally roles.sql.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { findPostgresVersion } from '../scripts/tools/postgres';
import { converge } from './support/converge';
import { dumpDifferences } from './support/dump';
import { Database, startCluster } from './support/servers';

/** docs/benchmarks.md explains each. Any other miss fails the run, and so does one of these that converges. */
const KNOWN_MISSES = new Set([
  'pgschema-create_index-issue_473_partial_index_in_list, a to b',
  'pgschema-create_index-issue_473_partial_index_in_list, b to a',
  'migra-inherit2, b to a',
  ...(Number(process.env.REPLICA_LENS_SUBSCRIBER) >= 18 ? ['a to b', 'b to a'] : []).map(
    (way) => `pgschema-create_table-issue_495_partition_constraint_convergence, ${way}`,
  ),
]);

const { values, positionals } = parseArgs({ options: { forward: { type: 'boolean' } }, allowPositionals: true });
const [corpus, only = ''] = positionals;
const read = (...path) => readFileSync(join(corpus, ...path), 'utf8');
const list = (folder) =>
  existsSync(join(corpus, folder)) ? readdirSync(join(corpus, folder)).filter((name) => name.includes(only)) : [];

async function main() {
  if (!corpus || !existsSync(corpus)) throw new Error('Give the folder of a corpus.');
  const version = process.env.REPLICA_LENS_SUBSCRIBER ?? (findPostgresVersion('17') && '17');
  const cluster = await startCluster(version, {
    wal_level: 'minimal',
    max_wal_senders: 0,
    full_page_writes: 'off',
  });
  const scores = { 'a to b': [0, 0], 'b to a': [0, 0], 'schemas from empty': [0, 0], 'schemas to empty': [0, 0] };
  const surprises = [];
  const record = async (score, name, wanted, database, dump) => {
    const { script, problems } = await converge(wanted, database, undefined, dump).catch((error) => ({
      script: '',
      problems: [error.stack],
    }));
    scores[score][1]++;
    const isKnown = KNOWN_MISSES.has(`${name}, ${score}`);
    if (isKnown !== problems.length > 0)
      surprises.push(`${name}, ${score}: ${isKnown ? 'converges, but is listed as a miss' : 'a new miss'}`);
    if (!problems.length) scores[score][0]++;
    else
      console.log(
        `MISS ${name}, ${score}:\n${problems.slice(0, 4).join('\n').replace(/^/gm, '    ')}\n${only && script}`,
      );
  };
  const both = async (name, sqlA, sqlB, forward, backward) => {
    const [a, b] = [await Database.create(cluster, sqlA), await Database.create(cluster, sqlB)];
    const [dumpA, dumpB] = await Promise.all([a.dump(), b.dump()]);
    const differs = dumpDifferences(dumpA, dumpB).length > 0;
    if (differs && values.forward) await record(forward, name, b, a, dumpB);
    else if (differs) {
      const copy = await Database.create(cluster, '', `TEMPLATE ${a.name}`);
      await record(forward, name, b, copy, dumpB);
      await record(backward, name, a, b, dumpA);
      await copy.drop();
    }
    await Promise.all([a.drop(), b.drop()]);
  };
  try {
    if (existsSync(join(corpus, 'roles.sql'))) await new Database(cluster, 'postgres').sql(read('roles.sql'));
    const jobs = [
      ...list('schemas').map(
        (name) => () => both(name, '', read('schemas', name), 'schemas from empty', 'schemas to empty'),
      ),
      ...list('pairs').map(
        (name) => () => both(name, read('pairs', name, 'a.sql'), read('pairs', name, 'b.sql'), 'a to b', 'b to a'),
      ),
    ];
    const work = async () => {
      for (let job = jobs.shift(); job; job = jobs.shift()) await job();
    };
    await Promise.all([work(), work(), work()]);
  } finally {
    await cluster.remove();
  }
  for (const [name, [passed, total]] of Object.entries(scores))
    if (total) console.log(`${name}: ${passed} of ${total}`);
  for (const surprise of surprises) console.log(surprise);
  if (surprises.length || !Object.values(scores).some(([, total]) => total)) process.exitCode = 1;
}

main().catch((error) => {
  console.error(error.message);
  process.exitCode = 2;
});
