import { sum } from '../../core/collections';
import { hasCode, messageOf } from '../../core/error';
import { databaseOf } from '../catalog/snapshot';
import type { Pair } from '../connection/endpoint';
import { withSessions } from '../connection/sessions';
import type { Inspection } from '../diagnose/inspection';
import type { Ignored } from '../schema/diff';
import type { Health } from '../topology/health';
import type { LinkView } from '../topology/link';
import { failedInspection, inspect } from '../workflows/inspect';
export interface Subject {
  key: string;
  pair: Pair;
  view: LinkView;
  health: Health;
  ignored?: readonly Ignored[];
}

const INTERVAL = 60_000;
/** A transaction can hold a second conflict, which shows in nothing else. */
const FAILING_INTERVAL = 5000;
const DEADLINE = 120_000;
/** However many subscriptions and tables there are, the servers are left alone for all but this part of the time. */
const DUTY = 1 / 20;

/** What would call for a new look at once. */
const signatureOf = ({ view: { subscription, publisher }, health, ignored }: Subject): string =>
  JSON.stringify([
    // Once one conflict is mended, apply moves on to the next.
    health.state === 'failing' || health.state === 'disabled'
      ? `${health.state} ${subscription.originLsn ?? health.appliedLsn}`
      : '',
    health.stuckCopies.size,
    databaseOf(publisher),
    subscription.relations.length,
    Object.values(subscription.journal).map(Boolean),
    publisher.publications.map(({ tables }) => tables.length),
    ignored,
  ]);

/** Inspects subscriptions in the background, one at a time for each subscriber, on connections that it closes again. */
export class Inspector {
  private readonly results = new Map<string, { inspection: Inspection; signature: string; took: number }>();
  private readonly busy = new Set<string | undefined>();
  private outdatedAt = 0;
  private stopping = new AbortController();

  constructor(private readonly onChange: () => void) {}

  get(key: string): Inspection | undefined {
    return this.results.get(key)?.inspection;
  }

  get isIdle(): boolean {
    return !this.busy.size;
  }

  /** The results stay in view until new ones replace them. */
  outdate(): void {
    this.outdatedAt = Date.now();
  }

  rest(): void {
    this.stopping.abort();
    this.stopping = new AbortController();
  }

  forgetAllBut(keys: ReadonlySet<string>): void {
    for (const key of this.results.keys()) if (!keys.has(key)) this.results.delete(key);
  }

  /** Starts on whatever is due, and goes on through the rest without waiting for the next call. */
  advance(subjects: () => Subject[]): void {
    const rest = sum([...this.results.values()].map(({ took }) => took)) / DUTY;
    for (const subject of subjects()) {
      const { name } = subject.pair.subscriber;
      const known = this.results.get(subject.key);
      const pause = Math.max(subject.health.state === 'failing' ? FAILING_INTERVAL : INTERVAL, rest);
      const since = known?.inspection.takenAt ?? 0;
      const isDue = since <= this.outdatedAt || Date.now() - since > pause || known?.signature !== signatureOf(subject);
      if (!isDue || this.busy.has(name)) continue;
      this.busy.add(name);
      void this.look(subject).then((goOn) => {
        this.busy.delete(name);
        if (goOn) this.advance(subjects);
      });
    }
  }

  private async look(subject: Subject): Promise<boolean> {
    const { key, pair, view, health, ignored } = subject;
    const stopping = this.stopping.signal;
    const limit = new AbortController();
    const stop = (): void => limit.abort();
    const deadline = setTimeout(stop, DEADLINE);
    stopping.addEventListener('abort', stop);
    const startedAt = Date.now();
    const inspection = await withSessions(pair, limit, (sessions) => inspect(sessions, view, health, ignored)).catch(
      (error: unknown) => {
        const reason = hasCode(error, 'cancelled') ? `It took more than ${DEADLINE / 1000} s.` : messageOf(error);
        return failedInspection(reason);
      },
    );
    clearTimeout(deadline);
    stopping.removeEventListener('abort', stop);
    if (stopping.aborted) return false;
    this.results.set(key, {
      inspection: { ...inspection, takenAt: startedAt },
      signature: signatureOf(subject),
      took: Date.now() - startedAt,
    });
    this.onChange();
    return true;
  }
}
