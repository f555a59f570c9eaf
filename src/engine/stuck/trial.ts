import { randomBytes } from 'node:crypto';
import { Readable } from 'node:stream';
import { hasCode, LensError } from '../../core/error';
import { listSome, quoteIdent, quoteIdents, quoteLiteral } from '../../core/names';
import { type LocalTable, readLocalTable } from '../catalog/localTable';
import type { LinkRequest } from '../connection/endpoint';
import { Session } from '../connection/session';
import type { Sessions } from '../connection/sessions';
import { isText, UNCHANGED } from '../pgoutput/messages';
import { makePlan, type Plan, type Step, subscriberStep } from '../plan/plan';
import { stalePlan } from '../plan/run';
import { type Operation, serversOf } from '../plan/runner';
import { Change, forEachChange, oldKeyOf } from '../stepping/changes';
import { pendingFrom } from '../stepping/position';
import { actOn, beginAsWorker } from './asWorker';
import type { Blocker } from './blocker';
import { Cause, serverSays } from './cause';

const MOST_CHANGES = 50_000;

/** Streams a large value to the server, where a statement can name it. */
async function store(subscriber: Session, bytes: Buffer, type: string): Promise<string> {
  const table = `pg_temp.replica_lens_${randomBytes(8).toString('hex')}`;
  const header = Buffer.concat([
    Buffer.from('PGCOPY\n\xff\r\n\0', 'latin1'),
    Buffer.alloc(8),
    Buffer.from([0, 1, 0, 0, 0, 0]),
  ]);
  header.writeUInt32BE(bytes.length, header.length - 4);
  await subscriber.query(`CREATE TABLE ${table} (value text)`);
  await subscriber.copyIn(
    `COPY ${table} FROM STDIN (FORMAT binary)`,
    Readable.from([header, bytes, Buffer.from([255, 255])]),
  );
  // A cast would cut a string that is too long.
  return `(SELECT value FROM ${table})${type.startsWith('character') ? '' : `::${type}`}`;
}

async function statementFor(subscriber: Session, change: Change, local: LocalTable): Promise<string> {
  const values: [string, string][] = [];
  for (const [name, value] of change.new ?? []) {
    const type = local.columns.find((column) => column.name === name)?.type ?? 'text';
    if (value !== UNCHANGED)
      values.push([name, isText(value) ? quoteLiteral(value) : await store(subscriber, value, type)]);
  }
  const identity = oldKeyOf(change);
  const byKey = local.key?.every((name) => identity.has(name));
  const matches = [...identity].flatMap(([name, value]) => {
    const [column, type] = [quoteIdent(name), local.columns.find((each) => each.name === name)?.type];
    if (!isText(value) || (byKey && !local.key?.includes(name))) return [];
    if (value === null) return `${column} IS NULL`;
    // Arrays are compared by their elements' own equality, wherever its operator lives.
    return byKey
      ? `${column} ${local.equals[name] ?? '='} ${quoteLiteral(value)}::${type}`
      : `ARRAY[${column}] = ARRAY[${quoteLiteral(value)}::${type}]`;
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
      return '';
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
      if (!hasCode(error, 'server', 'privilege')) throw error;
      cause = { kind: error.code === 'privilege' ? 'privilege' : 'trial', table, message: serverSays(error), change };
    }
  };
  let acting: LocalTable | undefined;
  // Tables that refer to each other can only be emptied together.
  const truncations: [Change, LocalTable][] = [];
  const truncate = async (): Promise<void> => {
    const [[change] = [], names] = [truncations[0], truncations.splice(0).map(([, { only }]) => only)];
    if (change && !cause) await attempt(`TRUNCATE ${names.join(', ')}`, change.table, change);
  };
  const apply = async (change: Change): Promise<void> => {
    const { type, table, relation } = change;
    if (type !== 'truncate') await truncate();
    if (cause) return;
    if (!tables.has(table)) tables.set(table, await readLocalTable(subscriber, relation));
    const local = tables.get(table);
    if (!local) return void (cause = { kind: 'schema', table, message: 'The subscriber lacks the table.', change });
    if (acting !== local) await actOn(subscriber, view, (acting = local));
    if (type === 'truncate') truncations.push([change, local]);
    else await attempt(await statementFor(subscriber, change, local), table, change);
  };
  await beginAsWorker(subscriber, view);
  await forEachChange(publisher, view.subscription, [transaction], async (changes) => {
    for (const change of changes) if (!cause) await apply(change);
  });
  await truncate();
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
