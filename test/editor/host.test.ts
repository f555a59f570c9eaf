import { beforeAll, expect, test } from 'vitest';
import { buildHostSuite, runSuite } from '../support/host';
import { useServers } from '../support/replica';
import { Database } from '../support/servers';
import { Replica } from '../support/subscribe';

const servers = useServers(undefined, { log_connections: 'on' });
beforeAll(buildHostSuite);

test('the extension-host suite passes', async () => {
  const replica = await servers.replica({ schema: 'CREATE TABLE t (id int PRIMARY KEY)' });
  await replica.disable();
  await replica.pub.sql("ALTER TABLE t ADD added text; CREATE INDEX ON t (added); INSERT INTO t VALUES (1, 'x')");
  const second = new Replica(
    replica.pub,
    await Database.create(servers.subscriber, 'CREATE TABLE t (id int PRIMARY KEY, added text)'),
  );
  await second.subscribe();
  const connections = Object.entries({ source: replica.pub, replica: replica.sub, second: second.sub }).map(
    ([name, { uri }]) => ({ name, connection: uri }),
  );
  expect(
    await runSuite(
      { 'replicaLens.connections': connections },
      { HOST_SUBSCRIPTION: replica.name, HOST_SERVER_LOG: `${servers.publisher.directory}/log` },
    ),
  ).toEqual({
    ran: 8,
    failures: [],
  });
});

test('a dead extension host fails it', () => expect(runSuite({}, { HOST_DIES: '1' })).rejects.toThrow('host died'));
