import { hasCode, LensError, required } from '../../core/error';
import { quoteIdent, quoteIdents, quoteLiteral } from '../../core/names';
import type { Task } from '../../core/task';
import { type LocalTable, readLocalTable } from '../catalog/localTable';
import type { LinkRequest } from '../connection/endpoint';
import { withSessions } from '../connection/sessions';
import { UNCHANGED } from '../pgoutput/messages';
import { claimSubscription } from '../plan/claim';
import { LOCK_TIMEOUT, makePlan, type Plan, subscriberStep } from '../plan/plan';
import { runSteps } from '../plan/run';
import type { Blocker } from './blocker';
import { type Change, forEachChange, identityOf } from './changes';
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

export function planTrial({ view, transaction }: Blocker): Plan<'trial'> {
  const { name } = view.subscription;
  if (transaction.changes > MOST_CHANGES) {
    throw new LensError(
      'refused',
      `The transaction has more than ${MOST_CHANGES} changes, too many for a trial; read the subscriber's log instead.`,
    );
  }
  const step = subscriberStep<'trial'>(
    `Try transaction ${transaction.xid} as each table's owner, then roll it back`,
    [],
    {
      operation: 'trial',
      hazards: [
        {
          kind: 'long-lock',
          message: "It takes the transaction's locks, fires the triggers that apply would, and may advance sequences.",
        },
      ],
    },
  );
  return makePlan(`Try the blocking transaction of subscription ${name}`, [step], { subscription: name });
}

/** Gives the server's own error, if the transaction meets one. Nothing is committed, and the origin is never touched. */
export function runTrial(link: LinkRequest, blocker: Blocker, task: Task = {}): Promise<Cause | undefined> {
  const { view, transaction } = blocker;
  return withSessions(link, { signal: task.signal, direct: true }, async (sessions) => {
    const { publisher, subscriber } = sessions;
    await claimSubscription(subscriber, view.subscription.name);
    let cause: Cause | undefined;
    const tables = new Map<string, LocalTable | undefined>();
    const attempt = async (change: Change): Promise<void> => {
      const { table, relation } = change;
      if (!tables.has(table)) tables.set(table, await readLocalTable(subscriber, relation));
      if (!tables.get(table))
        return void (cause = { kind: 'schema', table, message: 'The subscriber lacks the table.', change });
      const local = required(tables.get(table), table);
      try {
        // As a superuser, the table owner's triggers would run with a superuser's rights.
        await subscriber.query(`SET LOCAL ROLE ${quoteIdent(local.owner)}; ${statementFor(change, local)}`);
      } catch (error) {
        if (!hasCode(error, 'server')) throw error;
        cause = {
          kind: 'trial',
          table,
          message: [`${(error.cause as Error).message} (${error.sqlstate}).`, error.detail].filter(Boolean).join(' '),
          change,
        };
      }
    };
    await runSteps(planTrial(blocker), sessions, task, async () => {
      await subscriber.query(`BEGIN; SET LOCAL ${LOCK_TIMEOUT}; SET LOCAL session_replication_role = replica`);
      await forEachChange(publisher, view.subscription, [transaction], async (changes) => {
        for (const change of changes) if (!cause) await attempt(change);
      });
      await subscriber.query('ROLLBACK');
    });
    return cause;
  });
}
