import { qualify } from '../../../core/names';
import type { Subscription } from '../../catalog/snapshot';
import type { Session } from '../../connection/session';
import { joinClaim } from '../../plan/claim';
import type { Plan } from '../../plan/plan';
import type { Run } from '../../plan/run';
import type { IndexBuild } from './schemaWork';

/**
 * Builds each table's indexes once it is ready, on a session of its own. A concurrent build ends only after the copies
 * that are under way, and the set-up must go on watching the publisher meanwhile.
 */
export class IndexBuilder {
  private readonly waiting: Set<IndexBuild>;
  private readonly stopping = new AbortController();
  private copying = new Set<string>();
  private session?: Session;
  private work?: Promise<void>;
  private failure?: Error;

  constructor(
    private readonly run: Run,
    private readonly plan: Pick<Plan, 'title' | 'notes' | 'settings'>,
    private readonly builds: readonly IndexBuild[],
  ) {
    this.waiting = new Set(builds);
  }

  /** Starts on what has become possible, and gives true once all is built. It throws what a build has thrown. */
  advance(subscription: Subscription): boolean {
    if (this.failure) throw this.failure;
    this.copying = new Set(subscription.relations.filter(({ state }) => state !== 'r').map(qualify));
    this.work ??= this.build(subscription.name)
      .catch((error: Error) => void (this.failure = error))
      .finally(() => (this.work = undefined));
    return !this.waiting.size;
  }

  private async build(subscription: string): Promise<void> {
    const ready = [...this.waiting].filter(({ after }) => !after.some((table) => this.copying.has(table)));
    if (!ready.length) return;
    if (!this.session)
      await joinClaim((this.session = await this.run.sessions.subscriber.another(this.stopping.signal)), subscription);
    const built = this.builds.length - this.waiting.size;
    const work = ready.flatMap(({ after, steps }, i) =>
      steps.map((step) => ({
        // Dropping what a stopped build leaves would wait for the copies.
        step: { ...step, undo: undefined },
        progress: `${after[0]}: building index ${built + i + 1} of ${this.builds.length}`,
      })),
    );
    const onNext = (at: number): void => {
      const progress = work[at]?.progress;
      if (progress && progress !== work[at - 1]?.progress) this.run.task.progress?.(progress);
    };
    const steps = work.map(({ step }) => step);
    await this.run.steps({ ...this.plan, steps }, undefined, { session: this.session, onNext });
    for (const build of ready) this.waiting.delete(build);
  }

  /** A build that is cut short leaves an invalid index, which the next plan replaces. */
  async close(): Promise<void> {
    this.stopping.abort();
    await this.work;
    await this.session?.close();
  }
}
