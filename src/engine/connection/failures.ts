import type pg from 'pg';
import { type ErrorCode, LensError, messageOf, type Side } from '../../core/error';
import { listSome } from '../../core/names';
import { capitalise } from '../../core/text';
import { type Address, hostAndPort } from './address';
import type { Endpoint } from './endpoint';

const NETWORK: Record<string, string> = {
  ECONNREFUSED: 'refused the connection; check the host and port, and that the server is running',
  ENOENT: 'has no socket there; check the directory and port, and that the server is running',
  ENOTFOUND: 'has a host name that does not resolve; check its spelling',
  EAI_AGAIN: 'has a host name that does not resolve; check its spelling and your network',
  ETIMEDOUT: 'did not answer in time; check the address, firewall and VPN',
  EHOSTUNREACH: 'is unreachable; check the address, firewall and VPN',
  ENETUNREACH: 'is unreachable; check the address, firewall and VPN',
  ERR_TLS_CERT_ALTNAME_INVALID: 'has a certificate for another name; connect by that name, or use sslmode=verify-ca',
};

/** The refusal that a host can answer by asking for a direct address. */
export class PoolerError extends LensError {
  constructor(readonly endpoint: Endpoint) {
    const { side } = endpoint;
    const message = `The ${side ?? 'server'} is reached through a connection pooler, and this needs a session of its own; use the server's direct address.`;
    super('refused', message, { side });
  }
}

export function subject(address: Address, side: Side | undefined): string {
  return `The ${side ?? 'server'} at ${hostAndPort(address)}`;
}

export function isServerError(error: unknown): error is pg.DatabaseError {
  return error instanceof Error && 'severity' in error;
}

/** node-postgres gives this failure no code. */
export function lacksTls(error: unknown): boolean {
  return messageOf(error) === 'The server does not support SSL connections';
}

export function connectFailure(error: unknown, address: Address, side: Side | undefined): LensError {
  if (error instanceof LensError) return error;
  const { code = '' } = error as { code?: string };
  const message = messageOf(error);
  const fail = (kind: ErrorCode, text: string): LensError =>
    new LensError(kind, `${subject(address, side)} ${text}.`, { side, sqlstate: code, cause: error });
  if (code === '28P01')
    return fail('password', `rejected the password of user "${address.user}"; correct the password`);
  if (code === '3D000') return fail('connect', `has no database "${address.dbname}"; correct the database name`);
  if (code === '28000') return fail('connect', `refused the login (${message}); check the user and pg_hba.conf`);
  if (code === '42501') return fail('privilege', `does not let "${address.user}" in (${message}); grant it CONNECT`);
  if (lacksTls(error)) return fail('connect', 'does not offer TLS; turn on ssl there, or use sslmode=prefer');
  if (message === 'timeout expired') return fail('connect', NETWORK.ETIMEDOUT ?? message);
  if (NETWORK[code]) return fail('connect', NETWORK[code]);
  if (/CERT|SIGNATURE/.test(code)) {
    return fail('connect', `has a certificate that is not trusted (${message}); set sslrootcert to its issuer`);
  }
  return fail('connect', `could not be used: ${message}`);
}

export function queryFailure(error: unknown, address: Address, side: Side | undefined, blockers: string[]): LensError {
  if (error instanceof LensError) return error;
  const where = `the ${side ?? 'server'}`;
  if (!isServerError(error) || error.severity === 'FATAL') {
    const message = `The connection to ${where} at ${hostAndPort(address)} was lost (${messageOf(error)}); try again once it is back.`;
    return new LensError('connect', message, { side, cause: error });
  }
  const fail = (kind: ErrorCode, text: string): LensError =>
    new LensError(kind, text, { side, sqlstate: error.code, detail: error.detail, cause: error });
  switch (error.code) {
    case '42501':
      return fail(
        'privilege',
        `Role "${address.user}" has too few privileges on ${where} (${error.message}); grant that, or connect as a role that has it.`,
      );
    case '55P03':
      return fail(
        'locked',
        `${blockers.length ? capitalise(listSome(blockers)) : 'Another session'} holds a lock on ${where}; try again when it has finished.`,
      );
    case '57014':
      return fail('timeout', `A statement on ${where} was stopped (${error.message}).`);
    default:
      return fail('server', `On ${where}: ${error.message}${error.hint ? `. ${error.hint}` : '.'}`);
  }
}
