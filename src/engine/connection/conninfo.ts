import { parse as splitShellWords } from 'shell-quote';
import { LensError } from '../../core/error';

/** libpq's connection parameters by keyword. */
export type Conninfo = Readonly<Partial<Record<string, string>>>;

const KEYWORDS = new Set(
  `host hostaddr port dbname user password passfile require_auth channel_binding connect_timeout client_encoding options
  application_name fallback_application_name keepalives keepalives_idle keepalives_interval keepalives_count
  tcp_user_timeout replication gssencmode sslmode requiressl sslnegotiation sslcompression sslcert sslkey sslpassword
  sslcertmode sslrootcert sslcrl sslcrldir sslsni requirepeer ssl_min_protocol_version ssl_max_protocol_version
  krbsrvname gsslib gssdelegation service target_session_attrs load_balance_hosts min_protocol_version
  max_protocol_version`.split(/\s+/),
);

const MAX_LENGTH = 10_000;
const URI = /^(?:jdbc:)?postgres(?:ql)?(?:\+\w+)?:\/\//i;

// Messages never repeat the input: any part of it may be a password.
function invalid(problem: string): LensError {
  return new LensError('input', `The connection string ${problem}.`);
}

/** Reads a URI or a keyword=value string as libpq does, also when it is pasted with `psql`, quotes or `NAME=` before it. */
export function parseConninfo(input: string): Conninfo {
  if (input.length > MAX_LENGTH) throw invalid(`is longer than ${MAX_LENGTH} characters; paste only the address`);
  if (input.includes('\0')) throw invalid('holds a NUL character; remove it');
  const text = input.trim().replace(/^(?:export\s+)?[A-Z_]*(?:URL|URI|DSN)=/, '');
  if (/^(?:\$\s+)?(?:PG[A-Z]+=\S*\s+)*psql(?:\.exe)?\s/.test(text)) return parsePsqlCommand(text);
  return parseBare(text.replace(/^(["'])(.*)\1$/s, '$2').trim());
}

function parseBare(text: string): Conninfo {
  if (URI.test(text)) return parseUri(text.replace(URI, ''));
  if (/^\w+:\/\//.test(text)) throw invalid('is a URI for something else; it must start with postgresql://');
  if (!text.includes('=')) {
    throw invalid('is neither a URI nor keyword=value pairs; write postgresql://user@host/db or host=… dbname=…');
  }
  return parseKeywords(text);
}

export function checkKeyword(keyword: string): string {
  const folded = keyword.toLowerCase();
  if (KEYWORDS.has(folded)) return folded;
  const meant = { database: 'dbname', db: 'dbname', username: 'user', server: 'host', pwd: 'password' }[folded];
  throw invalid(
    typeof meant === 'string'
      ? `has the option "${folded}", which libpq calls "${meant}"`
      : 'has an option that libpq does not know; check the spelling, and quote values that hold spaces',
  );
}

function parseKeywords(text: string): Conninfo {
  const pair = /\s*([^\s=]+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|(?!')((?:[^\s\\]|\\.)*))\s*/sy;
  const conninfo: Record<string, string> = {};
  while (pair.lastIndex < text.length) {
    const match = pair.exec(text);
    if (!match) throw invalid("has an unclosed quote or a word without =; write values that hold spaces as 'a b'");
    conninfo[checkKeyword(match[1] ?? '')] = (match[2] ?? match[3] ?? '').replace(/\\(.)/gs, '$1');
  }
  return conninfo;
}

function decode(text: string): string {
  try {
    const decoded = decodeURIComponent(text);
    if (!decoded.includes('\0')) return decoded;
  } catch {
    // Reported below, without the text.
  }
  throw invalid('has a bad percent escape; write a literal % as %25');
}

function parseUri(rest: string): Conninfo {
  const [, user, password, hosts = '', dbname, query] =
    /^(?:([^:@/]*)(?::([^/]*?))?@(?![^/?]*@))?([^/?]*)(?:\/([^?]*))?(?:\?(.*))?$/s.exec(rest) ?? [];
  // The start of a password would be taken for the host, and the rest for the database, and both are shown.
  if (dbname?.includes('@') && rest.slice(0, rest.indexOf('@')).includes(':'))
    throw invalid('has an @ after its host; write @ as %40, and in a password / as %2F');
  const addresses = hosts.split(',').map((address) => {
    const match = /^(?:\[([^\]]+)\]|([^:@[\]]*))(?::(\d*))?$/.exec(address);
    if (!match) throw invalid('has a bad host or port; in a password, write @ as %40 and / as %2F');
    return { host: match[1] ?? match[2] ?? '', port: match[3] ?? '' };
  });
  const host = addresses.map((address) => address.host).join(',');
  const port = addresses.map((address) => address.port).join(',');
  const conninfo: Record<string, string> = {};
  for (const [keyword, value] of Object.entries({ host, port, dbname, user, password })) {
    if (value) conninfo[keyword] = decode(value);
  }
  for (const parameter of query?.split('&').filter(Boolean) ?? []) {
    const [, keyword, value = ''] = /^([^=]+)=(.*)$/s.exec(parameter) ?? [];
    if (!keyword) throw invalid('has a URI parameter without =');
    if (keyword === 'ssl' && value === 'true') conninfo.sslmode = 'require';
    else conninfo[checkKeyword(decode(keyword))] = decode(value);
  }
  return conninfo;
}

const PSQL_OPTIONS: Conninfo = {
  '-h': 'host',
  '--host': 'host',
  '-p': 'port',
  '--port': 'port',
  '-U': 'user',
  '--username': 'user',
  '-d': 'dbname',
  '--dbname': 'dbname',
};

/** The environment variable that stands in for each keyword. */
function variableFor(keyword: string): string {
  const irregular: Conninfo = { dbname: 'PGDATABASE', connect_timeout: 'PGCONNECT_TIMEOUT' };
  return irregular[keyword] ?? `PG${keyword.replaceAll('_', '').toUpperCase()}`;
}

export function fromVariables(variables: Conninfo): Conninfo {
  return Object.fromEntries(
    [...KEYWORDS].flatMap((keyword) => {
      const value = variables[variableFor(keyword)];
      return value ? [[keyword, value]] : [];
    }),
  );
}

function parsePsqlCommand(command: string): Conninfo {
  const words = splitShellWords(command.replace(/^\$\s+/, '').replace(/\\\r?\n/g, ' '), (name) => `$${name}`).map(
    (word) => {
      if (typeof word === 'string') return word;
      if ('pattern' in word) return word.pattern;
      throw invalid('holds shell syntax; put quotes around the address');
    },
  );
  const start = words.findIndex((word) => word.startsWith('psql'));
  const variables = words.slice(0, start).map((word) => word.split(/=(.*)/s, 2) as [string, string]);
  const conninfo = { ...fromVariables(Object.fromEntries(variables)) };
  const positional = ['dbname', 'user'];
  for (let i = start + 1; i < words.length; i++) {
    const word = words[i] ?? '';
    if (/^(-[wW]|--(no-)?password)$/.test(word)) continue;
    const [, option, attached] = /^(--[a-z]+|-[a-zA-Z])=?(.*)$/s.exec(word) ?? [];
    const keyword = option ? PSQL_OPTIONS[option] : positional.shift();
    if (!keyword) throw invalid('is a psql command with more than -h, -p, -U and -d; paste only those');
    conninfo[keyword] = option ? attached || words[++i] : word;
  }
  const { dbname, ...others } = conninfo;
  return dbname && (URI.test(dbname) || dbname.includes('=')) ? { ...others, ...parseBare(dbname) } : conninfo;
}

export function formatConninfo(conninfo: Conninfo): string {
  return Object.entries(conninfo)
    .flatMap(([keyword, value]) => {
      if (value === undefined) return [];
      return `${keyword}=${/^[^\s'\\]+$/.test(value) ? value : `'${value.replace(/['\\]/g, '\\$&')}'`}`;
    })
    .join(' ');
}

export function masked(conninfo: Conninfo): Conninfo {
  return Object.fromEntries(
    Object.entries(conninfo).map(([keyword, value]) => [
      keyword,
      value && keyword.endsWith('password') ? '********' : value,
    ]),
  );
}

export function withoutSecrets(conninfo: Conninfo): Conninfo {
  return Object.fromEntries(Object.entries(conninfo).filter(([keyword]) => !keyword.endsWith('password')));
}
