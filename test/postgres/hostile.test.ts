import { expect, test } from 'vitest';
import { schemaDifferences } from '../support/dump';
import { exhaustive, Replica, useServers } from '../support/replica';
import { Database, PASSWORD, until } from '../support/servers';
import { cli, spawnCli } from '../support/subscribe';

const servers = useServers();
const quote = (name) => `"${name.replaceAll('"', '""')}"`;
const RAW = 'A\'b$$ $body$.\\ \u001b[31m\n-- "$(x)<b>名';
const padded = (name) =>
  name + 'é'.repeat((63 - Buffer.byteLength(name)) >> 1) + 'x'.repeat((63 - Buffer.byteLength(name)) % 2);
const [name, second, third] = ['', '2', '3'].map((prefix) => quote(padded(prefix + RAW)));
const table = `${name}.${name}`;
// The server's own worker cannot pass on a publication name with a backslash.
const publication = quote(padded(RAW.replace('\\', '')));
const value = (i) => `$v$${RAW}${i}$v$`;

test('hostile names and values go through every command as text, and no password comes out', async () => {
  const schema = (columns) => `CREATE SCHEMA ${name}; CREATE SEQUENCE ${name}.${second};
    CREATE TABLE ${table} (${name} text PRIMARY KEY, id int DEFAULT nextval($q$${name}.${second}$q$), ${columns})`;
  const replica = await servers.blank(
    `${schema(`${second} int, n int`)}; INSERT INTO ${table} VALUES (${value('first')}, DEFAULT, 1)`,
  );
  const { pub, sub } = replica;
  const run = async (expected, ...args) => {
    const { code, stdout, stderr } = await (exhaustive ? spawnCli : cli)(
      ...args,
      '--publisher',
      pub.uri,
      '--subscriber',
      sub.uri,
    );
    expect(code, `${args[0]}: ${stdout}${stderr}`).toBe(expected);
    expect(stdout + stderr).not.toContain(PASSWORD);
    // A script for psql must hold the names as they are.
    if (args.includes('--yes') || !stdout.startsWith('-- ')) expect(stdout + stderr).not.toContain('\u001b');
    return stdout;
  };
  const setup = ['setup', '--publication', publication, '--subscription', name, '--table', table];
  await run(0, ...setup);
  await run(0, ...setup, '--yes');
  await run(0, 'guard', '--yes');
  if (servers.publisher.version >= 14) await run(0, 'markers', '--install', '--yes');
  await run(0, 'pause', '--yes');
  await pub.sql(
    `${Array.from({ length: 80 }, (_, i) => `INSERT INTO ${table} VALUES (${value(i)});`).join('')} ALTER TABLE ${table} DROP n; INSERT INTO ${table} VALUES ('last')`,
  );
  for (const command of ['status', 'check', 'diff', 'sequences']) await run(1, command);
  for (const args of [
    ['ddl'],
    ['markers'],
    ['pending', '--rows', '1'],
    ['step', '--yes'],
    ['step', '--count', '70', '--yes'],
    ['catch-up', '--drop', '--yes'],
  ])
    await run(0, ...args);
  await sub.sql(
    `DELETE FROM ${table} WHERE ${name} = ${value(3)}; INSERT INTO ${table} VALUES (${value('local')}), (${value('other')})`,
  );
  await replica.failing(() => pub.sql(`INSERT INTO ${table} VALUES (${value('local')}, 5)`));
  await run(1, 'why');
  await run(0, 'why', '--remove-local-row', '--yes');
  await run(1, 'verify', table);
  await run(0, 'repair', table, '--yes');
  await run(0, 'resync', table, '--yes');
  await run(0, 'resync', table, '--method', 'fenced', '--yes');
  const wanted = await Database.create(servers.publisher, schema(`${third} bigint`));
  const rollout = ['rollout', '--wanted', wanted.uri, '--rename', `${table}.${second}=${third}`, '--drop', '--yes'];
  await until('the rollout is finished', async () => (await run(0, ...rollout)).includes('finished'));
  for (const args of [['guard', '--remove'], ['markers', '--remove'], ['sequences']]) await run(0, ...args, '--yes');
  await run(0, 'check');
  await run(0, 'cutover', '--reverse', '--quiet', '1', '--yes');
  await sub.sql(`INSERT INTO ${table} VALUES (${value('back')})`);
  await until(
    'the way back has carried the row',
    async () => (await pub.checksum(table)) === (await sub.checksum(table)),
  );
  expect(await sub.sql(`SELECT count(*), count(DISTINCT id), sum(${third}) FROM ${table}`)).toBe('84|83|1');
  expect(await schemaDifferences(sub, wanted)).toEqual([]);
  expect((await spawnCli('drop', '--yes', ...new Replica(sub, pub).flags.slice(0, 4))).code).toBe(0);
});
