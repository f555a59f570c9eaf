import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { freePort } from '../../scripts/tools/cluster';
import { findPgBouncer } from '../../scripts/tools/postgres';
import { clientTool, PASSWORD, run, until } from './servers';

/** Transaction pooling in front of these databases. */
export async function startPgBouncer(...databases) {
  const [{ cluster }] = databases;
  const port = await freePort();
  const lines = [
    '[databases]',
    ...databases.map((database) => `${database.name} = host=127.0.0.1 port=${database.cluster.port}`),
    '[pgbouncer]',
    'listen_addr = 127.0.0.1',
    `listen_port = ${port}`,
    'unix_socket_dir =',
    'auth_type = scram-sha-256',
    `auth_file = ${cluster.writeFile('users.txt', `"postgres" "${PASSWORD}"\n`)}`,
    'pool_mode = transaction',
    'admin_users = postgres',
  ];
  const file = cluster.writeFile('pgbouncer.ini', `${lines.join('\n')}\n`);
  const child = spawn(findPgBouncer(), [file], {
    ...cluster.user,
    stdio: 'ignore',
  });
  const exited = once(child, 'exit');
  const uris = databases.map((database) => database.uri.replace(database.cluster.port, port));
  await until(
    'PgBouncer answers',
    async () => !(await run(clientTool(cluster, 'psql'), ['-Xc', 'SELECT', uris[0]])).code,
  );
  return { port, uris, file, stop: () => child.kill('SIGKILL') && exited };
}
