// Made-up files go through migrate, and every write must arrive without a failure of apply.
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { schemaDifferences } from '../support/dump';
import { applyErrors, folderOf } from '../support/migrations';
import { Replica, useServers } from '../support/replica';
import { clientTool, Database, startCluster } from '../support/servers';
import { makeUp, THEMES } from './madeUp';
import { seeds } from './seeds';

const servers = useServers();
let third;
beforeAll(async () => void (third = await startCluster(process.env.REPLICA_LENS_SUBSCRIBER)));
afterAll(() => third?.remove());

const SENT_ROWS = `SELECT string_agg(format('SELECT %L, r::text FROM (SELECT %s FROM %I.%I WHERE %s) r ORDER BY 2',
  tablename, array_to_string(attnames, ','), schemaname, tablename, coalesce(rowfilter, 'true')), ';') FROM pg_publication_tables`;

describe.each(Object.keys(THEMES))('%s', (theme) => {
  test.each(seeds(40))('every write of file %s arrives', async (seed) => {
    const made = await makeUp(servers.publisher, THEMES[theme], seed);
    const replica = await servers.replica(made);
    const { pub, sub } = replica;
    const links = [replica];
    if (made.hasCascade) {
      await sub.query('CREATE PUBLICATION p FOR ALL TABLES');
      links.push(servers.adopt(new Replica(sub, await Database.create(third, made.schema))));
      await links[1].subscribe();
    }
    const folder = folderOf(made.files);
    const files = made.files.map((_sql, i) => `-f ${join(folder, `${i + 1}.sql`)}`).join(' ');
    const tool = ['--around', `${clientTool(pub.cluster, 'psql')} -Xq -v ON_ERROR_STOP=1 ${pub.uri} ${files}`];
    const flags = [...(made.isByTool ? tool : []), ...links.flatMap(({ sub }) => ['--subscriber', sub.uri])];
    const { code, stderr } = await replica.cli('migrate', folder, ...flags, '--yes', '--drop', '--overwrite');
    const story = `${JSON.stringify(made)}\n${stderr}`;
    expect(code, story).toBe(0);
    await pub.query(made.afterwards);
    for (const link of links) {
      await link.caughtUp();
      expect(await applyErrors(link), story).toBe(0);
      const rows = await link.pub.query(SENT_ROWS);
      expect(await link.sub.query(rows), story).toBe(await link.pub.query(rows));
      if (link !== replica || made.publication.startsWith('FOR ALL'))
        expect(await schemaDifferences(link.sub, link.pub), story).toEqual([]);
    }
  });
});
