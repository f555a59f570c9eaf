import { renderPlan } from '../../src/engine/plan/render';
import { planDdl } from '../../src/engine/schema/ddl';
import { diffSchemas } from '../../src/engine/schema/diff';
import { dumpDifferences } from './dump';

export const pairOf = (publisher, subscriber) => ({
  publisher: publisher.endpoint(),
  subscriber: subscriber.endpoint(),
});

export async function ddlFor(publisher, subscriber, request = {}) {
  return renderPlan(planDdl(await diffSchemas(pairOf(publisher, subscriber), request), request));
}

/** Runs our DDL with psql, and gives what pg_dump and then a second diff still find. Empty means converged. */
export async function converge(publisher, subscriber, request = { all: true, drop: true }, expectedDump?) {
  const script = await ddlFor(publisher, subscriber, request);
  try {
    await subscriber.sql(script);
  } catch (error) {
    return { script, problems: [error.message.trim()] };
  }
  const args = request.privileges ? ['-s'] : undefined;
  const [actual, expected, again] = await Promise.all([
    subscriber.dump(args),
    expectedDump ?? publisher.dump(args),
    diffSchemas(pairOf(publisher, subscriber), request),
  ]);
  return {
    script,
    problems: [
      ...dumpDifferences(actual, expected),
      ...again.differences.map(({ change, id }) => `diff still finds ${change} ${id}`),
    ],
  };
}
