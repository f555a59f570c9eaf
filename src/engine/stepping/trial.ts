import { hasCode, LensError } from '../../core/error';
import { listSome, quoteIdent, quoteIdents, quoteLiteral } from '../../core/names';
import { type LocalTable, readLocalTable } from '../catalog/localTable';
import type { LinkRequest } from '../connection/endpoint';
import type { Sessions } from '../connection/sessions';
import { UNCHANGED } from '../pgoutput/messages';
import { makePlan, type Plan, type Step, subscriberStep } from '../plan/plan';
import { stalePlan } from '../plan/run';
import { type Operation, serversOf } from '../plan/runner';
import { adopting } from '../subscription/settings';
import { readPassage } from '../verify/passage';
import type { Blocker } from './blocker';
import { type Change, forEachChange, identityOf } from './changes';
import { pendingFrom } from './position';
import type { Cause } from './rowChecks';

const MOST_CHANGES = 50_000;

function statementFor(change: Change, local: LocalTable): string {
  const values = [...(change.new ?? [])].flatMap(([name, value]) =>
    value === UNCHANGED ? [] : [[name, quoteLiteral(value)] as const],
  );
  const identity = identityOf(change);
  const byKey = local.key?.every((name) => identity.has(name));
  const matches = [...identity].flatMap(([name, value]) => {
    if (value === UNCHANGED || (byKey && !local.key?.includes(name))) return [];
    return value === null ? `${quoteIdent(name)} IS NULL` : `${quoteIdent(name)} = ${quoteLiteral(value)}`;
  });
  const oneRow = `(tableoid, ctid) = (SELECT tableoid, ctid FROM ${local.only} WHERE ${matches.join(' AND ') || 'true'} LIMIT 1)`;
  // An identity column cannot be assigned even its own value.
  const changed = values.filter(([name]) => !byKey || identity.get(name) !== change.new?.get(name));
  switch (change.type) {
    case 'insert':
      return `INSERT INTO ${local.name} (${quoteIdents(values.map(([name]) => name))}) OVERRIDING SYSTEM VALUE VALUES (${values.map(([, value]) => value).join(', ')})`;
    case 'update':
      return changed.length
        ? `UPDATE ${local.only} SET ${changed.map(([name, value]) => `${quoteIdent(name)} = ${value}`).join(', ')} WHERE ${oneRow}`
        : '';
    case 'delete':
      return `DELETE FROM ${local.only} WHERE ${oneRow}`;
    case 'truncate':
      return `TRUNCATE ${local.only}`;
  }
}

export const isTriable = ({ transaction }: Blocker): boolean => transaction.changes <= MOST_CHANGES;

export function trialStep(blocker: Blocker, title: string): Step<Blocker> {
  const message = "It takes the transaction's locks, fires the triggers that apply would, and may advance sequences.";
  return subscriberStep<Blocker>(title, [], { work: blocker, hazards: [{ kind: 'long-lock', message }] });
}

/** Gives the server's own error, if the transaction meets one. Nothing is committed, and the origin is never touched. */
export async function tryTransaction(
  { publisher, subscriber }: Sessions,
  { view, transaction }: Blocker,
): Promise<Cause | undefined> {
  let cause: Cause | undefined;
  const tables = new Map<string, LocalTable | undefined>();
  const attempt = async (sql: string, table: string, change?: Change): Promise<void> => {
    try {
      await subscriber.query(sql);
    } catch (error) {
      if (!hasCode(error, 'server')) throw error;
      const message = [`${(error.cause as Error).message} (${error.sqlstate}).`, error.detail]
        .filter(Boolean)
        .join(' ');
      cause = { kind: 'trial', table, message, change };
    }
  };
  const apply = async (change: Change): Promise<void> => {
    const { table, relation } = change;
    if (!tables.has(table)) tables.set(table, await readLocalTable(subscriber, relation));
    const local = tables.get(table);
    if (!local) return void (cause = { kind: 'schema', table, message: 'The subscriber lacks the table.', change });
    // As a superuser, the table owner's triggers would run with a superuser's rights.
    await attempt(`SET LOCAL ROLE ${quoteIdent(local.owner)}; ${statementFor(change, local)}`, table, change);
  };
  const { worker } = await readPassage({ publisher, subscriber }, view);
  await subscriber.query(
    `BEGIN; SET LOCAL session_replication_role = replica; ${adopting({ TimeZone: worker.TimeZone })}`,
  );
  await forEachChange(publisher, view.subscription, [transaction], async (changes) => {
    for (const change of changes) if (!cause) await apply(change);
  });
  if (!cause) await attempt('SET CONSTRAINTS ALL IMMEDIATE', listSome([...tables.keys()]));
  await subscriber.query('ROLLBACK');
  return cause;
}

export type TrialPlan = Plan<Blocker> & { blocker: Blocker };

/** Its result is the blocker, with what the trial met as its cause. */
export function trying(link: LinkRequest, blocker: Blocker): Operation<TrialPlan, Blocker> {
  const { name } = blocker.view.subscription;
  return {
    kind: 'trial',
    servers: serversOf(link),
    async plan(run) {
      if (!isTriable(blocker))
        throw new LensError(
          'refused',
          `The transaction has more than ${MOST_CHANGES} changes, too many for a trial; read the subscriber's log instead.`,
        );
      if (pendingFrom(await run.link(name)) >= blocker.transaction.endLsn) throw stalePlan();
      const step = trialStep(
        blocker,
        `Try transaction ${blocker.transaction.xid} as each table's owner, then roll it back`,
      );
      return { ...makePlan(`Try the blocking transaction of subscription ${name}`, [step]), blocker };
    },
    async run(plan, run) {
      let cause: Cause | undefined;
      await run.steps(plan, async () => void (cause = await tryTransaction(run.sessions, blocker)));
      return { ...blocker, cause };
    },
  };
}
