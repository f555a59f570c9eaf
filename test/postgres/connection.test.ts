import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { freePort } from '../../scripts/tools/cluster';
import { dollarQuote, quoteIdent, quoteLiteral, sqlComment } from '../../src/core/names';
import { closing, Session } from '../../src/engine/connection/session';
import { clientTool, Database, PASSWORD, run, startCluster } from '../support/servers';

let cluster, file, closed;

beforeAll(async () => {
  [cluster, closed] = [await startCluster(undefined, { listen_addresses: '127.0.0.1, ::1' }), await freePort()];
  file = (name) => join(cluster.directory, name);
  for (const name of ['own', 'other']) {
    execFileSync(
      'openssl',
      [
        'req',
        '-x509',
        '-newkey',
        'rsa:2048',
        '-nodes',
        '-subj',
        '/CN=localhost',
        '-keyout',
        file(`${name}.key`),
        '-out',
        file(`${name}.crt`),
      ],
      { stdio: 'ignore' },
    );
  }
  const key = cluster.writeFile('server.key', readFileSync(file('own.key')));
  await new Database(cluster, 'postgres').sql(
    `ALTER SYSTEM SET ssl = on; ALTER SYSTEM SET ssl_key_file = '${key}'; ALTER SYSTEM SET ssl_cert_file = '${file('own.crt')}'`,
  );
  await new Database(cluster, 'postgres').sql(
    `ALTER SYSTEM SET ssl_ca_file = '${file('other.crt')}'; CREATE ROLE localhost LOGIN`,
  );
  const rules = join(cluster.data, 'pg_hba.conf');
  writeFileSync(rules, `hostssl all localhost all cert\n${readFileSync(rules, 'utf8')}`);
  execFileSync('openssl', [
    'pkey',
    '-in',
    file('other.key'),
    '-aes256',
    '-passout',
    'pass:phrase',
    '-out',
    file('locked.key'),
  ]);
  await cluster.stop();
  await cluster.start();
  writeFileSync(file('pgpass'), `# comment\r\nelsewhere:*:*:*:no\r\n*:${cluster.port}:*:postgres:${PASSWORD}\r\n`, {
    mode: 0o600,
  });
  writeFileSync(
    file('services'),
    `[other]\nport=1\n\n[mine]\nhost=127.0.0.1\nport=${cluster.port}\nuser=postgres\npassword=${PASSWORD}\n`,
  );
});
afterAll(() => cluster?.remove());

test('connects where psql does, and refuses where it refuses', async () => {
  const base = `port=${cluster.port} user=postgres password=${PASSWORD}`;
  const cases = [
    ...['disable', 'allow', 'prefer', 'require', 'verify-full'].map((mode) => [
      `${base} host=127.0.0.1 sslmode=${mode}`,
    ]),
    ...['127.0.0.1', 'localhost hostaddr=127.0.0.1'].flatMap((host) =>
      ['require', 'verify-ca', 'verify-full'].flatMap((mode) =>
        ['own', 'other'].map((root) => [`${base} host=${host} sslmode=${mode} sslrootcert=${file(`${root}.crt`)}`]),
      ),
    ),
    ...(cluster.version >= 13
      ? ['require', 'disable'].map((mode) => [`${base} host=127.0.0.1 sslmode=${mode} channel_binding=require`])
      : []),
    [`${base} host=${cluster.directory} sslmode=require`],
    [
      `postgresql://postgres:${PASSWORD}@127.0.0.1:${closed},127.0.0.1:${cluster.port}/postgres?target_session_attrs=read-write`,
    ],
    [`host=127.0.0.1 port=${cluster.port} user=postgres passfile=${file('pgpass')}`],
    [`host=127.0.0.1 port=${cluster.port} user=postgres`],
    [`postgresql://postgres:${PASSWORD}@[::1]:${cluster.port}/postgres`],
    ...[
      `sslcert=${file('other.crt')} sslkey=${file('other.key')}`,
      `sslcert=${file('other.crt')} sslkey=${file('locked.key')} sslpassword=phrase`,
      `sslcert=${file('other.crt')} sslkey=${file('locked.key')} sslpassword=wrong`,
      `sslcert=${file('own.crt')} sslkey=${file('own.key')}`,
      '',
    ].map((files) => [`host=127.0.0.1 port=${cluster.port} user=localhost dbname=postgres sslmode=require ${files}`]),
    ...(cluster.version >= 16
      ? ['own', 'other'].map((root) => [
          `${base} host=localhost hostaddr=127.0.0.1 sslrootcert=system`,
          { SSL_CERT_FILE: file(`${root}.crt`) },
        ])
      : []),
    ['service=mine', { PGSERVICEFILE: file('services') }],
    ['service=none', { PGSERVICEFILE: file('services') }],
    [
      'dbname=postgres',
      { PGHOST: '127.0.0.1', PGPORT: String(cluster.port), PGUSER: 'postgres', PGPASSWORD: PASSWORD },
    ],
  ];
  const outcomes = [];
  for (const [conninfo, variables = {}] of cases) {
    const env = { HOME: cluster.directory, ...variables };
    const [theirs, ours] = await Promise.all([
      run(clientTool(cluster, 'psql'), ['-Xwc', 'SELECT', conninfo], { env }),
      run(process.execPath, ['dist/cli.js', 'status', '--publisher', conninfo], { env }),
    ]);
    expect(ours.code === 0, `${conninfo}\n${ours.stderr}${theirs.stderr}`).toBe(theirs.code === 0);
    outcomes.push(ours.code);
  }
  expect(new Set(outcomes)).toEqual(new Set([0, 2]));
});

test.each(['require_auth=scram-sha-256', 'gssencmode=require', 'requirepeer=postgres', 'sslcertmode=require'])(
  '%s is refused, not ignored',
  async (option) => {
    const { code, stderr } = await run(process.execPath, [
      'dist/cli.js',
      'status',
      '--publisher',
      `${cluster.uri('postgres')}?${option}`,
    ]);
    expect([code, stderr]).toEqual([2, expect.stringContaining('not supported')]);
  },
);

test('encrypts by default, as libpq does', async () => {
  const encrypted = closing(Session.open(new Database(cluster, 'postgres').endpoint()), (session) =>
    session.value('SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()'),
  );
  expect(await encrypted).toBe(true);
});

test('the server reads back whatever we quote', async () => {
  const text = fc.string({
    unit: fc.constantFrom(...'\'"\\$ \n\r;-.aZé名', '$body$', '$body', '*/'),
    minLength: 1,
    maxLength: 9,
  });
  await closing(Session.open(new Database(cluster, 'postgres').endpoint()), (session) =>
    fc.assert(
      fc.asyncProperty(text, fc.boolean(), async (value, conforming) => {
        await session.query(`SET standard_conforming_strings = ${conforming}`);
        const rows = await session.query(
          `${sqlComment(value)}\nSELECT ARRAY[${quoteLiteral(value)}, ${dollarQuote(value)}] AS ${quoteIdent(value)}`,
        );
        expect(rows).toEqual([{ [value]: [value, value] }]);
      }),
      { seed: 1, numRuns: 300 },
    ),
  );
});
