import { afterAll, beforeAll, expect, test } from 'vitest';
import { describeFailure, playSeed } from '../explore/round';
import { startServers } from '../explore/stage';

let clusters;
beforeAll(
  async () =>
    void (clusters = await startServers([process.env.REPLICA_LENS_PUBLISHER, process.env.REPLICA_LENS_SUBSCRIBER])),
);
afterAll(() => Promise.all(clusters?.map((cluster) => cluster.remove()) ?? []));

test.for(Array.from({ length: 36 }, (_, seed) => seed))('the explorer finds nothing with seed %i', async (seed) => {
  const result = await playSeed(clusters, seed);
  expect(result.invariant && describeFailure(result)).toBeUndefined();
});
