import { LensError } from '../../core/error';
import { listSome, qualify, quoteLiteral } from '../../core/names';
import type { Session } from '../connection/session';
import type { Sessions } from '../connection/sessions';
import { diffOfLink } from '../schema/diff';
import { findBlocker } from '../stepping/blocker';
import { republishing } from '../subscription/republishing';
import { copyObstacles, longTransaction, replicationRole } from '../subscription/source';
import { describeShortage, shortages } from '../topology/capacity';
import { type LinkView, missingPublications, refreshDelta } from '../topology/link';
import { observeHealth } from '../topology/observe';
import type { TablePair } from '../verify/tablePair';
import type { ReferencingKey } from './foreignKeys';
// After the stand-ins are in place there is no way back, so everything that could stop the copy is checked here.

function refuse(message: string): never {
  throw new LensError('refused', message);
}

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
  const { differences, risks } = await diffOfLink(sessions, view, { table });
  const fatal = [...differences, ...risks].find(
    ({ verdict, relation = '' }) => verdict === 'stops-apply' && chosen.has(relation),
  );
  if (fatal)
    refuse(`${'name' in fatal ? fatal.name : fatal.relation}: ${fatal.reason} Mend the schema before the resync.`);
}

async function requireCopy(sessions: Sessions, view: LinkView, pairs: readonly TablePair[]): Promise<void> {
  const tables = pairs.map(({ published }) => published);
  const [obstacle] = await copyObstacles(sessions.publisher, await replicationRole(sessions, view), tables);
  const [shortage] = shortages(view, 'copy');
  const problem =
    obstacle?.message ?? (shortage ? describeShortage(shortage) : await longTransaction(sessions.publisher));
  if (problem) refuse(obstacle?.kind === 'row security' ? `${problem} The fenced copy does without.` : problem);
}

/** A worker that keeps failing on some other table never gets round to starting the copy. */
async function requireNoOtherBlocker(sessions: Sessions, view: LinkView, chosen: ReadonlySet<string>): Promise<void> {
  const { name } = view.subscription;
  if ((await observeHealth(sessions, name)).health.state === 'streaming') return;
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
  await requireCopy(sessions, view, pairs);
  await requireNoOtherBlocker(sessions, view, chosen);
}
