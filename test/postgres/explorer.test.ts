import { afterAll, beforeAll, expect, test } from 'vitest';
import { describeFailure, play, playSeed } from '../explore/round';
import { draw, plainChoice } from '../explore/situation';
import { startServers } from '../explore/stage';

let clusters;
beforeAll(
  async () =>
    void (clusters = await startServers([process.env.REPLICA_LENS_PUBLISHER, process.env.REPLICA_LENS_SUBSCRIBER])),
);
afterAll(() => Promise.all(clusters?.map((cluster) => cluster.remove()) ?? []));

const plainBut = (choices) => ({
  ...Object.fromEntries(Object.keys(draw('', [])).map((dimension) => [dimension, plainChoice(dimension)])),
  ...choices,
});

// Each of these once made check foretell a stop that never came.
test.for([
  { publish: 'nothing', drift: 'subscriber drops a column' },
  { publish: 'nothing', drift: 'an unqualified check' },
  { publish: 'nothing', layout: 'by k', drift: 'publisher renames a partition' },
  { layout: 'with an unlogged partition', viaRoot: 'yes', drift: 'an unqualified trigger' },
  { type: 'json', key: 'full on the leaves', subscriberColumn: 'identity' },
  {
    layout: 'with an unlogged partition',
    viaRoot: 'yes',
    drift: 'an unqualified check',
    moreDrift: 'publisher detaches',
  },
  { layout: 'with an unlogged partition', drift: 'publisher renames a partition', before: 'ddl' },
  {
    layout: 'with an unlogged partition',
    publication: 'schema',
    drift: 'publisher detaches',
    moreDrift: 'publisher adds a column',
  },
  { column: 'identity', layout: 'hashed', publication: 'list of all', viaRoot: 'yes' },
  ...['json', 'citext'].flatMap((type) =>
    ['publisher', 'subscriber'].map((side) => ({ type, option: 'binary', drift: `${side} widens` })),
  ),
  // The other way round, an unknown label does stop apply; verdicts.test.ts has that.
  { type: 'enum', option: 'binary', drift: 'subscriber widens' },
  { type: 'numeric', drift: 'subscriber narrows', after: 'fenced resync' },
  { type: 'interval', option: 'binary', drift: 'subscriber narrows' },
  { option: 'run as owner', drift: 'forced row security' },
])('there is no false alarm with %j', async (choices, { skip }) => {
  skip(
    clusters.some(
      ({ version }) => version < ('column' in choices ? 17 : 'option' in choices || 'publication' in choices ? 16 : 13),
    ),
  );
  const result = await play(clusters, plainBut(choices));
  expect(result.invariant ? describeFailure(result) : result.outcome).toMatch(/^(rows differ|all arrives)$/);
});

test.for([
  { layout: 'hashed', key: 'using index on the leaves', subscriberLayout: 'by id', viaRoot: 'yes' },
  { key: 'using index beside a key', subscriberKey: 'deferrable and full' },
  { subscriberKey: 'full on the leaves', drift: 'an owner who may not update' },
  { layout: 'by k', drift: 'a second publication lists', moreDrift: 'publisher renames a partition' },
])('of two faults, why names the one that the worker meets first, with %j', async (choices, { skip }) => {
  skip(clusters.some(({ version }) => version < 16));
  const result = await play(clusters, plainBut(choices));
  expect(result.invariant ? describeFailure(result) : result.outcome).toBe('apply stops');
});

test('why quotes the error that disabled a subscription', async ({ skip }) => {
  skip(clusters[1].version < 15);
  const choices = { option: 'disable on error', setting: 'subscriber read-only', drift: 'a trigger that deletes' };
  const result = await play(clusters, plainBut(choices));
  expect(result.invariant ? describeFailure(result) : result.outcome).toBe('apply stops');
});

test.for(Array.from({ length: 36 }, (_, seed) => seed))('the explorer finds nothing with seed %i', async (seed) => {
  const result = await playSeed(clusters, seed);
  expect(result.invariant && describeFailure(result)).toBeUndefined();
});
