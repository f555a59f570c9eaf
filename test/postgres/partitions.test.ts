import { describe, expect, test } from 'vitest';
import { schemaDifferences } from '../support/dump';
import { failAt } from '../support/failAt';
import { useServers } from '../support/replica';

const servers = useServers();
const schema = `CREATE TABLE m (id int PRIMARY KEY, v text NOT NULL, n int, CONSTRAINT not_13 CHECK (id <> 13)) PARTITION BY RANGE (id);
  CREATE TABLE m1 PARTITION OF m FOR VALUES FROM (0) TO (10);
  CREATE TABLE m2 PARTITION OF m FOR VALUES FROM (10) TO (30) PARTITION BY RANGE (id);
  CREATE TABLE m2a PARTITION OF m2 FOR VALUES FROM (10) TO (20);
  CREATE TABLE m2b (n int, v text NOT NULL, id int NOT NULL, CONSTRAINT not_13 CHECK (id <> 13));
  ALTER TABLE m2 ATTACH PARTITION m2b FOR VALUES FROM (20) TO (30)`;
const rows = "INSERT INTO m VALUES (1, 'a', 1), (11, 'b', 2), (21, 'c', 3)";
const OLD = "INSERT INTO m VALUES (2, 'old', 4)";

const CHANGES = [
  [
    'an added column',
    `${OLD}; ALTER TABLE m ADD x int NOT NULL DEFAULT 7; INSERT INTO m VALUES (12, 'd', 5, 6); INSERT INTO m VALUES (3, 'e', 6, 7)`,
  ],
  [
    'an added column that is filled by a rewrite',
    `ALTER TABLE m ADD x float8 DEFAULT random(); INSERT INTO m VALUES (12, 'd')`,
  ],
  ['a dropped column', `${OLD}; ALTER TABLE m DROP v; INSERT INTO m VALUES (12, 5); INSERT INTO m VALUES (3, 6)`],
  [
    'a renamed column',
    `${OLD}; ALTER TABLE m RENAME v TO label; INSERT INTO m VALUES (22, 'd'); INSERT INTO m VALUES (3, 'e')`,
    ['--rename', 'm.v=label'],
  ],
  [
    'a wider type',
    `${OLD}; ALTER TABLE m ALTER n TYPE bigint; INSERT INTO m VALUES (22, 'd', 5000000000); INSERT INTO m VALUES (3, 'e')`,
  ],
  [
    'a column that came and went',
    `ALTER TABLE m ADD x int; INSERT INTO m VALUES (12, 'd', 1, 1); ALTER TABLE m DROP x; ${OLD}`,
  ],
  [
    'both shapes in one transaction',
    `BEGIN; ${OLD}; ALTER TABLE m DROP v, ADD x int; INSERT INTO m VALUES (22, 1, 1); COMMIT; INSERT INTO m VALUES (3, 1, 1)`,
  ],
  [
    'a check that is another under its name',
    `ALTER TABLE m DROP CONSTRAINT not_13, ADD CONSTRAINT not_13 CHECK (id <> -13); INSERT INTO m VALUES (13, 'd')`,
  ],
  ["a partition's index with a new name", `${OLD}; ALTER INDEX m1_pkey RENAME TO first_key`],
  [
    'a new partition after new columns',
    `${OLD}; ALTER TABLE m ADD x int, DROP v, ALTER n TYPE bigint; CREATE TABLE m3 PARTITION OF m FOR VALUES FROM (30) TO (40); INSERT INTO m VALUES (31, 1, 1), (3, 2, 2)`,
  ],
];

async function expectEqual(replica) {
  expect([await replica.property('subenabled'), await replica.differing('m')]).toEqual(['t', []]);
  expect(await schemaDifferences(replica.sub, replica.pub)).toEqual([]);
}

describe.each(['by leaves', 'by the root'])('published %s', (how) => {
  const publication = `FOR ALL TABLES ${how === 'by leaves' ? '' : 'WITH (publish_via_partition_root)'}`;
  const isTooOld = () => how !== 'by leaves' && Math.min(servers.publisher.version, servers.subscriber.version) < 13;

  test.for(CHANGES)('catch-up carries %s', async ([, backlog, flags = []], { skip }) => {
    skip(isTooOld());
    const replica = await servers.replica({ schema, rows, publication });
    await replica.disable();
    await replica.pub.sql(backlog);
    await replica.succeeds('catch-up', '--yes', '--drop', ...flags);
    await expectEqual(replica);
  });

  test.for(CHANGES)('a set-up goes on after %s', async ([, backlog], { skip }) => {
    skip(isTooOld());
    const replica = await servers.blank(`${schema}; ${rows}; CREATE PUBLICATION p ${publication}`);
    const args = ['setup', '--publication', 'p', '--drop'];
    const { steps } = (await replica.json(...args)).plan;
    expect(await failAt([...args, '--yes', ...replica.flags], steps.length, 'an error')).toMatchObject({ code: 2 });
    await replica.pub.sql(backlog);
    await replica.succeeds(...args, '--yes');
    await expectEqual(replica);
  });
});

describe("a parent's rule that the publisher has lifted goes without --drop", () => {
  const parent = 'CREATE TABLE m (id int PRIMARY KEY, n int NOT NULL, CONSTRAINT c CHECK (id <> 13))';
  const trees = {
    partitions: `${parent} PARTITION BY RANGE (id); CREATE TABLE mid PARTITION OF m FOR VALUES FROM (0) TO (20) PARTITION BY RANGE (id);
      CREATE TABLE leaf PARTITION OF mid DEFAULT; CREATE TABLE other PARTITION OF m DEFAULT;
      ALTER TABLE m ADD CONSTRAINT u UNIQUE (id, n); CREATE UNIQUE INDEX i ON m (n, id)`,
    children: `${parent}; CREATE TABLE leaf (PRIMARY KEY (id)) INHERITS (m);
      ALTER TABLE m ADD CONSTRAINT u UNIQUE (id, n); CREATE UNIQUE INDEX i ON m (n, id)`,
  };
  const lifted = 'ALTER TABLE m DROP CONSTRAINT c, ALTER n DROP NOT NULL';

  describe.each([[['ddl', '--apply']], [['catch-up']]])('by %j', (command) => {
    test.for([
      ['partitions', 'FOR ALL TABLES', `${lifted}, DROP CONSTRAINT u; DROP INDEX i`],
      ['partitions', 'FOR TABLE leaf', `${lifted}, DROP CONSTRAINT u; DROP INDEX i`],
      [
        'partitions',
        'FOR ALL TABLES',
        `${lifted}; ALTER TABLE m RENAME CONSTRAINT u TO u2; ALTER INDEX i RENAME TO i2`,
      ],
      ['partitions', 'FOR ALL TABLES', `${lifted}, ADD x int, DROP CONSTRAINT u, ADD CONSTRAINT u UNIQUE (id, n, x)`],
      ['children', 'FOR TABLE leaf', lifted],
    ])('from %s, published %s: %s', async ([tree, publication, change]) => {
      const replica = await servers.replica({ schema: trees[tree], publication });
      await replica.disable();
      await replica.pub.sql(`${change}; INSERT INTO leaf VALUES (13, NULL)`);
      await replica.succeeds(...command, '--yes');
      await replica.sub.sql(`ALTER SUBSCRIPTION ${replica.name} ENABLE`);
      await expectEqual(replica);
    });
  });
});

describe.each([[['ddl', '--apply']], [['catch-up']]])("%j keeps a parent's own rule", (command) => {
  const rules = (replica) =>
    replica.sub.sql(
      "SELECT conrelid::regclass, conname FROM pg_constraint WHERE contype IN ('c', 'u') AND conrelid >= 16384 ORDER BY oid",
    );
  const partitions = `CREATE TABLE m (id int PRIMARY KEY, n int) PARTITION BY LIST (id);
    CREATE TABLE leaf PARTITION OF m DEFAULT; CREATE TABLE other PARTITION OF m FOR VALUES IN (1)`;
  const own = 'ALTER TABLE m ADD CONSTRAINT c CHECK (n > 0), ADD CONSTRAINT u UNIQUE (id, n)';

  test.for([
    ["where a partition's copy is ignored", partitions, own, ['leaf.c', 'leaf.leaf_id_n_key']],
    ['that is ignored', partitions, own, ['m.c', 'm.u']],
    [
      "that is NO INHERIT, and has the name of its child's",
      'CREATE TABLE m (id int, n int); CREATE TABLE leaf (PRIMARY KEY (id), CONSTRAINT c CHECK (n < 100)) INHERITS (m)',
      'ALTER TABLE m ADD CONSTRAINT c CHECK (n > 0) NO INHERIT',
      [],
    ],
  ])('%s', async ([, tree, change, ignored]) => {
    const replica = await servers.replica({ schema: tree, publication: 'FOR TABLE leaf' });
    await replica.sub.sql(change);
    const before = await rules(replica);
    await replica.succeeds(
      ...command,
      '--yes',
      ...ignored.flatMap((name) => ['--ignore', `constraint public.${name}`]),
    );
    expect(await rules(replica)).toBe(before);
  });
});

test("catch-up leaves a partition's column generated where its parent's is ignored", async ({ skip }) => {
  skip(Math.min(servers.publisher.version, servers.subscriber.version) < 13);
  const replica = await servers.replica({
    schema: `CREATE TABLE m (id int PRIMARY KEY, g int GENERATED ALWAYS AS (id * 2) STORED) PARTITION BY LIST (id);
      CREATE TABLE leaf PARTITION OF m DEFAULT`,
  });
  await replica.disable();
  await replica.pub.sql('ALTER TABLE m ALTER g DROP EXPRESSION; INSERT INTO m VALUES (1, 7)');
  const plans = [
    await replica.succeeds('catch-up'),
    await replica.succeeds('catch-up', '--ignore', 'column public.m.g'),
  ];
  expect(plans.map((plan) => plan.includes('DROP EXPRESSION'))).toEqual([true, false]);
});

test('catch-up changes an inherited column where it comes from', async () => {
  const replica = await servers.replica({
    schema:
      'CREATE TABLE m (id int PRIMARY KEY, v text NOT NULL, n int); CREATE TABLE heir (PRIMARY KEY (id)) INHERITS (m)',
  });
  await replica.disable();
  await replica.pub.sql(
    "INSERT INTO heir VALUES (1, 'a'); ALTER TABLE m DROP v, ALTER n TYPE bigint, ADD x int; INSERT INTO heir VALUES (2, 5000000000, 1)",
  );
  await replica.succeeds('catch-up', '--yes', '--drop');
  await expectEqual(replica);
});
