import { existsSync } from 'node:fs';
import { userInfo } from 'node:os';
import { LensError } from '../../core/error';
import { type Conninfo, fromVariables } from './conninfo';
import { serviceConninfo } from './libpqFiles';

/** One host of a connection string, with every default filled in. */
export interface Address {
  /** The name that certificates and password files know. */
  host: string;
  /** What to dial: a name, an IP address or a socket's directory. */
  dial: string;
  port: number;
  user: string;
  dbname: string;
  options: Conninfo;
}

const CHOICES: Record<string, string[]> = {
  sslmode: ['disable', 'allow', 'prefer', 'require', 'verify-ca', 'verify-full'],
  channel_binding: ['disable', 'prefer', 'require'],
  target_session_attrs: ['any', 'read-write', 'read-only', 'primary', 'standby', 'prefer-standby'],
  sslnegotiation: ['postgres', 'direct'],
  load_balance_hosts: ['disable', 'random'],
  gssencmode: ['disable', 'prefer'],
  sslcertmode: ['disable', 'allow'],
};

/** Ignoring one of these would give less security than the user asked for. */
const UNSUPPORTED = ['requirepeer', 'sslcrldir', 'require_auth'];

function resolveOptions(conninfo: Conninfo): Conninfo {
  const environment = fromVariables(process.env);
  const service = conninfo.service ?? environment.service;
  const options = { ...environment, ...(service ? serviceConninfo(service) : {}), ...conninfo };
  for (const [keyword, choices] of Object.entries(CHOICES)) {
    const value = options[keyword]?.toLowerCase() || undefined;
    if (value && !choices.includes(value)) {
      throw new LensError('input', `${keyword}=${value} is not supported; use one of ${choices.join(', ')}.`);
    }
    options[keyword] = value;
  }
  const unsupported = UNSUPPORTED.find((keyword) => options[keyword]);
  if (unsupported) {
    throw new LensError(
      'input',
      `The security option ${unsupported} is not supported; remove it if you can do without.`,
    );
  }
  options.sslmode ??=
    options.sslrootcert === 'system' ? 'verify-full' : options.requiressl === '1' ? 'require' : 'prefer';
  if (options.sslrootcert === 'system' && options.sslmode !== 'verify-full') {
    throw new LensError(
      'input',
      'sslrootcert=system proves nothing without a host name check; use sslmode=verify-full.',
    );
  }
  if (options.sslnegotiation === 'direct' && !/^(require|verify)/.test(options.sslmode)) {
    throw new LensError('input', 'sslnegotiation=direct needs sslmode=require or stronger.');
  }
  return options;
}

function defaultHost(port: number): string {
  return ['/var/run/postgresql', '/tmp'].find((path) => existsSync(`${path}/.s.PGSQL.${port}`)) ?? 'localhost';
}

/** Applies the service file, the PG* variables and libpq's defaults. Gives the hosts in the order to try them. */
export function resolveAddresses(conninfo: Conninfo): Address[] {
  const options = resolveOptions(conninfo);
  const [hosts = [], numeric = [], ports = []] = [options.host, options.hostaddr, options.port].map(
    (list) => list?.split(',').map((item) => item.trim()) ?? [],
  );
  const length = Math.max(1, hosts.length, numeric.length);
  if (ports.length > 1 && ports.length !== length) {
    throw new LensError(
      'input',
      `There are ${ports.length} ports for ${length} hosts; give one port, or one for each.`,
    );
  }
  const user = options.user || userInfo().username;
  return Array.from({ length }, (_, i) => {
    const text = ports[ports.length > 1 ? i : 0] || '5432';
    const port = Number(text);
    if (!/^\d+$/.test(text) || port < 1 || port > 65535) {
      throw new LensError('input', 'The port must be a number from 1 to 65535.');
    }
    const host = hosts[i] || numeric[i] || defaultHost(port);
    return { host, dial: numeric[i] || host, port, user, dbname: options.dbname || user, options };
  });
}

export function isSocket(address: Address): boolean {
  return address.dial.startsWith('/');
}

export function hostAndPort({ host, port }: Address): string {
  return `${host.includes(':') ? `[${host}]` : host}:${port}`;
}

export function describeAddress(address: Address): string {
  return `${hostAndPort(address)}/${address.dbname}`;
}
