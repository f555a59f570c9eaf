import { PassThrough } from 'node:stream';
import { DebugClient } from '@vscode/debugadapter-testsupport';
import { expect, test } from 'vitest';
import { CatchUpAdapter } from '../../src/debug/adapter';
import { openSession, useServers } from '../support/replica';
import { until } from '../support/servers';

const servers = useServers();
const schema =
  'CREATE TABLE t (id int PRIMARY KEY, note text, big text); ALTER TABLE t ALTER big SET STORAGE EXTERNAL; CREATE TABLE u (id int PRIMARY KEY)';
const path = '/backlog.pending';

async function attach(backlog, prepare = '') {
  const replica = await servers.replica({ schema });
  await replica.disable();
  await replica.sub.sql(prepare);
  await replica.pub.sql(backlog);
  const adapter = new CatchUpAdapter({ link: replica.link, publish: () => path, changed: () => undefined });
  const client = new DebugClient('', '', 'replica-lens');
  const [toAdapter, toClient] = [new PassThrough(), new PassThrough()];
  adapter.setRunAsServer(true);
  adapter.start(toAdapter, toClient);
  client.connect(toClient, toAdapter);
  const stop = async (request) => {
    const [{ body }] = await Promise.all([
      client.waitForEvent('stopped', 60_000),
      client.send(request, { threadId: 1 }),
    ]);
    const { line } = (await client.stackTraceRequest({ threadId: 1 })).body.stackFrames[0];
    return { ...body, line, rows: Number(await replica.sub.sql('SELECT count(*) FROM t')) };
  };
  await client.initializeRequest();
  await client.attachRequest({});
  await stop('configurationDone');
  return { replica, client, stop };
}

const inserts = (from, to) =>
  Array.from({ length: to - from + 1 }, (_, i) => `INSERT INTO t (id) VALUES (${from + i});`).join('');

test('stops before each kind of breakpoint', async () => {
  const { replica, client, stop } = await attach(
    `${inserts(1, 8)} SELECT pg_sleep(0.01); ${inserts(9, 10)} INSERT INTO u VALUES (1); ${inserts(11, 11)} TRUNCATE u; ${inserts(12, 12)} ALTER TABLE t DROP big; ${inserts(13, 15)}`,
    'INSERT INTO u VALUES (0)',
  );
  const { transactions } = await replica.json('pending');
  expect(await stop('next')).toMatchObject({ reason: 'step', line: 4, rows: 1 });
  expect(await stop('stepIn')).toMatchObject({ line: 4, rows: 1 });
  await client.setBreakpointsRequest({ source: { path }, breakpoints: [{ line: 5 }] });
  const names = [transactions[3].endLsn, `XID ${transactions[5].xid}`, transactions[8].commitTime, 'U', 'nowhere'];
  const { body } = await client.setFunctionBreakpointsRequest({ breakpoints: names.map((name) => ({ name })) });
  expect(body.breakpoints.map(({ verified }) => verified)).toEqual([true, true, true, true, false]);
  expect(await stop('continue')).toMatchObject({ reason: 'breakpoint', line: 5, rows: 2 });
  for (const rows of [4, 5, 8, 10])
    expect(await stop('continue')).toMatchObject({ reason: 'function breakpoint', rows });
  await client.setFunctionBreakpointsRequest({ breakpoints: [] });
  await client.setExceptionBreakpointsRequest({ filters: ['truncate', 'shape', 'error'] });
  expect([await stop('continue'), await replica.sub.sql('SELECT count(*) FROM u')]).toMatchObject([
    { reason: 'TRUNCATE', rows: 11 },
    '2',
  ]);
  expect(await stop('continue')).toMatchObject({ reason: 'schema change', text: 'public.t loses big', rows: 12 });
  expect(await stop('continue')).toMatchObject({ reason: 'end of the backlog', rows: 15 });
  await client.disconnectRequest();
  expect(await replica.property('subenabled')).toBe('f');
  expect((await replica.cli('resume', '--yes')).code).toBe(0);
});

test('shows old and new values in pages, with NULL and unchanged TOAST told apart', async () => {
  const { client, stop } = await attach(
    "INSERT INTO t SELECT n, 'NULL', repeat('x', 5000) FROM generate_series(1, 250) n; UPDATE t SET id = 0, note = NULL WHERE id = 1",
  );
  const expand = async ({ variablesReference }, page = {}) =>
    (await client.variablesRequest({ variablesReference, ...page })).body.variables;
  const changes = async () => (await client.scopesRequest({ frameId: 1 })).body.scopes[0];
  expect((await changes()).indexedVariables).toBe(250);
  const page = await expand(await changes(), { filter: 'indexed', start: 200, count: 100 });
  expect([page.length, page[0].value]).toEqual([50, expect.stringContaining("id = '201', note = 'NULL'")]);
  await stop('next');
  const [old, row] = await expand((await expand(await changes()))[0]);
  expect([(await expand(old)).map(({ value }) => value), (await expand(row)).map(({ value }) => value)]).toEqual([
    ["'1'"],
    ["'0'", 'NULL', 'unchanged TOAST'],
  ]);
  await client.disconnectRequest();
});

test('breaks on an apply error with its cause, and goes on once that is mended', async () => {
  const { replica, client, stop } = await attach(inserts(1, 5), 'INSERT INTO t (id) VALUES (3)');
  expect(await stop('continue')).toMatchObject({
    reason: 'exception',
    text: expect.stringContaining('already has a row'),
    line: 5,
  });
  await replica.sub.sql('DELETE FROM t WHERE id = 3');
  expect(await stop('continue')).toMatchObject({ reason: 'end of the backlog', rows: 5 });
  await client.disconnectRequest();
});

test('Pause stops a run at the next commit', async () => {
  const { replica, client, stop } = await attach(`${inserts(1, 3)} INSERT INTO u VALUES (1); ${inserts(4, 9)}`);
  const holder = await openSession(replica.sub, 'BEGIN; LOCK u');
  const stopped = stop('continue');
  await until(
    'the worker waits',
    async () =>
      (await replica.sub.sql("SELECT count(*) FROM pg_locks WHERE relation = 'u'::regclass AND NOT granted")) === '1',
  );
  await client.pauseRequest({ threadId: 1 });
  await until('it is disabled', async () => (await replica.property('subenabled')) === 'f');
  await holder.end();
  expect(await stopped).toMatchObject({ reason: 'pause', line: 7, rows: 3 });
  await client.disconnectRequest();
});
