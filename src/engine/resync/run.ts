import { required } from '../../core/error';
import { listSome, qualify, quoteLiteral } from '../../core/names';
import type { Task } from '../../core/task';
import type { ResyncEntry } from '../catalog/journal';
import type { LinkRequest } from '../connection/endpoint';
import { type Sessions, withSessions } from '../connection/sessions';
import { claimSubscription } from '../plan/claim';
import { refuseReadOnly, refuseStale, runSteps } from '../plan/run';
import { alterSubscription } from '../subscription/control';
import { writeJournal } from '../subscription/record';
import { type LinkView, readLink } from '../topology/link';
import { examineLink } from '../topology/observe';
import { fencedCopy } from '../verify/fencedCopy';
import { chooseTables, pairTable } from '../verify/tablePair';
import { awaitCopy } from './awaitCopy';
import { ALREADY_COPIED, planResync, type ResyncPlan, type ResyncRequest } from './plan';
import type { ResyncOperation } from './swap';
class Resync {
  readonly warnings: string[] = [];

  constructor(
    private readonly sessions: Sessions,
    private readonly name: string,
    private readonly task: Task,
  ) {}

  private async read(): Promise<{ view: LinkView; entry: ResyncEntry }> {
    const view = await readLink(this.sessions, this.name);
    return { view, entry: required(view.subscription.journal.resync, 'the record of the resync') };
  }

  private async record(
    { subscription }: LinkView,
    resync: ResyncEntry | undefined,
    before: string[] = [],
  ): Promise<void> {
    await this.sessions.subscriber.batch([...before, writeJournal(this.name, { ...subscription.journal, resync })]);
  }

  async perform(operation: ResyncOperation): Promise<void> {
    const { view, entry } = await this.read();
    switch (operation.kind) {
      case 'note newcomers':
        return this.noteNewcomers(view, entry, operation.subscribedWith);
      case 'await copy':
        await this.record(view, { ...entry, phase: 'copying' });
        return awaitCopy(this.sessions, this.name, entry.tables, this.task);
      case 'fenced copy': {
        refuseReadOnly(this.sessions.publisher.endpoint);
        const pair = await pairTable(
          this.sessions,
          view,
          required(chooseTables(view, [operation.table])[0], 'the table'),
          operation.predicate,
        );
        return void (await fencedCopy(
          this.sessions,
          view,
          pair,
          { kinds: new Set(['missing', 'extra', 'changed']) },
          this.task,
        ));
      }
      case 'finish':
        return this.finish(view, entry);
    }
  }

  /** The REFRESH that took up the stand-ins, or `subscribedWith`, wrote their rows and any newcomer's in one transaction. */
  private async noteNewcomers(view: LinkView, entry: ResyncEntry, subscribedWith?: string): Promise<void> {
    const ours = new Set(entry.tables.map(qualify));
    const { oid, relations } = view.subscription;
    const known = new Set([...ours, ...entry.newcomers.map(qualify)]);
    const takenUp = required(
      relations.find((relation) =>
        subscribedWith ? qualify(relation) === subscribedWith : ours.has(qualify(relation)),
      ),
      'a table that was just subscribed',
    );
    const rows = await this.sessions.subscriber.query<{
      oid: number;
    }>(`SELECT srrelid AS oid FROM pg_subscription_rel WHERE srsubid = ${oid}
      AND xmin = (SELECT xmin FROM pg_subscription_rel WHERE srsubid = ${oid} AND srrelid = ${takenUp.oid})`);
    const newcomers = relations
      .filter(
        (relation) =>
          !relation.sequence && !known.has(qualify(relation)) && rows.some((row) => row.oid === relation.oid),
      )
      .map(({ oid: table, schema, name }) => ({ oid: table, schema, name }));
    if (newcomers.length) await this.record(view, { ...entry, newcomers: [...entry.newcomers, ...newcomers] });
  }

  private async finish(view: LinkView, entry: ResyncEntry): Promise<void> {
    for (const { table, constraint } of entry.validate) {
      const sql = `SELECT NOT convalidated FROM pg_constraint WHERE conrelid = to_regclass(${quoteLiteral(table)}) AND conname = ${quoteLiteral(constraint)}`;
      if (await this.sessions.subscriber.value<boolean>(sql)) {
        this.warnings.push(
          `Foreign key ${constraint} of ${table} stays NOT VALID, because rows there point at nothing; verify that table.`,
        );
      }
    }
    const { newcomers } = entry;
    const next = { ...entry, phase: 'preparing' as const, tables: newcomers, newcomers: [], validate: [], paused: [] };
    await this.record(view, newcomers.length ? next : undefined, this.restore(entry));
    if (newcomers.length) {
      this.warnings.push(
        `${listSome(newcomers.map(qualify))} was published meanwhile and is marked ready without its rows; run the resync again to copy it.`,
      );
    }
  }

  private restore({ disableOnError }: ResyncEntry): string[] {
    return disableOnError ? [alterSubscription(this.name, 'SET (disable_on_error = true)')] : [];
  }

  /** Until the stand-ins are in place, a failure can be undone completely. */
  async undoPreparation(before: LinkView): Promise<void> {
    for (const session of Object.values(this.sessions)) session.signal = undefined;
    const { view, entry } = await this.read();
    if (entry.phase !== 'preparing' || before.subscription.journal.resync) return;
    const enable = [...(before.subscription.enabled ? [this.name] : []), ...entry.paused].map((name) =>
      alterSubscription(name, 'ENABLE'),
    );
    await this.record(view, undefined, [...this.restore(entry), ...enable]);
  }
}

export function describeResync({ plan, warnings }: ResyncResult): string {
  const how = plan.method === 'swap' ? 'the stand-in swap' : 'the fenced copy';
  return [
    `Resynced ${listSome(plan.tables)} by ${how}.`,
    ...plan.notes.filter((note) => note === ALREADY_COPIED),
    ...warnings,
  ].join(' ');
}

export function previewResync(link: LinkRequest, request: ResyncRequest, { signal }: Task = {}): Promise<ResyncPlan> {
  return withSessions(link, { signal, direct: true }, async (sessions) =>
    planResync(sessions, await examineLink(sessions, link.subscription), request),
  );
}

export interface ResyncResult {
  plan: ResyncPlan;
  warnings: string[];
}

/** Plans under the subscription's lock, and runs. A previewed plan that the servers have overtaken is refused. */
export function runResync(
  link: LinkRequest,
  request: ResyncRequest,
  previewed: ResyncPlan | undefined,
  task: Task = {},
): Promise<ResyncResult> {
  return withSessions(link, { signal: task.signal, direct: true }, async (sessions) => {
    const { name } = (await examineLink(sessions, link.subscription)).subscription;
    await claimSubscription(sessions.subscriber, name);
    const view = await readLink(sessions, name);
    const plan = await planResync(sessions, view, request);
    if (previewed) refuseStale(previewed, plan);
    const resync = new Resync(sessions, name, task);
    try {
      await runSteps(plan, sessions, task, (operation) => resync.perform(operation));
    } catch (error) {
      // If this fails too, the record stays, and the next run picks it up.
      await resync.undoPreparation(view).catch(() => undefined);
      throw error;
    }
    return { plan, warnings: resync.warnings };
  });
}
