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
    const { signal } = this.stopping;
    for (const build of this.waiting) {
      if (build.after.some((table) => this.copying.has(table))) continue;
      if (!this.session)
        await joinClaim((this.session = await this.run.sessions.subscriber.another(signal)), subscription);
      this.run.task.progress?.(
        `${build.after[0]}: building index ${this.builds.length - this.waiting.size + 1} of ${this.builds.length}`,
      );
      // Dropping what a stopped build leaves would wait for the copies.
      const steps = build.steps.map((step) => ({ ...step, undo: undefined }));
      await this.run.steps({ ...this.plan, steps }, undefined, { session: this.session });
      this.waiting.delete(build);
    }
  }

  /** A build that is cut short leaves an invalid index, which the next plan replaces. */
  async close(): Promise<void> {
    this.stopping.abort();
    await this.work;
    await this.session?.close();
  }
}
