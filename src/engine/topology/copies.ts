import type { Subscription } from '../catalog/snapshot';

/** A worker that is bound to fail still lives while it connects, which on a busy server spans several samples. */
const PROBATION = 2000;

interface Copy {
  pids: Set<number>;
  /** When its newest worker was first seen. */
  startedAt: number;
  /** When it was first seen, or last seen with a worker that had lasted. */
  aliveAt: number;
  rowsCopied?: number;
}

/** Follows one subscription's table synchronization over its samples. */
export class CopyTracker {
  private copies = new Map<number, Copy>();

  /** `stuck` has the tables that fail over and over or never get a worker. While `doubtful`, more may join them. */
  observe(
    { relations, workers }: Pick<Subscription, 'relations' | 'workers'>,
    now: number,
    patience: number,
  ): { stuck: Set<number>; doubtful: boolean } {
    const pids = new Map(
      workers.flatMap(({ type, relation, pid }) => (type === 'synchronization' ? [[relation, pid]] : [])),
    );
    const unfinished = relations.filter(({ state }) => state !== 's' && state !== 'r');
    const started = unfinished.filter(
      ({ oid, state }) => state !== 'i' || pids.has(oid) || this.copies.get(oid)?.pids.size,
    );
    const stuck = new Set<number>();
    const watched = new Map<number, Copy>();
    let doubtful = false;
    // Tables may queue for long behind other tables' copies, but not behind nothing.
    for (const { oid, rowsCopied } of pids.size || started.length ? started : unfinished) {
      const copy = this.copies.get(oid) ?? { pids: new Set(), startedAt: now, aliveAt: now };
      const pid = pids.get(oid);
      const survived = pid !== undefined && copy.pids.has(pid);
      if (survived) copy.aliveAt = now;
      else if (pid !== undefined && copy.pids.size < 3) {
        copy.pids.add(pid);
        copy.startedAt = now;
      }
      const advanced = (rowsCopied ?? 0) > (copy.rowsCopied ?? Infinity);
      if (copy.pids.size > 2 || now - copy.aliveAt > patience) stuck.add(oid);
      else doubtful ||= !survived || !(advanced || now - copy.startedAt >= PROBATION);
      watched.set(oid, { ...copy, rowsCopied });
    }
    this.copies = watched;
    return { stuck, doubtful };
  }

  clear(): void {
    this.copies.clear();
  }
}
