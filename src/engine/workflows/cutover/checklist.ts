import { hasCode } from '../../../core/error';
import { listSome, qualify } from '../../../core/names';
import type { Task } from '../../../core/task';
import { count } from '../../../core/units';
import { RELATION_STATES } from '../../catalog/snapshot';
import type { Sessions } from '../../connection/sessions';
import { omittedOperations } from '../../model/sent';
import { Unsent, unsentTo } from '../../model/unsent';
import { diffOfLink, type Ignored } from '../../schema/diff';
import { readDrifts, summariseDrifts } from '../../sequences/drift';
import { planSync, type SyncRequest } from '../../sequences/plan';
import { barrier } from '../../subscription/barrier';
import { type LinkView, readLink, refreshDelta, tablesReceived } from '../../topology/link';
import { FanInError, type Predicates } from '../../verify/tablePair';
import { summariseVerification, verifyOnSessions } from '../../verify/verify';
import { hasWrites, type Writes, type WriteWatch } from './writes';
export interface ChecklistRequest {
  ignored?: readonly Ignored[];
  predicates?: Predicates;
  /** How long the publisher must be seen without a write. */
  quietSeconds?: number;
  margin?: bigint;
}

export const CHECKS = {
  schemas: 'Schemas agree',
  tables: 'Tables are ready',
  rows: 'Data is verified',
  writes: 'Writes have stopped',
  barrier: 'The subscriber has caught up',
  sequences: 'Sequences can be synced',
} as const;

export interface Item {
  id: keyof typeof CHECKS;
  state: 'ok' | 'failed' | 'not checked';
  /** What was found; for a failure, with the fix. */
  detail: string;
}

type Outcome = Pick<Item, 'state' | 'detail'>;
const outcome = (problems: readonly string[], fix: string, fine: string): Outcome =>
  problems.length ? { state: 'failed', detail: `${listSome(problems)}; ${fix}.` } : { state: 'ok', detail: fine };

const QUIET_SECONDS = 3;
const BARRIER_PATIENCE = 60_000;

/** With the application moving over, a sequence matters whether or not a table uses it. */
export const finalSync = ({ margin }: ChecklistRequest): SyncRequest => ({
  margin,
  all: true,
  cycling: true,
  final: true,
});

export function describeWrites({ tables, writers }: Writes): string {
  const what = tables.length
    ? `The publisher still takes writes to ${listSome(tables)}`
    : 'A write is under way on the publisher';
  return `${what}${writers.length ? `, from ${listSome(writers.map((who) => `(${who})`))}` : ''}; stop the writers first.`;
}

/** What must hold before the switch. It can be evaluated over and over; rows that were once equal are read again only after a rewrite. */
export class Checklist {
  items: Item[] = [];
  private verified?: { files: string | undefined; outcome: Outcome };

  constructor(
    private readonly request: ChecklistRequest,
    private readonly onChange: (items: readonly Item[]) => void = () => undefined,
  ) {}

  get isReady(): boolean {
    return this.items.length > 0 && this.items.every(({ state }) => state === 'ok');
  }

  /** Only writes and the lag pass by themselves. */
  get isWorthWaiting(): boolean {
    return this.items.every(({ id, state }) => state !== 'failed' || id === 'writes' || id === 'barrier');
  }

  async evaluate(sessions: Sessions, name: string, watch: () => Promise<WriteWatch>, task: Task): Promise<void> {
    const { request } = this;
    const view = await readLink(sessions, name);
    const checks: Record<Item['id'], () => Promise<Outcome>> = {
      schemas: () => this.schemas(sessions, view),
      tables: async () => this.tables(view, await unsentTo(sessions.publisher, view, request.ignored)),
      rows: () => this.verify(sessions, view, task),
      async writes() {
        const seconds = request.quietSeconds ?? QUIET_SECONDS;
        const watching = await watch();
        const writes = await watching.writes(1000 * seconds);
        return hasWrites(writes)
          ? { state: 'failed', detail: describeWrites(writes) }
          : { state: 'ok', detail: `None for ${seconds} s.` };
      },
      async barrier() {
        await barrier(sessions, view, BARRIER_PATIENCE);
        return { state: 'ok', detail: 'It has applied all that was committed.' };
      },
      async sequences() {
        const drifts = await readDrifts(sessions, view, finalSync(request));
        const { left, moves } = planSync(drifts, view.subscription, finalSync(request));
        const problems = left.map(({ sequence, reason }) => `${sequence} (${reason})`);
        const cycling = drifts.sequences.filter(({ state }) => state === 'cycling').map(({ name }) => name);
        const wraps = cycling.length
          ? ` ${listSome(cycling)} wraps around, and takes the publisher's value even if that is lower.`
          : '';
        return outcome(
          problems,
          'mend that first',
          `${summariseDrifts(drifts)}; the switch moves ${moves.length}.${wraps}`,
        );
      },
    };
    const ids = Object.keys(checks) as Item['id'][];
    if (!this.items.length) this.items = ids.map((id) => ({ id, state: 'not checked', detail: '' }));
    for (const id of ids) {
      task.progress?.(`Checking that ${CHECKS[id].toLowerCase()}`);
      const result = await checks[id]().catch((error: unknown): Outcome => {
        if (error instanceof FanInError || !hasCode(error, 'refused', 'privilege', 'locked', 'timeout')) throw error;
        return { state: 'failed', detail: error.message };
      });
      this.items = this.items.map((item) => (item.id === id ? { id, ...result } : item));
      this.onChange(this.items);
    }
  }

  /** A missing index, default or trigger does no harm to apply, but does to the application. */
  private async schemas(sessions: Sessions, view: LinkView): Promise<Outcome> {
    const { differences, risks } = await diffOfLink(sessions, view, {
      ignored: this.request.ignored,
    });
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
      'mend or ignore each difference',
      `No differences${extra}.`,
    );
  }

  private tables(view: LinkView, unsent: readonly Unsent[]): Outcome {
    const { relations, journal, enabled } = view.subscription;
    const { unsubscribed, unpublished } = refreshDelta(view);
    const problems = [
      ...(enabled ? [] : ['the subscription is disabled']),
      ...((journal.setup ?? journal.resync ?? journal.catchUp) ? ['a set-up, resync or catch-up is unfinished'] : []),
      ...unsubscribed.map((table) => `${qualify(table)} is not subscribed`),
      ...unpublished.map((table) => `${table} is no longer published`),
      ...unsent
        .filter(({ partOf }) => partOf)
        .map(({ table, partOf }) => `${table}, which is part of ${partOf}, is never sent`),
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

  private async verify(sessions: Sessions, view: LinkView, task: Task): Promise<Outcome> {
    // A rewrite, or a TRUNCATE that is not published, changes rows without a word to the subscriber, but in a new file.
    const oids = tablesReceived(view.subscription, view.publisher).map(({ oid }) => oid);
    const files = await sessions.publisher
      .value<string>(`SELECT md5(string_agg(relfilenode::text, ',' ORDER BY oid)) FROM pg_class
      WHERE (ARRAY[oid] || ARRAY(SELECT relid::oid FROM pg_partition_ancestors(oid) WHERE relispartition)) && '{${oids.join()}}'::oid[] AND relkind = 'r'`);
    if (this.verified && this.verified.files === files) return this.verified.outcome;
    if (this.items.some(({ id, state }) => id === 'tables' && state === 'failed'))
      return { state: 'not checked', detail: 'The tables must be ready first.' };
    const results = await verifyOnSessions(
      sessions,
      view,
      { tables: [], predicates: this.request.predicates, ignored: this.request.ignored },
      task,
    );
    const unequal = results.filter(({ state }) => state !== 'equal');
    if (unequal.length && unequal.every(({ state }) => state === 'changing'))
      return { state: 'not checked', detail: 'Some rows never held still; they are compared once the writes stop.' };
    const problems = unequal.map((result) => `${result.table} (${result.note ?? summariseVerification(result)})`);
    const result = outcome(problems, 'repair or resync', `Equal in ${count(results.length, 'table')}.`);
    if (!problems.length) this.verified = { files, outcome: result };
    return result;
  }
}

const MARKS = { ok: '[x]', failed: '[!]', 'not checked': '[ ]' };

export function reportChecklist(items: readonly Item[]): string[] {
  return items.flatMap(({ id, state, detail }) => [
    `${MARKS[state]} ${CHECKS[id]}${{ ok: '', failed: ': not yet', 'not checked': ': not checked' }[state]}`,
    ...(detail ? [`    ${detail}`] : []),
  ]);
}
