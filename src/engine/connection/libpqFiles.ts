import { existsSync, readFileSync, statSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { LensError } from '../../core/error';
import { checkKeyword, type Conninfo } from './conninfo';

const onWindows = process.platform === 'win32';

/** Where libpq looks for one of the user's files. */
export function userFile(unixPath: string, windowsName: string): string {
  return onWindows ? join(process.env.APPDATA ?? homedir(), 'postgresql', windowsName) : join(homedir(), unixPath);
}

function readText(path: string): string {
  return existsSync(path) ? new TextDecoder().decode(readFileSync(path)) : '';
}

/** Maps each service to its lines. They are checked on use, so that a mistake in one service spares the others. */
export function parseServiceFile(text: string): Map<string, string[]> {
  const services = new Map<string, string[]>();
  let lines: string[] = [];
  for (const line of text.split('\n').map((raw) => raw.trim())) {
    const name = /^\[([^\]]*)\]/.exec(line)?.[1];
    if (name !== undefined) {
      lines = [];
      if (!services.has(name)) services.set(name, lines);
    } else if (line && !line.startsWith('#')) lines.push(line);
  }
  return services;
}

/** The user's services hide the system's. */
export function readServices(): Map<string, string[]> {
  const { PGSERVICEFILE, PGSYSCONFDIR = '/etc/postgresql-common' } = process.env;
  const paths = [
    join(PGSYSCONFDIR, 'pg_service.conf'),
    PGSERVICEFILE ?? userFile('.pg_service.conf', '.pg_service.conf'),
  ];
  return new Map(paths.flatMap((path) => [...parseServiceFile(readText(path))]));
}

export function serviceConninfo(name: string, services = readServices()): Conninfo {
  const lines = services.get(name);
  if (!lines) throw new LensError('input', `There is no service "${name}"; define it in pg_service.conf.`);
  const conninfo: Record<string, string> = {};
  for (const line of lines) {
    const equals = line.indexOf('=');
    if (equals < 1) throw new LensError('input', `Service "${name}" has a line without =; correct pg_service.conf.`);
    conninfo[checkKeyword(line.slice(0, equals).trim())] ??= line.slice(equals + 1).trim();
  }
  return conninfo;
}

/** `wanted` is host, port, database and user. */
export function findPassword(text: string, wanted: readonly string[]): string | undefined {
  const unescape = (field: string): string => field.replace(/\\(.)/g, '$1');
  for (const line of text.split(/\r?\n/).filter((raw) => !raw.startsWith('#'))) {
    const fields = [...`${line}:`.matchAll(/((?:[^:\\]|\\.)*):/gy)].map((match) => match[1] ?? '');
    const matches = wanted.every((value, i) => fields[i] === '*' || unescape(fields[i] ?? '') === value);
    if (matches && fields[4] !== undefined) return unescape(fields[4]);
  }
  return undefined;
}

export function readPasswordFile(path: string | undefined, wanted: readonly string[]): string | undefined {
  const file = path ?? userFile('.pgpass', 'pgpass.conf');
  const password = findPassword(readText(file), wanted);
  if (password !== undefined && !onWindows && statSync(file).mode & 0o077) {
    throw new LensError('password', `Other users can read the password file ${file}; run chmod 600 on it.`);
  }
  return password;
}
