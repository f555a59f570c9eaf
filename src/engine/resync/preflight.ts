import { LensError } from '../../core/error';
import { listSome, qualify, quoteIdent, quoteLiteral } from '../../core/names';
import { parseConninfo } from '../connection/conninfo';
import type { Session } from '../connection/session';
import type { Sessions } from '../connection/sessions';
import { diffOnSessions } from '../schema/diff';
import { findBlocker } from '../stepping/blocker';
import { findSubscription, type LinkView, missingPublications, refreshDelta } from '../topology/link';
import { observe } from '../topology/observe';

import { republishing } from '../topology/republishing';
import type { TablePair } from '../verify/tablePair';
import type { ReferencingKey } from './foreignKeys';

// After the stand-ins are in place there is no way back, so everything that could stop the copy is checked here.

function refuse(message: string): never {
  throw new LensError('refused', message);
}

const LONG_TRANSACTION = '1 minute';

/** REFRESH acts on every table, and would mark any other new one ready without copying it. */
export function requireSameTables(view: LinkView, chosen: ReadonlySet<string>): void {
  const [publication] = missingPublications(view);
  if (publication !== undefined)
    refuse(`The publisher has no publication "${publication}"; create it, or take it off the subscription.`);
  const { unsubscribed, unpublished } = refreshDelta(view);
  const others = unsubscribed.map(qualify).filter((name) => !chosen.has(name));
  if (others.length)
    refuse(
      `${listSome(others)} is published but not yet subscribed; refresh the subscription first, or resync that too.`,
    );
  if (unpublished.length)
    refuse(`${listSome(unpublished)} is subscribed but no longer published; refresh the subscription first.`);
}

export async function requireOwnership(
  subscriber: Session,
  subscriptions: readonly string[],
  pairs: readonly TablePair[],
  keys: readonly ReferencingKey[],
): Promise<void> {
  const oids = pairs.map(({ tables }) => tables.subscriber.oid).join(',');
  const lacking = await subscriber.read<{ need: string }>(`
    SELECT 'own subscription ' || quote_ident(subname) AS need FROM pg_subscription
    WHERE subname IN (${subscriptions.map(quoteLiteral).join(', ')}) AND NOT pg_has_role(subowner, 'USAGE')
      AND subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())
    UNION SELECT 'own table ' || oid::regclass FROM pg_class WHERE oid = ANY ('{${oids}}') AND NOT pg_has_role(relowner, 'USAGE')
    UNION SELECT 'have CREATE on schema ' || relnamespace::regnamespace FROM pg_class WHERE oid = ANY ('{${oids}}')
      AND NOT (has_schema_privilege(relnamespace, 'CREATE') AND (current_setting('is_superuser')::bool OR has_schema_privilege(relowner, relnamespace, 'CREATE')))`);
  const needs = [
    ...lacking.map(({ need }) => need),
    ...keys.filter(({ owned }) => !owned).map(({ table }) => `own the referencing table ${table}`),
  ];
  if (needs.length) {
    throw new LensError(
      'privilege',
      `To resync, role "${subscriber.address.user}" must ${listSome(needs)}; grant that, or connect as the owner.`,
    );
  }
}

async function requireFittingSchemas(sessions: Sessions, view: LinkView, chosen: ReadonlySet<string>): Promise<void> {
  const [table] = chosen.size === 1 ? chosen : [];
  const { differences, risks } = await diffOnSessions(sessions, { subscription: view.subscription.name, table });
  const fatal = [...differences, ...risks].find(
    ({ verdict, relation = '' }) => verdict === 'stops-apply' && chosen.has(relation),
  );
  if (fatal)
    refuse(`${'name' in fatal ? fatal.name : fatal.relation}: ${fatal.reason} Mend the schema before the resync.`);
}

/** The role that the subscription logs in as. The walsender shows it, and so does subconninfo to a superuser. */
async function replicationRole(
  { publisher, subscriber }: Sessions,
  { subscription, subscriber: { server } }: LinkView,
): Promise<string | undefined> {
  const sender = await publisher.value<string>(
    'SELECT usename FROM pg_stat_replication JOIN pg_replication_slots ON active_pid = pid WHERE slot_name = $1',
    [subscription.slotName],
  );
  if (sender ?? !server.superuser) return sender;
  const conninfo = await subscriber.value<string>(
    `SELECT subconninfo FROM pg_subscription WHERE oid = ${subscription.oid}`,
  );
  try {
    return parseConninfo(conninfo ?? '').user;
  } catch {
    return undefined;
  }
}

/** The copy runs as that role, and under row security takes fewer rows without a word. */
async function requireReadableSource(sessions: Sessions, view: LinkView, pairs: readonly TablePair[]): Promise<void> {
  const role = await replicationRole(sessions, view);
  const rows = await sessions.publisher.query<{ name: string; readable: boolean | null; filtered: boolean }>(
    `SELECT c.oid::regclass::text AS name, has_any_column_privilege(r.oid, c.oid, 'SELECT') AND has_schema_privilege(r.oid, relnamespace, 'USAGE') AS readable,
            relrowsecurity AND (rolsuper OR rolbypassrls OR NOT relforcerowsecurity AND pg_has_role(r.oid, relowner, 'USAGE')) IS NOT TRUE AS filtered
     FROM pg_class c LEFT JOIN pg_roles r ON rolname = $2 WHERE c.oid = ANY ($1)`,
    [pairs.map(({ published }) => published.oid), role],
  );
  const who = role === undefined ? "the subscription's role" : quoteIdent(role);
  for (const { name, readable, filtered } of rows) {
    if (readable === false)
      refuse(
        `On the publisher, ${who} cannot read ${name}, so the copy would fail; run GRANT SELECT ON ${name} TO ${who} there.`,
      );
    if (filtered)
      refuse(
        `Row security on the publisher's ${name} may hide rows from ${who}, and the copy would not say so; give that role BYPASSRLS, or use the fenced copy.`,
      );
  }
}

async function requireCapacity({ publisher, subscriber }: Sessions, { subscription }: LinkView): Promise<void> {
  const setting = (name: string): string => `current_setting('${name}')::int`;
  const origins = subscriber.version >= 18 ? 'max_active_replication_origins' : 'max_replication_slots';
  // What this subscription's own workers hold is given up, and one more than its apply worker is needed.
  const checks: [Session, string, string][] = [
    [
      publisher,
      'max_replication_slots',
      `(SELECT count(*) FROM pg_replication_slots WHERE slot_name !~ '^pg_${subscription.oid}_sync_') + 1`,
    ],
    [
      publisher,
      'max_wal_senders',
      `(SELECT count(*) FROM pg_stat_replication WHERE pid NOT IN (SELECT active_pid FROM pg_replication_slots WHERE slot_name = ${quoteLiteral(subscription.slotName ?? '')} AND active)) + 2`,
    ],
    [
      subscriber,
      'max_logical_replication_workers',
      `(SELECT count(pid) FROM pg_stat_subscription WHERE subid <> ${subscription.oid}) + 2`,
    ],
    [
      subscriber,
      'max_worker_processes',
      `(SELECT count(pid) FROM pg_stat_subscription WHERE subid <> ${subscription.oid}) + 3`,
    ],
    [subscriber, 'max_sync_workers_per_subscription', '1'],
    [
      subscriber,
      origins,
      `(SELECT count(*) FROM pg_replication_origin WHERE roname !~ '^pg_${subscription.oid}_') + 1`,
    ],
  ];
  for (const [session, name, needed] of checks) {
    if (await session.value<boolean>(`SELECT ${needed} > ${setting(name)}`))
      refuse(`The ${session.endpoint.side} has no room for a table copy; raise ${name} there.`);
  }
  const blocker = await publisher.value<string>(`
    SELECT 'process ' || pid FROM pg_stat_activity WHERE backend_xid IS NOT NULL AND xact_start < now() - interval '${LONG_TRANSACTION}'
    UNION ALL SELECT 'prepared transaction ' || quote_literal(gid) FROM pg_prepared_xacts WHERE prepared < now() - interval '${LONG_TRANSACTION}'`);
  if (blocker)
    refuse(
      `On the publisher, ${blocker} has been writing for over a minute, and the table would stay empty until it ends; let it finish first.`,
    );
}

/** A worker that keeps failing on some other table never gets round to starting the copy. */
async function requireNoOtherBlocker(sessions: Sessions, view: LinkView, chosen: ReadonlySet<string>): Promise<void> {
  const { name } = view.subscription;
  const { subscriptions } = await observe(sessions, (subscriber) => [findSubscription(subscriber, name)]);
  if (subscriptions[0]?.health.state === 'streaming') return;
  const isElsewhere = (table: string): boolean => !chosen.has(table);
  const cause = (await findBlocker(sessions, name, isElsewhere).catch(() => undefined))?.cause;
  if (cause)
    refuse(
      `Apply is stuck on ${cause.table}, so the copy could not finish. ${cause.message} Mend that first, or resync that table too.`,
    );
}

/** A subscriber further down must be told to empty its table too, or the reload would double it there. */
function requirePublishedTruncate(view: LinkView, pairs: readonly TablePair[]): void {
  for (const { name, tables, predicate } of pairs) {
    const silent = republishing(view, tables.subscriber).find(({ operations, viaAncestor }) =>
      predicate === undefined ? viaAncestor || !operations.includes('truncate') : !operations.includes('delete'),
    );
    if (silent)
      refuse(
        `The subscriber republishes ${name} in "${silent.name}", which would pass on the reload but not the emptying; use the fenced copy.`,
      );
  }
}

export async function requireSwap(sessions: Sessions, view: LinkView, pairs: readonly TablePair[]): Promise<void> {
  const chosen = new Set(pairs.map(({ name }) => name));
  requirePublishedTruncate(view, pairs);
  await requireFittingSchemas(sessions, view, chosen);
  await requireReadableSource(sessions, view, pairs);
  await requireCapacity(sessions, view);
  await requireNoOtherBlocker(sessions, view, chosen);
}
