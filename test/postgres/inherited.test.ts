import { describe, expect, test } from 'vitest';
import { converge } from '../support/converge';
import { NOT_NULL_NAMES } from '../support/notNullNames';
import { exhaustive, useServers } from '../support/replica';
import { Database } from '../support/servers';

// A parent and a child each gain, lose or rename a rule, while the child joins, leaves or stays.

const FORMS = {
  partition: (parent, child, isLinked) =>
    `CREATE TABLE p (a int ${parent}) PARTITION BY LIST (a); CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
    CREATE TABLE c (a int ${child || (isLinked ? parent.replace('UNIQUE', '') : '')}); ${isLinked ? 'ALTER TABLE p ATTACH PARTITION c DEFAULT' : ''}`,
  heir: (parent, child, isLinked) =>
    `CREATE TABLE p (a int ${parent}); CREATE TABLE p1 () INHERITS (p); CREATE TABLE c (a int ${child}) ${isLinked ? 'INHERITS (p)' : ''}`,
};
const statesOf = (rule) => ({
  neither: ['', '', true],
  parent: [rule, '', true],
  child: ['', rule, true],
  'both, apart': [rule, rule, false],
});
/** Each table's rules by kind. The dump also says whether one is inherited and what it is called then, which no DDL can change. */
const RULES = `SELECT relname, attnotnull, (SELECT string_agg(contype::text, '' ORDER BY contype) FROM pg_constraint WHERE conrelid = c.oid),
  (SELECT count(*) FROM pg_inherits WHERE inhrelid = c.oid) FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attname = 'a'
  WHERE relkind IN ('r', 'p') ORDER BY 1`;

async function expectConverges(server, wanted, current) {
  const [pub, sub] = await Promise.all([wanted, current].map((sql) => Database.create(server, sql)));
  const { problems, script } = await converge(pub, sub);
  const isDump = (problem) => /^(missing|unexpected): /.test(problem);
  expect(
    problems.filter((problem) => !isDump(problem)),
    script,
  ).toEqual([]);
  expect(await sub.sql(RULES), script).toBe(await pub.sql(RULES));
  return problems;
}

describe.each(['NOT NULL', 'CONSTRAINT k CHECK (a > 0)', 'UNIQUE'])('%s', (rule) => {
  const servers = useServers([process.env.REPLICA_LENS_SUBSCRIBER]);
  const states = statesOf(rule);
  const changes = exhaustive
    ? Object.keys(states).flatMap((from) => Object.keys(states).flatMap((to) => (from === to ? [] : [[from, to]])))
    : [
        ['parent', 'child'],
        ['neither', 'both, apart'],
        ['both, apart', 'child'],
      ];

  test.for(changes.flatMap((change) => Object.keys(FORMS).map((form) => [...change, form])))(
    'goes from %s to %s, with a %s',
    ([from, to, form]) => expectConverges(servers.publisher, FORMS[form](...states[to]), FORMS[form](...states[from])),
  );
});

describe("the subscriber's own partitions", () => {
  const servers = useServers([18, 18]);

  test.for(['NOT NULL', 'CHECK (a IS NOT NULL)'])('lose the %s that their parent loses', async (rule) => {
    const replica = await servers.replica({
      schema: 'CREATE TABLE p (id int PRIMARY KEY, a int)',
      subscriberSchema: `CREATE TABLE p (id int PRIMARY KEY, a int ${rule}) PARTITION BY LIST (id); CREATE TABLE c PARTITION OF p DEFAULT`,
      publication: 'FOR TABLE p',
    });
    await replica.succeeds('ddl', '--apply', '--yes');
    expect(await replica.sub.sql('INSERT INTO p VALUES (1) RETURNING tableoid::regclass')).toBe('c');
  });
});

describe.each(Object.keys(FORMS))('on 18, with a %s, the name of a NOT NULL', (form) => {
  const servers = useServers([18]);
  const named = (name) => name && `CONSTRAINT ${name} NOT NULL`;
  const schema = ([parent, child, isLinked = true]) => FORMS[form](named(parent), named(child), isLinked);

  test.for([
    ['changes once its parent has none', ['n', ''], ['', 'x']],
    ['changes before its parent has one', ['', 'x'], ['n', 'y']],
    ['changes in a child that leaves', ['n', ''], ['n', 'x', false]],
    ['changes in a child that leaves as the parent gains one', ['', 'x'], ['n', 'y', false]],
    ['changes in a parent that a child leaves', ['n', ''], ['m', 'n', false]],
    ['changes in a parent that a child joins', ['n', 'x', false], ['m', 'x']],
  ])('%s', async ([, from, to]) => {
    expect(await expectConverges(servers.publisher, schema(to), schema(from))).toEqual([]);
  });

  test('stands in a parent whose child has another, since PostgreSQL cannot rename it', () =>
    expectConverges(servers.publisher, schema(['m', 'x']), schema(['n', 'x'])));
});

describe('on 18, every name comes out right with', () => {
  const servers = useServers([18]);

  test.for(NOT_NULL_NAMES)('%s', async ([, from, to]) => {
    expect(await expectConverges(servers.publisher, to, from)).toEqual([]);
  });
});
