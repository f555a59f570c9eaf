import { hasCode, LensError, required } from '../../../core/error';
import type { Lsn } from '../../../core/lsn';
import { listSome } from '../../../core/names';
import { poll } from '../../../core/task';
import type { Session } from '../../connection/session';
import type { Run } from '../../plan/run';
import type { LinkView } from '../../topology/link';
import { Block, blockOf, WRITABLE } from './block';
import { detailsOf, runHook } from './hooks';
import { type CutoverRequest, outageLimit } from './request';

const FIRST_LOCK_WAIT = 50;

/** The time in which neither side takes writes. It ends with the switch, or at its limit with the writes going back. */
export class Outage {
  readonly block: Block;
  /** A session that is never cancelled or busy, so that the block can be lifted on time. */
  private gate?: Session;
  private startedAt?: number;
  private timer?: NodeJS.Timeout;
  private readonly expiry = new AbortController();
  private readonly watched = new Set<Session>();
  private lifting?: Promise<unknown>;
  private readonly limit: number;
  /** When an interrupted cutover blocked the writes. */
  private earlier?: number;
  /** It may have paused a pooler, and nothing has resumed that. */
  private isPaused = false;

  constructor(
    private readonly run: Run,
    private readonly view: LinkView,
    private readonly request: CutoverRequest,
  ) {
    this.block = Block.of(view.subscription);
    this.limit = outageLimit(request);
    const blockedFor = blockOf(view)?.blockedFor;
    if (blockedFor !== undefined) this.earlier = performance.now() - (Date.now() - view.publisher.takenAt) - blockedFor;
  }

  get elapsed(): number | undefined {
    const since = this.earlier ?? this.startedAt;
    return since === undefined ? undefined : Math.round(performance.now() - since);
  }

  get remaining(): number {
    return Math.max(1, this.limit - (performance.now() - (this.startedAt ?? performance.now())));
  }

  /** What an error comes to, once the limit has cut the work short. */
  explain(error: unknown): unknown {
    if (!this.expiry.signal.aborted) return error;
    const cause = hasCode(error, 'refused') ? ` ${error.message}` : '';
    return new LensError(
      'timeout',
      `The switch was not made within the longest outage allowed, ${this.limit / 1000} s, so writes stay with the publisher; see what held it up, or allow more.${cause}`,
    );
  }

  /** Waits until the transactions that are writing now have ended. Nobody queues behind this. */
  async outlastWriters(
    deadline = Date.now() + Math.max(this.limit, 1000 * (this.request.waitSeconds ?? 0)),
  ): Promise<void> {
    if (!this.gate) {
      this.gate = await this.run.sessions.publisher.another(new AbortController().signal);
      await this.gate.query(`SET ${WRITABLE}`);
    }
    const { gate, block } = this;
    let left = await block.writers(gate);
    let toldAt = Date.now();
    const who = (): string => listSome(left.map((writer) => `(${writer.who})`));
    const haveEnded = async (): Promise<boolean> => {
      const open = left.length ? await block.writers(gate) : [];
      left = left.filter(({ id }) => open.some((writer) => writer.id === id));
      if (left.length && Date.now() - toldAt > 1000) {
        toldAt = Date.now();
        this.run.task.progress?.(`Waiting for a transaction on the publisher to end ${who()}`);
      }
      return !left.length;
    };
    if (!(await poll(haveEnded, { signal: this.run.task.signal, timeout: deadline - Date.now(), interval: 20 })))
      throw new LensError(
        'refused',
        `A transaction on the publisher has written and does not end ${who()}; end it, then cut over again.`,
      );
  }

  private startClock(at: number, sessions: readonly Session[]): void {
    if (this.startedAt !== undefined) return;
    this.startedAt = at;
    const signal = AbortSignal.any([this.expiry.signal, ...(this.run.task.signal ? [this.run.task.signal] : [])]);
    for (const session of sessions) this.watched.add(Object.assign(session, { signal }));
    this.timer = setTimeout(() => {
      this.expiry.abort();
      void this.lift();
    }, this.remaining);
  }

  /** Blocks the writes, and gives where they end. The limit cancels whatever `sessions` run. Without any there is none. */
  async begin(sessions: readonly Session[]): Promise<Lsn> {
    const gate = required(this.gate, 'a session');
    const { hooks, waitSeconds = 0 } = this.request;
    if (sessions.length && hooks?.block && !this.isPaused) {
      this.startClock(performance.now(), sessions);
      await runHook(hooks, 'block', detailsOf(this.run.sessions, this.view.subscription.name), sessions[0]?.signal);
    }
    const deadline =
      Date.now() + (this.startedAt === undefined ? Math.max(this.limit, 1000 * waitSeconds) : this.remaining);
    // Writers queue behind our request, so it waits longer only after those that were in its way have gone.
    for (let wait = FIRST_LOCK_WAIT; ; wait *= 2) {
      const at = performance.now();
      this.expiry.signal.throwIfAborted();
      try {
        const lsn = await this.block.close(gate, Math.min(wait, this.remaining / 2));
        if (sessions.length) this.startClock(at, sessions);
        return lsn;
      } catch (error) {
        if (!hasCode(error, 'locked') || Date.now() > deadline) throw error;
        await this.outlastWriters(deadline);
      }
    }
  }

  /** Runs a query on the publisher beside the operation's own. */
  aside<Row>(query: string): Promise<Row[]> {
    return required(this.gate, 'a session').read<Row>(query, { statementTimeout: `${Math.ceil(this.remaining)}ms` });
  }

  /** From here on the writes stay blocked whatever happens, unless the subscriber shows that there was no switch. */
  commit(): void {
    this.expiry.signal.throwIfAborted();
    this.stopClock();
    this.lifting = Promise.resolve();
  }

  private stopClock(): void {
    clearTimeout(this.timer);
    for (const session of this.watched) session.signal = this.run.task.signal;
  }

  /** If this fails, the undo tries again on a new session. */
  private lift(): Promise<unknown> | undefined {
    return (this.lifting ??= this.gate?.query(this.block.lift).catch(() => undefined));
  }

  async close(): Promise<void> {
    this.stopClock();
    if (this.startedAt !== undefined) await this.lift();
    await this.gate?.close();
  }

  /** Ends the outage that an interrupted cutover has left. */
  async reopen(): Promise<void> {
    await this.abort(
      () => Promise.resolve(this.run.sessions.publisher),
      'The cutover was interrupted, and starts again.',
    ).catch((error: unknown) => {
      // Whatever it is to resume may have been resumed by hand.
      if (!hasCode(error, 'refused')) throw error;
      this.run.task.progress?.(error.message);
    });
    [this.earlier, this.isPaused] = [undefined, !this.request.hooks?.abort];
  }

  /** Once it is known that there was no switch. */
  async abort(publisher: () => Promise<Session>, reason: string): Promise<void> {
    try {
      const session = await publisher();
      await session.query(`SET ${WRITABLE}`);
      await session.query(this.block.lift);
    } finally {
      if (this.elapsed !== undefined)
        await runHook(this.request.hooks, 'abort', {
          ...detailsOf(this.run.sessions, this.view.subscription.name),
          REASON: reason,
        });
    }
  }
}
