// Needs REPLICA_LENS_CORPUS: a folder with migrations/NAME/, each a history of one project.
import { existsSync, readdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import { expect, test } from 'vitest';
import { readMigrationFiles } from '../../src/engine/migrations/files';
import { lintFiles } from '../../src/engine/migrations/lint';
import { schemaDifferences } from '../support/dump';
import { filler } from '../support/fill';
import { applyErrors, checksums, expectFollowed, folderOf } from '../support/migrations';
import { Replica, useServers } from '../support/replica';
import { Database, until } from '../support/servers';

const corpus = join(process.env.REPLICA_LENS_CORPUS ?? '', 'migrations');
const histories = existsSync(corpus) ? readdirSync(corpus) : [];
const servers = useServers();
const HOURS = 2 * 3600_000;

// A file may use the table in which golang-migrate keeps its history.
const START = 'CREATE TABLE schema_migrations (version bigint PRIMARY KEY, dirty boolean NOT NULL)';
const EMPTYING = `SELECT 'TRUNCATE ' || string_agg(oid::regclass::text, ', ') FROM pg_class WHERE relkind = 'r' AND oid >= 16384 \\gexec`;

/** The files, each with its findings, and with the quick fixes for its errors made. */
async function readHistory(name) {
  const files = await readMigrationFiles([join(corpus, name)]);
  const lint = async (some) => (await lintFiles(some, { dump: { path: 'start', text: START } })).findings;
  const findings = await lint(files);
  return files.map((file) => {
    const own = findings.filter((finding) => finding.file === file.path);
    const insertions = own.flatMap(({ severity, fix }) => (severity === 'error' && fix?.insertions) || []);
    const fixed = insertions
      .toSorted((a, b) => b.offset - a.offset)
      .reduce(
        (text, insertion) => text.slice(0, insertion.offset) + insertion.text + text.slice(insertion.offset),
        file.text,
      );
    return { name: basename(file.path), text: file.text, fixed, findings: own };
  });
}

async function fill(database, ...numbers) {
  const { write, end } = await filler(database);
  await write(...numbers).finally(end);
}

/** Goes on writing with what it knew of the schema at its start, as an old release of the application would. */
async function startFilling(database, first) {
  const { write, end } = await filler(database);
  let running = true;
  const done = (async () => {
    for (let n = first; running; n++) {
      await write(n).catch(() => undefined);
      await new Promise((wake) => setTimeout(wake, 150));
    }
  })();
  return async () => {
    running = false;
    await done.finally(end);
  };
}

test('the made-up writes keep to a foreign key that came after their start', async () => {
  const database = await Database.create(servers.publisher, 'CREATE TABLE jobs (id int PRIMARY KEY)');
  const { write, end } = await filler(database);
  await database.sql(`CREATE TABLE wanted (id int PRIMARY KEY); INSERT INTO wanted VALUES (1), (2);
    ALTER TABLE jobs ADD FOREIGN KEY (id) REFERENCES wanted`);
  await write(2, 4).finally(end);
  expect(await database.sql('SELECT id FROM jobs ORDER BY id')).toBe('1\n2');
});

test.each(histories)(
  '%s goes through migrate with rows and under writes',
  async (history) => {
    const replica = await servers.replica({ schema: START });
    const reference = await Database.create(servers.publisher, START);
    const report = [];
    let rows = 0;
    for (const [i, { name, text, fixed }] of (await readHistory(history)).entries()) {
      const migrate = (sql) => replica.cli('migrate', join(folderOf({ [name]: sql }), name), '--yes', '--drop');
      const why = ({ stderr }) => /replica-lens: (?:\S*\/)?(.*)/.exec(stderr)?.[1].slice(0, 260);
      await fill(replica.pub, 1, 2, 3 + i);
      const stop = await startFilling(replica.pub, 200 + 3 * i);
      let [sql, result] = [text, await migrate(text)];
      if (result.code === 2 && /\[[a-z-]+\].*Nothing was changed/.test(result.stderr)) {
        report.push(`refused: ${why(result)}`);
        result = await migrate((sql = fixed));
      }
      await stop();
      if (result.code === 2 && result.stderr.includes('The subscribers have followed all that committed')) {
        report.push(`the made-up rows do not suit it: ${why(result)}`);
        await replica.pub.sql(EMPTYING);
        result = await migrate(sql);
      }
      expect(result.code, `${name}: ${result.stdout}${result.stderr}`).toBe(0);
      await reference.sql(sql);
      await expectFollowed(replica);
      rows = Math.max(rows, Number(await replica.sub.query('SELECT sum(n_live_tup) FROM pg_stat_user_tables')));
      // Some files make a table for each row of another.
      const differences = await schemaDifferences(replica.pub, reference);
      expect(
        differences.filter((entry) => !/^unexpected: [^]*_\d+\b/.test(entry)),
        name,
      ).toEqual([]);
    }
    console.log([`${history}: up to ${rows} rows`, ...report].join('\n'));
  },
  HOURS,
);

const REJECTING = `SELECT count(*) FROM pg_class c WHERE relkind = 'r' AND relpersistence = 'p' AND oid >= 16384 AND NOT pg_temp.takes_delete(oid)`;
const TAKES_DELETE = `CREATE FUNCTION pg_temp.takes_delete(t regclass) RETURNS bool LANGUAGE plpgsql AS
  $$BEGIN EXECUTE format('DELETE FROM ONLY %s WHERE random() < 0', t); RETURN true; EXCEPTION WHEN object_not_in_prerequisite_state THEN RETURN false; END$$`;

/** What a subscriber and the application meet if the file runs on the publisher alone. */
async function outcomeAlone(template, sql) {
  const copy = () => Database.create(servers.publisher, '', `TEMPLATE ${template.name}`);
  const replica = new Replica(await copy(), await copy());
  const { pub, sub, name } = replica;
  await pub.sql(
    `CREATE PUBLICATION p FOR ALL TABLES; SELECT pg_create_logical_replication_slot('${name}', 'pgoutput')`,
  );
  await replica.subscribe('create_slot = false, copy_data = false');
  try {
    const error = await pub.sql(sql).then(
      () => '',
      ({ message }) => message,
    );
    if (/replica identity/.test(error) || (!error && (await pub.sql(`${TAKES_DELETE}; ${REJECTING}`)) !== '0'))
      return 'rejects writes';
    if (error) throw new Error(error);
    await fill(pub, 901, 902);
    const lsn = await replica.mark();
    const outcome = await until('apply passes or fails', async () =>
      (await applyErrors(replica)) ? 'stops apply' : (await replica.hasPassed(lsn)) && 'passed',
    );
    if (outcome !== 'passed') return outcome;
    const [sent, held] = [await checksums(pub), await checksums(sub)];
    return sent === held ? undefined : 'rows differ';
  } finally {
    await replica.disable();
    await sub.sql(`ALTER SUBSCRIPTION ${name} SET (slot_name = NONE); DROP SUBSCRIPTION ${name}`);
    await pub.sql(`SELECT pg_drop_replication_slot('${name}')`);
    await Promise.all([pub.drop(), sub.drop()]);
  }
}

const IDENTIFYING = `SELECT format('ALTER TABLE %s REPLICA IDENTITY FULL', oid::regclass) FROM pg_class WHERE relkind = 'r' AND oid >= 16384
  AND oid NOT IN (SELECT indrelid FROM pg_index WHERE indisprimary) \\gexec`;
/** These say nothing of harm to come from the file on the publisher alone. */
const ADVICE = ['stricter-rule', 'large-transaction', 'left-out'];

test.each(histories)(
  'lint foretells what each file of %s does on the publisher alone',
  async (history) => {
    const template = await Database.create(servers.publisher, START);
    const [misses, alarms, totals] = [[], [], {}];
    for (const { name, text, findings } of await readHistory(history)) {
      await template.sql(IDENTIFYING);
      await fill(template, 1, 2, 3);
      const outcome = await outcomeAlone(template, text).catch(async () => {
        await template.sql(EMPTYING);
        return outcomeAlone(template, text);
      });
      await template.sql(text);
      const codes = [...new Set(findings.map(({ code }) => code).filter((code) => !ADVICE.includes(code)))];
      const isError = findings.some(({ severity }) => severity === 'error');
      if (outcome && !(outcome === 'rejects writes' ? isError : codes.length)) misses.push(`${name}: ${outcome}`);
      if (!outcome && codes.length) alarms.push(`${name}: ${codes.join(', ')}`);
      totals[outcome ?? 'no harm'] = (totals[outcome ?? 'no harm'] ?? 0) + 1;
    }
    console.log(
      [`${history}: ${JSON.stringify(totals)}; ${alarms.length} with findings and no harm seen`, ...alarms].join('\n'),
    );
    expect(misses).toEqual([]);
  },
  HOURS,
);
