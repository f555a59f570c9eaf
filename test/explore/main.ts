import { parseArgs } from 'node:util';
import { RULES } from '../../src/engine/model/rules';
import { describeFailure, playSeed, shrink } from './round';
import { startServers } from './stage';

// Usage: npm run explore -- [ROUNDS] [SEED] [--without RULE] [--no-shrink]
// Each round has a seed of its own, counted up from SEED, which also chooses its versions.

const PAIRS = [
  [17, 17],
  [18, 18],
  [14, 14],
  [12, 12],
  [12, 18],
  [18, 14],
  [14, 17],
  [17, 12],
];

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { without: { type: 'string' }, 'no-shrink': { type: 'boolean' } },
});
const [rounds = 200, first = Math.floor(Math.random() * 1e9)] = positionals.map(Number);
const outcomes = {};
// With a rule taken out, one catch is all that is asked for.
const isOver = () => values.without && outcomes['a violation'];

async function explorePair(versions, seeds) {
  const clusters = await startServers(versions);
  try {
    for (const seed of seeds) {
      if (isOver()) break;
      const result = await playSeed(clusters, seed);
      outcomes[result.outcome] = (outcomes[result.outcome] ?? 0) + 1;
      if (!result.invariant) continue;
      console.log(
        `Seed ${seed}, from ${versions.join(' to ')}: ${describeFailure(values['no-shrink'] ? result : await shrink(clusters, result))}\n`,
      );
    }
  } finally {
    await Promise.all(clusters.map((cluster) => cluster.remove()));
  }
}

async function main() {
  if (![rounds, first].every((number) => Number.isSafeInteger(number) && number >= 0))
    throw new Error('ROUNDS and SEED are whole numbers.');
  if (values.without && !(values.without in RULES && Reflect.deleteProperty(RULES, values.without)))
    throw new Error(`The rules are: ${Object.keys(RULES).join(', ')}.`);
  const seeds = Array.from({ length: rounds }, (_, i) => first + i);
  const work = PAIRS.map((versions, i) => [versions, seeds.filter((seed) => seed % PAIRS.length === i)]).filter(
    ([, own]) => own.length,
  );
  await Promise.all(
    work.map((each) =>
      explorePair(...each).catch((error) => {
        console.error(error);
        process.exitCode = 2;
      }),
    ),
  );
  const totals = Object.entries(outcomes).map(([outcome, total]) => `${outcome}: ${total}`);
  console.log(`Rounds from seed ${first}, by what happened. ${totals.sort().join('; ')}.`);
  process.exitCode ??= outcomes['a violation'] ? 1 : 0;
}

void main();
