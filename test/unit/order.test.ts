import fc from 'fast-check';
import { expect, test } from 'vitest';
import { migrate } from '../../src/engine/schema/migration/migrate';
import { Schema } from '../../src/engine/schema/model';

fc.configureGlobal({ seed: 20261225, numRuns: 300 });

const routine = (name, needs, version = 0) => ({
  kind: 'function',
  key: `function ${name}`,
  name,
  target: `FUNCTION ${name}`,
  needs: needs.map((need) => `function ${need}`),
  props: { sql: `CREATE FUNCTION ${name} v${version}` },
  facts: { signature: version },
});
const script = (from, to) =>
  migrate(new Schema(from), new Schema(to), 17)['pre-data'].concat(
    migrate(new Schema(from), new Schema(to), 17)['post-data'],
  );

/** Functions with random names, each needing some of those before it. */
const graphs = fc
  .uniqueArray(fc.stringMatching(/^[a-z]{3}$/), { minLength: 1, maxLength: 12 })
  .chain((names) =>
    fc.tuple(...names.map((name, i) => fc.subarray(names.slice(0, i)).map((needs) => ({ name, needs })))),
  );

test('every script respects dependencies, ends at the target, and never commits with an object missing', () =>
  fc.assert(
    fc.property(graphs, fc.array(fc.boolean(), { minLength: 12 }), (graph, replaced) => {
      const existing = new Map(graph.map(({ name }) => [name, 'v0']));
      const steps = script(
        graph.map(({ name, needs }) => routine(name, needs)),
        graph.map(({ name, needs }, i) => routine(name, needs, +replaced[i])),
      );
      for (const { statements } of steps) {
        for (const [verb, , name, version] of statements.map((sql) => sql.split(' '))) {
          expect(existing.has(name)).toBe(verb === 'DROP');
          if (verb === 'DROP') existing.delete(name);
          else existing.set(name, version);
          expect(
            graph.filter((each) => existing.has(each.name) && each.needs.some((need) => !existing.has(need))),
          ).toEqual([]);
        }
        expect(existing.size).toBe(graph.length);
      }
      expect(graph.map(({ name }) => existing.get(name))).toEqual(graph.map((_each, i) => `v${+replaced[i]}`));
    }),
  ));

test('the order in which objects were read does not matter', () =>
  fc.assert(
    fc.property(graphs, (graph) => {
      const objects = graph.map(({ name, needs }) => routine(name, needs));
      expect([script([], objects.toReversed()), script(objects.toReversed(), [])]).toEqual([
        script([], objects),
        script(objects, []),
      ]);
    }),
  ));

test('a cycle that cannot be broken is named', () =>
  expect(() => script([], [routine('a', ['b']), routine('b', ['a'])])).toThrow('create function a, create function b'));
