import type { Profiles } from './connections/profiles';
import type { Debugger } from './debugger';
import type { DifferencesView } from './differences';
import type { Documents } from './documents';
import type { Feedback } from './feedback';
import { Migrations } from './migrations';
import type { Monitor } from './monitor';
import { Overview } from './overview/panel';
import type { Plans } from './plans';
import type { PolicyFile } from './policy';
import { Reports } from './reports';
import type { Target, Targets } from './targets';
import type { Timelines } from './timeline';
import type { ReplicationTree } from './tree/view';

export interface Services {
  feedback: Feedback;
  profiles: Profiles;
  monitor: Monitor;
  policy: PolicyFile;
  documents: Documents;
  reports: Reports;
  overview: Overview;
  targets: Targets;
  plans: Plans;
  differences: DifferencesView;
  debug: Debugger;
  timelines: Timelines;
  tree: ReplicationTree;
  migrations: Migrations;
}

/** `target` is empty when the command comes from the palette. `selection` is the tree's, when several rows are selected. */
export type Command = (services: Services, target: Target, selection: Target[]) => Promise<unknown>;
