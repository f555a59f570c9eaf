import { execFile, execFileSync } from 'node:child_process';
import { appendFileSync, chownSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { isRoot } from './install';

export async function freePort(): Promise<number> {
  const server = createServer();
  await new Promise<void>((resolve) => server.listen(0, '127.0.0.1', resolve));
  const { port } = server.address() as AddressInfo;
  await new Promise((resolve) => server.close(resolve));
  return port;
}

/** PostgreSQL refuses to run as root. */
function serverUser(): { uid: number; gid: number } | undefined {
  if (!isRoot) return undefined;
  const id = (flag: string): number => Number(execFileSync('id', [flag, 'nobody'], { encoding: 'utf8' }));
  return { uid: id('-u'), gid: id('-g') };
}

/** A throwaway PostgreSQL server on loopback, for the demo, tests and benchmarks. */
export class Cluster {
  readonly directory = mkdtempSync(join(tmpdir(), 'replica-lens-pg-'));
  readonly data = join(this.directory, 'data');
  readonly user = serverUser();

  constructor(
    readonly bin: string,
    readonly port: number,
    readonly password: string,
  ) {
    if (this.user) chownSync(this.directory, this.user.uid, this.user.gid);
  }

  get version(): number {
    return parseInt(readFileSync(join(this.data, 'PG_VERSION'), 'utf8'));
  }

  get log(): string {
    return readFileSync(join(this.directory, 'log'), 'utf8');
  }

  uri(database: string, user = 'postgres'): string {
    const login = `${encodeURIComponent(user)}:${this.password}`;
    return `postgresql://${login}@127.0.0.1:${this.port}/${encodeURIComponent(database)}`;
  }

  /** Writes a file that only the server's user can read. */
  writeFile(name: string, content: string | Buffer): string {
    const path = join(this.directory, name);
    writeFileSync(path, content, { mode: 0o600 });
    if (this.user) chownSync(path, this.user.uid, this.user.gid);
    return path;
  }

  async create(settings: Record<string, string | number> = {}): Promise<void> {
    const login = ['-U', 'postgres', '-A', 'scram-sha-256', '--pwfile', this.writeFile('password', this.password)];
    await this.run('initdb', ['-D', this.data, ...login, '-E', 'UTF8', '--locale=C', '--no-sync']);
    const all = {
      port: this.port,
      listen_addresses: '127.0.0.1',
      unix_socket_directories: this.directory,
      password_encryption: 'scram-sha-256',
      wal_level: 'logical',
      fsync: 'off',
      max_replication_slots: 40,
      max_wal_senders: 40,
      max_worker_processes: 40,
      max_logical_replication_workers: 30,
      ...settings,
    };
    const lines = Object.entries(all).map(([name, value]) => `${name} = '${value}'\n`);
    appendFileSync(join(this.data, 'postgresql.conf'), lines.join(''));
    await this.start();
  }

  async promote(): Promise<void> {
    await this.run('pg_ctl', ['-D', this.data, '-w', 'promote']);
  }

  async start(): Promise<void> {
    await this.run('pg_ctl', ['-D', this.data, '-l', join(this.directory, 'log'), '-w', 'start']);
  }

  async stop(mode: 'fast' | 'immediate' = 'fast'): Promise<void> {
    await this.run('pg_ctl', ['-D', this.data, '-m', mode, '-w', 'stop']);
  }

  async remove(): Promise<void> {
    // It may never have started.
    await this.stop('immediate').catch(() => undefined);
    rmSync(this.directory, { recursive: true, force: true });
  }

  /** Runs one of the server's programs, or any by its full path, as the server's user. */
  async run(program: string, args: string[]): Promise<void> {
    await promisify(execFile)(resolve(this.bin, program), args, { ...this.user, cwd: this.directory });
  }
}
