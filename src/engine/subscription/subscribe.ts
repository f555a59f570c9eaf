import { createHash } from 'node:crypto';
import { hasCode, LensError, required } from '../../core/error';
import { dollarQuote, quoteIdent, quoteLiteral, withSuffix } from '../../core/names';
import { type Conninfo, formatConninfo, masked } from '../connection/conninfo';
import type { Session } from '../connection/session';
import { LOCK_TIMEOUT } from '../plan/plan';

// The slot is made by us and not by CREATE SUBSCRIPTION, which would wait for itself when both databases are in one
// cluster, and could not commit together with the record that says whose slot it is.

/** Slot names allow fewer characters than subscription names. */
export function slotNameFor(subscription: string): string {
  if (/^[a-z0-9_]+$/.test(subscription)) return subscription;
  const hash = createHash('sha256').update(subscription).digest('hex').slice(0, 8);
  return withSuffix(subscription.toLowerCase().replace(/[^a-z0-9_]+/g, '_'), `_${hash}`);
}

/** It waits for every transaction that is writing, which holds up nobody. */
export function createSlot(slot: string): string[] {
  return [
    'SET lock_timeout = 0',
    `SELECT pg_catalog.pg_create_logical_replication_slot(${quoteLiteral(slot)}, 'pgoutput')`,
    `SET ${LOCK_TIMEOUT}`,
  ];
}

/** By trying, since role attributes understate what managed hosts allow. Nothing has the name that it asks about. */
export async function slotPrivilegeProblem(session: Session): Promise<string | undefined> {
  const body = "BEGIN PERFORM pg_catalog.pg_drop_replication_slot(''); EXCEPTION WHEN undefined_object THEN NULL; END";
  try {
    return void (await session.query(`DO ${dollarQuote(body)}`));
  } catch (error) {
    if (!hasCode(error, 'privilege')) return undefined;
    const role = quoteIdent(session.address.user);
    return `Role ${role} may not make a slot on the ${session.endpoint.side}; run ALTER ROLE ${role} REPLICATION there.`;
  }
}

/** The address that we reach a server by, as another server might. A password from our own files or storage stays here. */
export function addressOf({ address, endpoint }: Pick<Session, 'address' | 'endpoint'>): Conninfo {
  const { host, dial, port, dbname, user, options } = address;
  const { sslmode, sslrootcert, channel_binding } = options;
  return {
    ...{ host, hostaddr: dial === host ? undefined : dial, port: String(port), dbname, user },
    ...{ password: endpoint.conninfo.password, sslmode: sslmode === 'prefer' ? undefined : sslmode },
    ...{ sslrootcert, channel_binding },
  };
}

/** Row security would otherwise make a copy short without a word. With this it fails. */
export function withoutRowSecurity(source: Conninfo): Conninfo {
  return { ...source, options: [source.options, '-crow_security=off'].filter(Boolean).join(' ') };
}

/** Statements that hold a connection string, kept apart from it so that a plan can show them without its password. */
export interface WithSource {
  source: Conninfo;
  statements: (connection: string) => string[];
}

export const shown = ({ source, statements }: WithSource): string[] =>
  statements(quoteLiteral(formatConninfo(masked(source))));

export const LOGGED_PASSWORD =
  'A server that logs DDL or failed statements will log the password in the connection string; only a superuser can prevent that.';

export async function runWithSource(session: Session, work: WithSource, end: 'COMMIT' | 'ROLLBACK'): Promise<void> {
  await session.rollingBack(async () => {
    await session.query("BEGIN; SET LOCAL statement_timeout = '30s'");
    await session.query(`SELECT pg_catalog.set_config(name, quiet, true) FROM pg_catalog.pg_settings JOIN (VALUES
      ('log_min_error_statement', 'panic'), ('log_statement', 'none'), ('log_min_duration_statement', '-1'), ('log_min_duration_sample', '-1')
      ) logging (name, quiet) USING (name) WHERE pg_catalog.current_setting('is_superuser')::bool`);
    for (const sql of work.statements(quoteLiteral(formatConninfo(work.source)))) await session.query(sql);
    await session.query(end);
  });
}

/** A server could not log in at the address that it is to subscribe to. */
export class SourceError extends LensError {}

/** Has the server itself log in at `source`, in a transaction that is rolled back. */
export async function probeSource(session: Session, source: Conninfo): Promise<void> {
  const statements = (connection: string): string[] => [
    `CREATE SUBSCRIPTION replica_lens_probe CONNECTION ${connection} PUBLICATION replica_lens_probe
       WITH (create_slot = false, enabled = false, slot_name = NONE)`,
  ];
  try {
    await runWithSource(session, { source, statements }, 'ROLLBACK');
  } catch (error) {
    if (!hasCode(error, 'server', 'timeout')) throw error;
    const cause = required(error.cause as Error, 'a cause')
      .message.replace(/\s+/g, ' ')
      .trim();
    const fix = `give the address, with a password, by which the ${session.endpoint.side} reaches the other server`;
    throw new SourceError('refused', `The ${session.endpoint.side} cannot subscribe (${cause}); ${fix}.`, {
      cause: error,
      lacks: 'source',
    });
  }
}
