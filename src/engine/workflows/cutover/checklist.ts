import { hasCode } from '../../../core/error';
import { listSome, qualify, quoteIdent } from '../../../core/names';
import type { Task } from '../../../core/task';
import { count } from '../../../core/units';
import { RELATION_STATES, slotOf } from '../../catalog/snapshot';
import type { Session } from '../../connection/session';
import type { Sessions } from '../../connection/sessions';
import { omittedOperations } from '../../model/sent';
import { unsentTo } from '../../model/unsent';
import { diffOfLink, type Ignored } from '../../schema/diff';
import { OWN_SCHEMA, OWN_SCHEMA_IS_TRUSTED } from '../../schema/ownSchema';
import { type Drifts, readDrifts, summariseDrifts } from '../../sequences/drift';
import { planSync, type SyncRequest } from '../../sequences/plan';
import { barrier } from '../../subscription/barrier';
import { lateAttached, touchPublication } from '../../subscription/lateAttached';
import { loginSettings } from '../../subscription/settings';
import { type LinkView, refreshDelta, tablesReceived } from '../../topology/link';
import { FanInError } from '../../verify/tablePair';
import { WHO } from './block';
import { judgeConsumers } from './consumers';
import { CHECKS, isOpen, type Item, type Outcome, outcome } from './items';
import type { Move } from './move';
import { forecastOutage } from './forecast';
import { finalSync, outageLimit } from './request';
import { judgeTopic } from './rest/survey';
import { Verification } from './verification';
import { describeWrites, hasWrites, type WriteWatch } from './writes';

const QUIET_SECONDS = 3;
const BARRIER_PATIENCE = 60_000;
/** These pass by themselves. */
const PASSING: Item['id'][] = ['writes', 'barrier', 'way-back', 'outage'];

/** A missing index, default or trigger does no harm to apply, but does to the application. */
async function judgeSchemas(sessions: Sessions, view: LinkView, ignored?: readonly Ignored[]): Promise<Outcome> {
  const { differences, risks } = await diffOfLink(sessions, view, { ignored });
  const matter = differences.filter(({ change, verdict }) => change !== 'extra' || verdict !== 'harmless');
  const extra = differences.length
    ? `, but for ${count(differences.length, 'harmless object')} that only the subscriber has`
    : '';
  return outcome(
    [
      ...matter.map(({ change, id }) => `${change} ${id}`),
      ...risks
        .filter(({ verdict }) => verdict === 'silently-changes-data')
        .map(({ relation, reason }) => `${relation} (${reason})`),
    ],
    'correct or ignore each difference',
    `No differences${extra}.`,
  );
}

async function judgeTables(sessions: Sessions, view: LinkView, ignored?: readonly Ignored[]): Promise<Outcome> {
  const { relations, journal, enabled } = view.subscription;
  const { unsubscribed, unpublished } = refreshDelta(view);
  const [readOnly] = Object.values(
    await loginSettings(sessions.subscriber, undefined, ['default_transaction_read_only']),
  );
  const late = lateAttached(view);
  const problems = [
    ...(enabled ? [] : ['the subscription is disabled']),
    ...((journal.setup ?? journal.resync ?? journal.catchUp ?? journal.migration?.following)
      ? ['a set-up, resync, catch-up or migration is unfinished']
      : []),
    ...(/^(on|t|y|1)/i.test(readOnly ?? '')
      ? [
          `the subscriber is read-only (ALTER DATABASE ${quoteIdent(view.subscriber.server.database)} SET default_transaction_read_only = off)`,
        ]
      : []),
    ...unsubscribed.map((table) => `${qualify(table)} is not subscribed`),
    ...unpublished.map((table) => `${table} is no longer published`),
    ...(await unsentTo(sessions.publisher, view, ignored))
      .filter(({ partOf }) => partOf)
      .map(({ table, partOf }) => `${table}, which is part of ${partOf}, is never sent`),
    // A verification would pass while it is idle, and its last writes would then be lost.
    ...(late
      ? [
          `the attached ${listSome(late.tables)} may not be sent (${touchPublication(late.publication)} on the publisher)`,
        ]
      : []),
    ...relations
      .filter(({ state }) => state !== 'r')
      .map((table) => `${qualify(table)} is ${RELATION_STATES[table.state]}`),
    // Nothing would show that their rows differ, or that they are still written to.
    ...tablesReceived(view.subscription, view.publisher)
      .filter((table) => omittedOperations(table).some((operation) => operation !== 'truncate'))
      .map((table) => `${qualify(table)} is published for only some operations`),
  ];
  return outcome(
    problems,
    'see to that first',
    `All ${count(relations.filter(({ sequence }) => !sequence).length, 'table')}.`,
  );
}

async function judgeBlock(publisher: Session, view: LinkView, { guarded }: Move): Promise<Outcome> {
  const { user, inRecovery, database } = view.publisher.server;
  const role = quoteIdent(user);
  const [tables, [rights]] = (await publisher.readBatch([
    `SELECT oid, relowner::regrole::text AS owner, pg_has_role(relowner, 'USAGE') AS owned FROM pg_class WHERE oid IN (${guarded})`,
    `SELECT has_database_privilege(current_database(), 'CREATE') AS creates, (${OWN_SCHEMA_IS_TRUSTED.sql}) AS trusted`,
  ])) as [{ oid: number; owner: string; owned: boolean }[], [Record<'creates' | 'trusted', boolean>]];
  const oids = new Set(tables.map(({ oid }) => oid));
  // Apply fires no statement triggers. What comes from the new primary is there already.
  const feeding = view.publisher.subscriptions.filter(
    (each) => each.enabled && !slotOf(each, view.subscriber) && each.relations.some(({ oid }) => oids.has(oid)),
  );
  const problems = [
    ...(inRecovery ? ['The publisher is a standby (promote it)'] : []),
    ...new Set(
      tables
        .filter(({ owned }) => !owned)
        .map(({ owner }) => `Only an owner can put a trigger on the tables of ${owner} (GRANT ${owner} TO ${role})`),
    ),
    ...(rights.creates
      ? []
      : [
          `Role ${role} may not create schema ${OWN_SCHEMA} (GRANT CREATE ON DATABASE ${quoteIdent(database)} TO ${role})`,
        ]),
    ...(rights.trusted ? [] : [`Schema ${OWN_SCHEMA} belongs to another role (take it over or drop it)`]),
    ...feeding.map(({ name }) => `No trigger stops subscription ${name}, which writes to these tables (disable it)`),
  ];
  return outcome(
    problems,
    'see to that on the publisher first',
    `With a trigger on each of ${count(tables.length, 'table')}.`,
  );
}

async function judgeWrites(watch: WriteWatch, seconds = QUIET_SECONDS): Promise<Outcome> {
  const writes = await watch.writes(1000 * seconds);
  return hasWrites(writes)
    ? { state: 'failed', detail: describeWrites(writes) }
    : { state: 'ok', detail: `None for ${seconds} s.` };
}

function judgeSequences(drifts: Drifts, view: LinkView, request: SyncRequest): Outcome {
  const { left, moves } = planSync(drifts, view.subscription, request);
  const cycling = drifts.sequences.filter(({ state }) => state === 'cycling').map(({ name }) => name);
  const wraps = cycling.length
    ? ` ${listSome(cycling)} wraps around, and takes the publisher's value even if that is lower.`
    : '';
  return outcome(
    left.map(({ sequence, reason }) => `${sequence} (${reason})`),
    'correct that first',
    `${summariseDrifts(drifts)}; the switch moves ${moves.length}.${wraps}`,
  );
}

/** The rest of it was checked when the plan was made. */
async function judgeWayBack(subscriber: Session): Promise<Outcome> {
  const long = "clock_timestamp() - interval '10 s'";
  const rows = await subscriber.read<{ who: string }>(`
    SELECT ${WHO} AS who FROM pg_stat_activity a WHERE backend_xid IS NOT NULL AND xact_start < ${long} AND backend_type = 'client backend'
    UNION ALL SELECT 'prepared transaction ' || quote_literal(gid) FROM pg_prepared_xacts WHERE prepared < ${long}`);
  return outcome(
    rows.map(({ who }) => `An open transaction on the subscriber would hold up its slot (${who})`),
    'let it end',
    'Its tables, privileges and limits are in order.',
  );
}

/** What must hold before the switch. It can be evaluated over and over. */
export class Checklist {
  items: Item[] = [];

  predictedMs?: number;
  readonly verification = new Verification();

  constructor(private readonly onChange: (items: readonly Item[]) => void = () => undefined) {}

  get isReady(): boolean {
    return this.items.length > 0 && !this.items.some(isOpen);
  }

  get isWorthWaiting(): boolean {
    return this.items.every(({ id, state }) => state !== 'failed' || PASSING.includes(id));
  }

  async evaluate(
    sessions: Sessions,
    view: LinkView,
    move: Move,
    watch: () => Promise<WriteWatch>,
    task: Task,
  ): Promise<void> {
    const { request, brings, rest, consumers } = move;
    const { ignored, blockWrites } = request;
    const sync = finalSync(request, brings);
    const hasFailed = (...ids: Item['id'][]): boolean =>
      this.items.some(({ id, state }) => ids.includes(id) && state === 'failed');
    let drifts: Drifts | undefined;

    const checks: Partial<Record<Item['id'], false | (() => Outcome | Promise<Outcome>)>> = {
      schemas: () => judgeSchemas(sessions, view, ignored),
      tables: () => judgeTables(sessions, view, ignored),
      rows: () =>
        hasFailed('tables')
          ? { state: 'not checked', detail: 'The tables must be ready first.' }
          : this.verification.judge(sessions, view, request, task),
      writes: !blockWrites && (async () => judgeWrites(await watch(), request.quietSeconds)),
      block: blockWrites && (() => judgeBlock(sessions.publisher, view, move)),
      async barrier() {
        await barrier(sessions, view, BARRIER_PATIENCE);
        return { state: 'ok', detail: 'It has applied all that was committed.' };
      },
      sequences: async () => judgeSequences((drifts = await readDrifts(sessions, view, sync)), view, sync),
      'way-back': request.reverse && (() => judgeWayBack(sessions.subscriber)),
      ...Object.fromEntries([...rest].map(([id, findings]) => [id, () => judgeTopic(id, findings, brings)])),
      consumers: consumers && (() => judgeConsumers(consumers, sessions, view, request)),
      outage:
        blockWrites &&
        (async () => {
          if (!drifts || hasFailed('tables', 'rows', 'barrier'))
            return { state: 'not checked', detail: 'The subscriber must be in step first.' };
          const { total, cause } = await forecastOutage(sessions, view, move, drifts, this.verification);
          this.predictedMs = total;
          const limit = outageLimit(request);
          const about = `About ${total} ms, most of it for ${cause}`;
          return outcome(
            total > limit ? [`${about}, and the limit is ${limit / 1000} s`] : [],
            'allow more, or try at a quieter time',
            `${about}. After ${limit / 1000} s the writes go back to the publisher.`,
          );
        }),
    };

    const ids = (Object.keys(checks) as Item['id'][]).filter((id) => checks[id]);
    this.items = ids.map((id) => this.items.find((item) => item.id === id) ?? { id, state: 'not checked', detail: '' });
    for (const id of ids) {
      if (!rest.has(id as never)) task.progress?.(`Checking: ${CHECKS[id]}`);
      const result = await Promise.resolve((checks[id] as () => Outcome | Promise<Outcome>)()).catch(
        (error: unknown): Outcome => {
          if (error instanceof FanInError || !hasCode(error, 'refused', 'privilege', 'locked', 'timeout')) throw error;
          return { state: 'failed', detail: error.message };
        },
      );
      this.items = this.items.map((item) => (item.id === id ? { id, ...result } : item));
      this.onChange(this.items);
    }
  }
}
