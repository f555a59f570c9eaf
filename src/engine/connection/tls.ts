import { existsSync, readFileSync } from 'node:fs';
import { isIP } from 'node:net';
import type { ConnectionOptions, SecureVersion } from 'node:tls';
import { LensError } from '../../core/error';
import { type Address, isSocket } from './address';
import { userFile } from './libpqFiles';

/** A file that the user named must exist; libpq's default files are optional. */
function readPem(named: string | undefined, defaultName: string): Buffer | undefined {
  const path = named || userFile(`.postgresql/${defaultName}`, defaultName);
  if (existsSync(path)) return readFileSync(path);
  if (named) throw new LensError('input', `The TLS file ${named} does not exist; correct its path.`);
  return undefined;
}

/** OpenSSL's own, as psql uses them. Where there is no such file, Node's built-in roots stand in. */
function systemRoots(): Buffer | undefined {
  const bundles = [
    process.env.SSL_CERT_FILE ?? '',
    '/etc/ssl/certs/ca-certificates.crt',
    '/etc/pki/tls/certs/ca-bundle.crt',
  ];
  const path = bundles.find((bundle) => existsSync(bundle));
  return path === undefined ? undefined : readFileSync(path);
}

function tlsOptions({ host, options }: Address): ConnectionOptions {
  const system = options.sslrootcert === 'system';
  const ca = system ? systemRoots() : readPem(options.sslrootcert, 'root.crt');
  if (!ca && !system && options.sslmode?.startsWith('verify')) {
    throw new LensError(
      'input',
      `sslmode=${options.sslmode} needs a root certificate; set sslrootcert to its file, or to system.`,
    );
  }
  const cert = options.sslcertmode === 'disable' ? undefined : readPem(options.sslcert, 'postgresql.crt');
  return {
    host,
    servername: isIP(host) || options.sslsni === '0' ? undefined : host,
    ca,
    cert,
    key: cert && readPem(options.sslkey, 'postgresql.key'),
    passphrase: options.sslpassword,
    crl: readPem(options.sslcrl, 'root.crl'),
    minVersion: options.ssl_min_protocol_version as SecureVersion | undefined,
    maxVersion: options.ssl_max_protocol_version as SecureVersion | undefined,
    // As in libpq, a root certificate that is present is used in every mode.
    rejectUnauthorized: system || ca !== undefined,
    ...(options.sslmode !== 'verify-full' && { checkServerIdentity: () => undefined }),
  };
}

/** The attempts that libpq makes for an sslmode, in order; false is plain text. */
export function tlsAttempts(address: Address): (ConnectionOptions | false)[] {
  const { sslmode } = address.options;
  if (isSocket(address) || sslmode === 'disable') return [false];
  const tls = tlsOptions(address);
  return sslmode === 'allow' ? [false, tls] : sslmode === 'prefer' ? [tls, false] : [tls];
}
