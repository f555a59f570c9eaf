import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { schemaDifferences } from './dump';
import { startWriter } from './replica';

/** A folder with these files, for the length of a test. A list of texts is numbered. */
export function folderOf(files) {
  const folder = mkdtempSync(join(tmpdir(), 'migrations-'));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  const named = Array.isArray(files) ? files.map((text, i) => [`${i + 1}.sql`, text]) : Object.entries(files);
  for (const [name, text] of named) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), text);
  }
  return folder;
}

/** A line for each logged table: its name, its row count, and a hash of its rows whatever their order. */
export const checksums = (database) =>
  database.sql(`SET timezone = 0; SELECT format($$SELECT %L, count(*), md5(string_agg(to_jsonb(r)::text, ',' ORDER BY to_jsonb(r)::text COLLATE "C")) FROM ONLY %1$s r$$, oid::regclass)
    FROM pg_class WHERE relkind = 'r' AND relpersistence = 'p' AND oid >= 16384 ORDER BY oid::regclass::text COLLATE "C" \\gexec`);

/** Inserts, updates and deletes in every table that has an id, whatever its name and columns are just now. */
export const startAnyWriter = (database) =>
  startWriter(
    database,
    `DO $$ DECLARE t regclass; BEGIN
      FOR t IN SELECT attrelid FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
        WHERE attname = 'id' AND relkind IN ('r', 'p') AND relpersistence = 'p' AND NOT relispartition AND relname NOT LIKE 'quiet%'
          AND relnamespace::regnamespace::text <> 'replica_lens' LOOP
        BEGIN
          PERFORM set_config('lock_timeout', '20ms', true);
          EXECUTE format('INSERT INTO %s (id) VALUES (1000 + $n)', t);
          EXECUTE format('UPDATE %s SET id = id WHERE id IN (1 + mod($n, 20), 999 + $n)', t);
          EXECUTE format('DELETE FROM %s WHERE id = 995 + $n AND mod(id, 3) = 0', t);
        EXCEPTION WHEN OTHERS THEN NULL; END;
      END LOOP; END $$`,
  );

/** How often a worker of the subscriber's has failed. Before 15 only the server's log says so. */
export async function applyErrors({ sub, name }) {
  if (sub.cluster.version < 15)
    return (
      sub.cluster.log
        .slice(sub.cluster.log.indexOf(`"${name}"`))
        .match(/ERROR: {2}logical replication|CONTEXT: {2}processing remote/g)?.length ?? 0
    );
  return Number(
    await sub.query(
      `SELECT apply_error_count + ${sub.cluster.version < 19 ? 'sync_error_count' : 'sync_table_error_count'} FROM pg_stat_subscription_stats WHERE subname = '${name}'`,
    ),
  );
}

export async function expectRunning(replica) {
  expect(await replica.property("subenabled, obj_description(oid, 'pg_subscription')")).toBe('t|');
  expect(await applyErrors(replica)).toBe(0);
}

/** The subscriber runs, has never failed, and has the publisher's schema and rows. */
export async function expectFollowed(replica) {
  await replica.caughtUp();
  expect(await checksums(replica.sub)).toBe(await checksums(replica.pub));
  expect(await schemaDifferences(replica.sub, replica.pub)).toEqual([]);
  await expectRunning(replica);
}
