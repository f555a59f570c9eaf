import * as vscode from 'vscode';
import { Fleet } from '../engine/monitor/fleet';
import type { Profiles } from './connections/profiles';
import { Owner } from './owner';
const FIRST_INTERVAL = 400;

/** Polls the connections for as long as something that shows them is visible. */
export class Monitor extends Owner {
  private readonly changes = this.own(new vscode.EventEmitter<void>());
  readonly onDidChange = this.changes.event;
  readonly fleet: Fleet;
  private readonly watchers = new Set<object>();
  private timer?: NodeJS.Timeout;

  constructor(profiles: Profiles, state: vscode.Memento) {
    super();
    this.fleet = new Fleet(() => this.changes.fire(), {
      get: (subscription) => state.get(`rows ${subscription}`),
      set: (subscription, tables) => void state.update(`rows ${subscription}`, tables),
    });
    this.fleet.setMembers(profiles.members(), () => true);
    this.own(
      profiles.onDidChange((changed) => {
        this.fleet.setMembers(profiles.members(), (name) => changed.has(name));
        if (this.watchers.size) this.tick(FIRST_INTERVAL);
      }),
    );
    this.own({ dispose: () => this.rest() });
  }

  get isWatching(): boolean {
    return this.watchers.size > 0;
  }

  setWatching(watcher: object, watching: boolean): void {
    const wasIdle = !this.watchers.size;
    if (watching) this.watchers.add(watcher);
    else this.watchers.delete(watcher);
    if (!this.watchers.size) this.rest();
    // Health needs a second sample, so that one comes soon.
    else if (wasIdle) this.tick(FIRST_INTERVAL);
    this.changes.fire();
  }

  /** Reads every server now. One that is slow to answer is not waited for beyond `patience`. */
  async refresh(patience = 3000): Promise<void> {
    const polled = this.fleet.poll(true).then(() => this.watchers.size || this.fleet.rest());
    await Promise.race([polled, new Promise((resolve) => setTimeout(resolve, patience))]);
  }

  /** After a change, or when the user asks: the schemas and sequences are looked at again too. */
  async reinspect(): Promise<void> {
    await this.refresh();
    this.fleet.outdate();
    if (this.isWatching) this.fleet.inspect();
  }

  private tick(
    next = 1000 * Math.max(0.5, vscode.workspace.getConfiguration('replicaLens').get('refreshSeconds', 2)),
  ): void {
    clearTimeout(this.timer);
    void this.fleet.poll();
    this.fleet.inspect();
    this.timer = setTimeout(() => this.tick(), next);
  }

  private rest(): void {
    clearTimeout(this.timer);
    this.fleet.rest();
  }
}
