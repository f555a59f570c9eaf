export interface Traits {
  /** What the user agrees to, in a word or two. */
  verb: string;
  /** It acts on what the publisher shows, so the pair is proven first. A plan that destroys something always is. */
  trustsPublisher?: boolean;
  /** When it needs a connection that no pooler shares to every server, and not only to those that it changes. */
  direct?: 'to plan' | 'to run';
  /** Its plan must be read, and not only confirmed. */
  review?: boolean;
  changesSchema?: boolean;
  /** Why a step that names no undo needs none. */
  stands: string;
}

const ATOMIC = 'The change is made as a whole or not at all.';
const APPLIED = 'Transactions that were applied stay applied.';
const GOES_ON = 'What has committed stands and does no harm; running it again goes on from there.';

const TABLE = {
  pause: { verb: 'Pause', stands: ATOMIC },
  resume: { verb: 'Resume', stands: ATOMIC },
  enable: { verb: 'Enable', stands: ATOMIC },
  disable: { verb: 'Disable', stands: ATOMIC },
  refresh: { verb: 'Refresh', stands: ATOMIC },
  drop: { verb: 'Drop', stands: ATOMIC },
  fix: { verb: 'Apply', stands: ATOMIC },
  install: { verb: 'Install', stands: ATOMIC },
  remove: { verb: 'Remove', stands: ATOMIC },
  step: { verb: 'Step', direct: 'to run', stands: APPLIED },
  trial: { verb: 'Try', direct: 'to plan', stands: 'A trial commits nothing.' },
  skip: { verb: 'Skip', direct: 'to plan', review: true, stands: 'A skip that was made stands.' },
  removeLocalRow: { verb: 'Delete Row', direct: 'to plan', stands: ATOMIC },
  replay: {
    verb: 'Replay',
    trustsPublisher: true,
    direct: 'to plan',
    review: true,
    changesSchema: true,
    stands: GOES_ON,
  },
  catchUp: {
    verb: 'Catch Up',
    trustsPublisher: true,
    direct: 'to plan',
    review: true,
    changesSchema: true,
    stands: GOES_ON,
  },
  ddl: { verb: 'Apply', trustsPublisher: true, review: true, changesSchema: true, stands: GOES_ON },
  sequences: { verb: 'Sync', trustsPublisher: true, stands: 'Sequences that were moved forward stay there.' },
  repair: {
    verb: 'Repair',
    trustsPublisher: true,
    direct: 'to plan',
    review: true,
    stands: 'Each table is repaired as a whole or not at all.',
  },
  resync: {
    verb: 'Resync',
    trustsPublisher: true,
    direct: 'to plan',
    stands: 'If the resync is shown as not finished, run it again.',
  },
  setup: {
    verb: 'Set Up',
    trustsPublisher: true,
    direct: 'to plan',
    review: true,
    changesSchema: true,
    stands: GOES_ON,
  },
  abandon: { verb: 'Abandon', stands: GOES_ON },
  rollout: {
    verb: 'Run Stage',
    trustsPublisher: true,
    direct: 'to plan',
    review: true,
    changesSchema: true,
    stands: GOES_ON,
  },
  migrate: {
    verb: 'Migrate',
    trustsPublisher: true,
    direct: 'to plan',
    review: true,
    changesSchema: true,
    stands: 'What has committed stands; running it again goes on from there.',
  },
  cutover: { verb: 'Cut Over', trustsPublisher: true, direct: 'to plan', stands: GOES_ON },
  undo: { verb: 'Undo', trustsPublisher: true, direct: 'to plan', review: true, stands: ATOMIC },
  repoint: {
    verb: 'Repoint',
    direct: 'to plan',
    review: true,
    stands: 'If the repoint is shown as not finished, run it again.',
  },
  unblock: { verb: 'Unblock', direct: 'to run', stands: GOES_ON },
} satisfies Record<string, Traits>;

export type OperationKind = keyof typeof TABLE;

/** Every way in which a server is changed. The runner, the editor and the command line all go by this. */
export const OPERATIONS: Record<OperationKind, Traits> = TABLE;
