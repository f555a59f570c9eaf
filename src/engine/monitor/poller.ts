import { LensError, messageOf } from '../../core/error';
import { readSnapshot } from '../catalog/read';
import type { Snapshot } from '../catalog/snapshot';
import type { Endpoint } from '../connection/endpoint';
import { Session } from '../connection/session';
const DEADLINE = 20_000;
const OVERDUE = 3000;
const SILENT = new LensError('timeout', 'The server is not answering; check it and the network.');
/** Trying a rejected password over and over can lock the account. */
const PASSWORD_RETRY = 60_000;

/** Reads one database again and again over one connection, and reconnects when that is lost. */
export class Poller {
  /** The last good reading. It is stale while there is an `error`. */
  snapshot?: Snapshot;
  private failure?: LensError;
  /** When the read that is under way began, and how long the last good one took. */
  private askedAt?: number;
  private took = 0;
  private failedAt = 0;
  private session?: Session;
  private reading?: Promise<void>;
  private stopping = new AbortController();

  constructor(readonly endpoint: Endpoint) {}

  /** A server that is slow to answer has one long before its read gives up. */
  get error(): LensError | undefined {
    const isOverdue = this.snapshot && Date.now() - (this.askedAt ?? Infinity) > Math.max(OVERDUE, 3 * this.took);
    return this.failure ?? (isOverdue ? SILENT : undefined);
  }

  /** Never rejects. While a read is under way, it joins that one. */
  poll(force = false): Promise<void> {
    if (!force && this.error?.code === 'password' && Date.now() - this.failedAt < PASSWORD_RETRY)
      return Promise.resolve();
    return (this.reading ??= this.read().finally(() => (this.reading = undefined)));
  }

  private async read(): Promise<void> {
    const { signal } = this.stopping;
    let silent = false;
    const askedAt = (this.askedAt = Date.now());
    const deadline = setTimeout(() => {
      silent = true;
      this.session?.destroy();
    }, DEADLINE);
    try {
      this.session ??= await Session.open(this.endpoint, signal);
      this.snapshot = await readSnapshot(this.session);
      [this.failure, this.took] = [undefined, Date.now() - askedAt];
    } catch (error) {
      this.session?.destroy();
      this.session = undefined;
      if (signal.aborted) return;
      this.failedAt = Date.now();
      this.failure = silent
        ? new LensError('timeout', `The server has not answered for ${DEADLINE / 1000} s; check it and the network.`)
        : error instanceof LensError
          ? error
          : new LensError('connect', messageOf(error));
    } finally {
      clearTimeout(deadline);
      this.askedAt = undefined;
    }
  }

  /** Gives the connection up. A later `poll` opens another. */
  rest(): void {
    this.stopping.abort();
    this.stopping = new AbortController();
    void this.session?.close();
    this.session = undefined;
  }
}
