// Made-up pairs of schemas: a database after some random DDL, and the same after a little more.
import pg from 'pg';
import { expect, test } from 'vitest';
import { converge } from '../support/converge';
import { useServers } from '../support/replica';
import { Database } from '../support/servers';
import { picker, seeds } from './seeds';

// pg_dump can only judge two databases of one version.
const version = process.env.REPLICA_LENS_SUBSCRIBER;
const servers = useServers([version, version]);

const START = `CREATE SCHEMA s; CREATE TYPE e AS ENUM ('1', '2'); CREATE DOMAIN d AS int;
  CREATE FUNCTION f(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1';
  CREATE FUNCTION g() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
  CREATE TABLE t (a int, b int, c int); CREATE TABLE u (a int, b int, c int);
  CREATE TABLE p (a int, b int, c int) PARTITION BY LIST (a); CREATE TABLE q PARTITION OF p FOR VALUES IN (1)`;

/** What stands for each placeholder. */
const CHOICES = {
  T: ['t', 't', 'u', 'p', 'q'],
  C: ['a', 'b', 'c'],
  Y: ['int', 'bigint', 'text', 'numeric', 'd', 'e', 'varchar(9)'],
  I: ['i', 'j'],
  K: ['k', 'l'],
  V: ['v', 'w'],
  N: ['1', '2', '3'],
  P: ['p', 'p', 'm', 'o'],
  R: ['p', 'q', 't', 'm', 'o', 'z'],
  B: ['DEFAULT', 'FOR VALUES IN (1)', 'FOR VALUES IN (2)', 'FOR VALUES IN (3)'],
};

// Without INHERITS: no statement makes a table's own column inherited only, so pg_dump would find a difference.
const ANYTHING = `
  ALTER TABLE $T ADD $C $Y; ALTER TABLE $T ADD $C serial; ALTER TABLE $T ADD $C int GENERATED ALWAYS AS (f($C)) STORED
  ALTER TABLE $T DROP $C CASCADE; ALTER TABLE $T ALTER $C DROP EXPRESSION; ALTER TABLE $T RENAME $C TO $C
  ALTER TABLE $T ALTER $C TYPE $Y USING NULL; ALTER TABLE $T ALTER $C TYPE text COLLATE "C"
  ALTER TABLE $T ALTER $C SET NOT NULL; ALTER TABLE $T ALTER $C DROP NOT NULL
  ALTER TABLE $T ALTER $C SET DEFAULT '$N'; ALTER TABLE $T ALTER $C SET DEFAULT f($N); ALTER TABLE $T ALTER $C DROP DEFAULT
  ALTER TABLE $T ALTER $C SET NOT NULL, ALTER $C ADD GENERATED ALWAYS AS IDENTITY; ALTER TABLE $T ALTER $C DROP IDENTITY
  ALTER TABLE $T ADD CONSTRAINT $K PRIMARY KEY ($C); ALTER TABLE $T ADD PRIMARY KEY (a, $C); ALTER TABLE $T ADD CONSTRAINT $K UNIQUE ($C)
  ALTER TABLE $T ADD CONSTRAINT $K PRIMARY KEY USING INDEX $I; ALTER TABLE $T DROP CONSTRAINT $T_pkey CASCADE
  ALTER TABLE $T ADD CONSTRAINT $K CHECK (f($C) > $N); ALTER TABLE $T ADD CONSTRAINT $K CHECK ($C IS NOT NULL) NOT VALID
  ALTER TABLE $T ADD CONSTRAINT $K FOREIGN KEY ($C) REFERENCES $T ($C); ALTER TABLE $T ADD FOREIGN KEY ($C) REFERENCES $T
  ALTER TABLE $T DROP CONSTRAINT $K CASCADE; ALTER TABLE $T RENAME CONSTRAINT $K TO $K; ALTER TABLE $T VALIDATE CONSTRAINT $K
  CREATE INDEX $I ON $T ($C); CREATE UNIQUE INDEX $I ON $T ($C); CREATE INDEX $I ON $T (f($C)) WHERE $C IS NULL; DROP INDEX $I CASCADE; ALTER INDEX $I RENAME TO $I
  ALTER TABLE $T REPLICA IDENTITY USING INDEX $I; ALTER TABLE $T REPLICA IDENTITY USING INDEX $K; ALTER TABLE $T REPLICA IDENTITY FULL; ALTER TABLE $T REPLICA IDENTITY DEFAULT
  ALTER TABLE $T CLUSTER ON $I; ALTER TABLE $T SET UNLOGGED; ALTER TABLE $T SET LOGGED; ALTER TABLE $T SET (fillfactor = 5$N)
  ALTER TABLE p ATTACH PARTITION $T FOR VALUES IN ('$N'); ALTER TABLE p DETACH PARTITION $T; CREATE TABLE $T PARTITION OF p DEFAULT
  DROP TABLE $T CASCADE; CREATE TABLE $T (a $Y PRIMARY KEY, b $Y); ALTER TABLE $T RENAME TO $T; ALTER TABLE $T SET SCHEMA s
  CREATE VIEW $V AS SELECT $C FROM $T; CREATE VIEW $V AS TABLE $V; CREATE MATERIALIZED VIEW $V AS SELECT f($C) FROM $T; DROP VIEW $V CASCADE
  CREATE TRIGGER $K BEFORE UPDATE OF $C ON $T FOR EACH ROW EXECUTE FUNCTION g(); DROP TRIGGER $K ON $T; ALTER TABLE $T ENABLE ALWAYS TRIGGER $K
  CREATE TRIGGER $K AFTER INSERT ON p FOR EACH ROW EXECUTE FUNCTION g(); ALTER TABLE $T DISABLE TRIGGER $K; ALTER TABLE q ENABLE REPLICA TRIGGER $K
  CREATE POLICY $K ON $T USING ($C IS NULL); ALTER TABLE $T ENABLE ROW LEVEL SECURITY; CREATE STATISTICS $K ON $C, $C FROM $T
  CREATE SEQUENCE n$N OWNED BY $T.$C; ALTER TABLE $T ALTER $C SET DEFAULT nextval('n$N'); ALTER SEQUENCE n$N OWNED BY NONE
  ALTER TYPE e ADD VALUE '3' BEFORE '$N'; ALTER DOMAIN d ADD CHECK (VALUE > $N); ALTER DOMAIN d SET NOT NULL; COMMENT ON COLUMN $T.$C IS '$N'
  CREATE OR REPLACE FUNCTION f(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $N'; DROP FUNCTION f CASCADE`;

const PARTITION_TREES = `
  CREATE TABLE $P PARTITION OF $P $B PARTITION BY LIST (a); CREATE TABLE m PARTITION OF p $B PARTITION BY LIST (a)
  CREATE TABLE p (a int, b int, c int) PARTITION BY LIST (a)
  CREATE TABLE $P (LIKE p INCLUDING ALL) PARTITION BY LIST (a); CREATE TABLE $R PARTITION OF $P $B; CREATE TABLE $R (LIKE $R)
  ALTER TABLE $P ATTACH PARTITION $R $B; ALTER TABLE $P ATTACH PARTITION $P $B; ALTER TABLE $P DETACH PARTITION $R; DROP TABLE $R CASCADE
  ALTER TABLE $R ADD PRIMARY KEY (a); ALTER TABLE $R DROP CONSTRAINT $R_pkey CASCADE; ALTER TABLE $R ADD CONSTRAINT $K UNIQUE (a, $C)
  ALTER TABLE $R ADD CONSTRAINT $K CHECK ($C > $N); ALTER TABLE $R ADD CONSTRAINT $K FOREIGN KEY ($C) REFERENCES $R
  ALTER TABLE $R DROP CONSTRAINT $K CASCADE; ALTER TABLE $R RENAME CONSTRAINT $K TO $K
  CREATE INDEX $I ON $R ($C); CREATE INDEX ON $P ($C); DROP INDEX $I; ALTER INDEX $I RENAME TO $I
  ALTER TABLE $R ALTER $C SET NOT NULL; ALTER TABLE $R ALTER $C DROP NOT NULL; ALTER TABLE $R ALTER $C SET DEFAULT $N
  ALTER TABLE $P ALTER b TYPE bigint; ALTER TABLE $P DROP c CASCADE; ALTER TABLE $P ADD c int
  CREATE TRIGGER $K AFTER INSERT ON $R FOR EACH ROW EXECUTE FUNCTION g(); DROP TRIGGER $K ON $R; ALTER TABLE $R DISABLE TRIGGER $K`;

/** A replica identity whose index is gone acts as NOTHING, and is made as that, but pg_dump shows it as DEFAULT. */
const NO_LOST_IDENTITY = `SELECT 1 / (1 - sign(count(*))) FROM pg_class
  WHERE relreplident = 'i' AND oid NOT IN (SELECT indrelid FROM pg_index WHERE indisreplident)`;

/** Statements that the server takes, in two batches. */
async function makeUp(seed, forms) {
  const statements = forms.trim().split(/\s*[;\n]\s*/);
  const pick = picker(seed);
  const trial = await Database.create(servers.publisher, START);
  const client = new pg.Client(trial.uri);
  await client.connect();
  const batches = [];
  for (const size of [pick([10, 25, 50]), pick([3, 8, 20])]) {
    const batch = [];
    while (batch.length < size) {
      // A placeholder mostly stands for the same thing throughout a statement.
      const chosen = {};
      const sql = pick(statements).replace(/\$([A-Z])/g, (_all, letter) =>
        chosen[letter] && pick([true, false]) ? chosen[letter] : (chosen[letter] = pick(CHOICES[letter])),
      );
      if (await client.query(`${sql}; ${NO_LOST_IDENTITY}`).then(Boolean, () => false)) batch.push(sql);
    }
    batches.push(batch);
  }
  await client.end();
  await trial.drop();
  return batches;
}

async function problemsOf(wanted, current) {
  const create = (cluster, statements) => Database.create(cluster, [START, ...statements].join(';\n'));
  const [pub, sub] = await Promise.all([create(servers.publisher, wanted), create(servers.subscriber, current)]);
  const result = await converge(pub, sub).catch((error) => ({ problems: [error.message], script: '' }));
  await Promise.all([pub.drop(), sub.drop()]);
  return result;
}

async function expectConverges(seed, forms) {
  const [common, more] = await makeUp(seed, forms);
  const longer = [...common, ...more];
  for (const [wanted, current] of [
    [longer, common],
    [common, longer],
  ]) {
    const { problems, script } = await problemsOf(wanted, current);
    expect(problems, `${common.join(';\n')};\n-- Only one side:\n${more.join(';\n')}\n${script}`).toEqual([]);
  }
}

test.each(seeds(200))('pair %s converges both ways', (seed) => expectConverges(seed, ANYTHING));
test.each(seeds(100))('partition trees %s converge both ways', (seed) => expectConverges(seed, PARTITION_TREES));
