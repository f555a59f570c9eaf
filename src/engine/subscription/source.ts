import { quoteIdent } from '../../core/names';
import type { PublishedTable } from '../catalog/snapshot';
import { type Conninfo, parseConninfo } from '../connection/conninfo';
import type { Session } from '../connection/session';
import type { Sessions } from '../connection/sessions';
import type { LinkView } from '../topology/link';
import { loginSettings, optionValue, type Settings } from './settings';

// What the subscription's own connection to the publisher can do. It has its own role and settings, not ours.

/** Only a superuser can read it, and it may hold a password. */
export async function readSubconninfo(subscriber: Session, view: LinkView): Promise<Conninfo | undefined> {
  if (!view.subscriber.server.superuser) return undefined;
  const [row] = await subscriber.read<{ text: string | null }>(
    `SELECT subconninfo AS text FROM pg_subscription WHERE oid = ${view.subscription.oid}`,
  );
  try {
    return parseConninfo(row?.text ?? '');
  } catch {
    return undefined;
  }
}

/** The role that the subscription logs in as. The walsender shows it, and so does subconninfo. */
export async function replicationRole(
  { publisher, subscriber }: Sessions,
  view: LinkView,
): Promise<string | undefined> {
  const sender = await publisher.value<string>(
    'SELECT usename FROM pg_catalog.pg_stat_replication JOIN pg_catalog.pg_replication_slots ON active_pid = pid WHERE slot_name = $1',
    [view.subscription.slotName],
  );
  return sender ?? (await readSubconninfo(subscriber, view))?.user;
}

/** What its walsenders run with. */
export async function senderSettings(sessions: Sessions, view: LinkView, names: readonly string[]): Promise<Settings> {
  const { options } = (await readSubconninfo(sessions.subscriber, view)) ?? {};
  const settings = await loginSettings(sessions.publisher, await replicationRole(sessions, view), names);
  return Object.fromEntries(names.map((name) => [name, optionValue(options, name) ?? settings[name]]));
}

/** Why that role's next login would fail, as far as the catalogs show. A worker that is connected outlives such a change. */
export async function loginObstacle(publisher: Session, role: string | undefined): Promise<string | undefined> {
  const why = await publisher.value<string>(
    `SELECT CASE WHEN NOT rolcanlogin THEN 'is NOLOGIN' WHEN rolvaliduntil < now() THEN 'has a password that has expired'
       WHEN NOT has_database_privilege(oid, current_database(), 'CONNECT') THEN 'lacks CONNECT on the database' END FROM pg_roles WHERE rolname = $1`,
    [role],
  );
  return why && `On the publisher, role ${quoteIdent(role ?? '')} ${why}, so no worker can log in; correct that.`;
}

export interface CopyObstacle {
  table: string;
  kind: 'privilege' | 'row security';
  message: string;
}

/** The copy runs as that role, and under row security takes fewer rows without a word. */
export async function copyObstacles(
  publisher: Session,
  role: string | undefined,
  tables: readonly Pick<PublishedTable, 'oid' | 'columns'>[],
): Promise<CopyObstacle[]> {
  const rows = await publisher.query<{
    schema: string;
    name: string;
    readable: boolean | null;
    usable: boolean | null;
    filtered: boolean;
  }>(
    `SELECT quote_ident(nspname) AS schema, quote_ident(nspname) || '.' || quote_ident(relname) AS name,
       (SELECT bool_and(has_column_privilege(r.oid, c.oid, attnum, 'SELECT')) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0
         AND NOT attisdropped AND coalesce($3::jsonb -> c.oid::text ? attname, attgenerated = '')) AS readable,
       has_schema_privilege(r.oid, relnamespace, 'USAGE') AS usable,
       relrowsecurity AND (rolsuper OR rolbypassrls OR NOT relforcerowsecurity AND pg_has_role(r.oid, relowner, 'USAGE')) IS NOT TRUE AS filtered
     FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace LEFT JOIN pg_roles r ON rolname = $2 WHERE c.oid = ANY ($1) ORDER BY 2`,
    [
      tables.map(({ oid }) => oid),
      role,
      JSON.stringify(Object.fromEntries(tables.map(({ oid, columns }) => [oid, columns]))),
    ],
  );
  const who = role === undefined ? "the subscription's role" : quoteIdent(role);
  return rows.flatMap(({ schema, name: table, readable, usable, filtered }): CopyObstacle[] => {
    if (readable === false || usable === false) {
      const grant = usable ? `SELECT ON ${table}` : `USAGE ON SCHEMA ${schema}`;
      const message = `On the publisher, ${who} cannot read all of ${table}, so the copy would fail; run GRANT ${grant} TO ${who} there.`;
      return [{ table, kind: 'privilege', message }];
    }
    const message = `Row security on the publisher's ${table} may hide rows from ${who}, and a copy would not say so; give that role BYPASSRLS.`;
    return filtered ? [{ table, kind: 'row security', message }] : [];
  });
}

/** A new slot, and so every copy, waits for each transaction that is writing, in any database. */
export async function longTransaction(publisher: Session): Promise<string | undefined> {
  const before = "now() - interval '1 minute'";
  const blocker = await publisher.value<string>(`
    SELECT 'process ' || pid FROM pg_stat_activity WHERE backend_xid IS NOT NULL AND xact_start < ${before}
    UNION ALL SELECT 'prepared transaction ' || quote_literal(gid) FROM pg_prepared_xacts WHERE prepared < ${before}`);
  return (
    blocker &&
    `On the publisher, ${blocker} has been writing for over a minute, and no copy can start until it ends; let it finish first.`
  );
}
