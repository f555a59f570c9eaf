import { LensError, required, type Side } from '../../../core/error';
import { findNamed, listSome } from '../../../core/names';
import { readSnapshot } from '../../catalog/read';
import type { Snapshot, Subscription } from '../../catalog/snapshot';
import type { WriteBlock } from '../../catalog/writeBlocks';
import type { LinkRequest } from '../../connection/endpoint';
import { type Hazard, LOCK_TIMEOUT, makePlan, type Plan, type Step, subscriberStep } from '../../plan/plan';
import type { Run } from '../../plan/run';
import { type Operation, serversOf } from '../../plan/runner';
import { alterSubscription } from '../../subscription/control';
import { writeJournal } from '../../subscription/record';
import { asSuccessor, Block, WRITABLE } from './block';
import { detailsOf, type Hooks, runHook } from './hooks';
import { unmake } from './newSlots';
import { reverseName } from './reverse';

type UnblockWork = { kind: 'remove'; side: Side; block: Block } | { kind: 'abort'; subscription: string };

function chooseBlock(
  snapshot: Snapshot | undefined,
  name: string | undefined,
  movedTo?: Snapshot,
): WriteBlock | undefined {
  const all = snapshot?.writeBlocks.filter(({ successor }) => !movedTo || successor === asSuccessor(movedTo)) ?? [];
  const names = all.flatMap((block) =>
    [block.subscription, reverseName(block.subscription)].map((each) => ({ name: each, block })),
  );
  if (name !== undefined) return findNamed(name, names)?.block;
  if (all.length < 2) return all[0];
  throw new LensError(
    'input',
    `Database "${snapshot?.server.database}" is blocked for several subscriptions; choose one of ${listSome(all.map(({ subscription }) => subscription))}.`,
    { lacks: 'subscription' },
  );
}

/** Takes back what a cutover has done on the subscriber, as long as the application has not been told to go there. */
function takingBack({ name, journal }: Subscription, block: WriteBlock | undefined): Step[] {
  const { switching, cutover } = journal;
  if (cutover && !cutover.untold && (cutover.drop || !block?.moved))
    throw new LensError(
      'refused',
      `The switch of subscription "${name}" is made, and the application may be writing to the subscriber; run the cutover again to finish it, and unblock then.`,
    );
  const made = switching?.made ?? (cutover?.untold ? (cutover.made ?? { slots: [], publications: [] }) : undefined);
  if (!made) return [];
  const statements = [
    ...unmake(made),
    writeJournal(name, { ...journal, switching: undefined, cutover: undefined }),
    ...(cutover ? [alterSubscription(name, 'ENABLE')] : []),
  ];
  return [subscriberStep(cutover ? 'Take the switch back' : 'Remove what the cutover prepared', statements)];
}

async function planUnblock(run: Run, name: string | undefined, hooks: Hooks | undefined): Promise<Plan<UnblockWork>> {
  const read = async (side: Side): Promise<Snapshot | undefined> =>
    (run.sessions as Partial<Run['sessions']>)[side] && readSnapshot(run.sessions[side]);
  const [publisher, subscriber] = [await read('publisher'), await read('subscriber')];
  const own = chooseBlock(publisher, name);
  const begun = subscriber?.subscriptions.filter(({ journal }) => journal.switching ?? journal.cutover?.untold) ?? [];
  const found = own
    ? subscriber?.subscriptions.find((each) => Block.of(each).name === own.name)
    : name === undefined
      ? begun[0]
      : findNamed(name, begun);
  // With a way back, the old primary is that subscription's subscriber.
  const [side, block]: [Side, WriteBlock | undefined] =
    (own ?? found) ? ['publisher', own] : ['subscriber', chooseBlock(subscriber, name, publisher)];
  const subscription = found && publisher && (await run.link(found.name)).subscription;
  if (block) await run.claim([block.subscription], side);

  const back = subscription ? takingBack(subscription, block) : [];
  const hasMoved = Boolean(block?.moved) && !subscription?.journal.cutover?.untold;
  const doubt = hasMoved
    ? `The database has moved to ${block?.to}`
    : block?.blockedFor !== undefined &&
      !subscription &&
      `Without the subscription in view, nothing shows whether the switch to ${block.to} was made. If it was`;
  const hazards: Hazard[] = doubt
    ? [{ kind: 'needs-resync', message: `${doubt}, a write that comes here from now on never arrives there.` }]
    : [];
  const objects = block && new Block(block.name);
  const on = (title: string, statements: string[], more: Partial<Step<UnblockWork>>): Step<UnblockWork> =>
    subscriberStep(title, statements, { ...more, side });
  const abort = { kind: 'abort', subscription: block?.subscription ?? subscription?.name ?? '' } as const;
  const lifting = [
    ...(objects ? [on('Let writes pass', [objects.lift], { hazards })] : []),
    ...(hooks?.abort && !hasMoved && abort.subscription ? [on('Run the on-abort command', [], { work: abort })] : []),
  ];
  const steps = [
    // Until a switch is taken back, a write to the publisher would stay there.
    ...(subscription?.journal.cutover ? [...back, ...lifting] : [...lifting, ...back]),
    ...(objects
      ? [
          on('Remove our triggers', [], {
            work: { kind: 'remove', side, block: objects },
            shows: objects.removal,
            transactional: false,
          }),
        ]
      : []),
  ];
  const database = required((side === 'publisher' || !block ? publisher : undefined) ?? subscriber, 'a database').server
    .database;
  return makePlan(`Unblock the writes to database ${database}`, steps, {
    settings: [LOCK_TIMEOUT, WRITABLE],
    done: steps.length
      ? `Database ${database} takes writes, and nothing of the cutover is left in it.`
      : `No cutover has blocked the writes to database ${database}.`,
  });
}

/** Lifts a block and removes its objects. Where its cutover was interrupted, that is undone. One side is enough. */
export function unblocking(link: Partial<LinkRequest>, hooks?: Hooks): Operation<Plan<UnblockWork>> {
  return {
    kind: 'unblock',
    servers: serversOf(link),
    optional: link.publisher && 'subscriber',
    plan: (run) => planUnblock(run, link.subscription, hooks),
    run: (plan, run) =>
      run.steps(plan, (work) =>
        work.kind === 'remove'
          ? work.block.remove(run.sessions[work.side])
          : runHook(hooks, 'abort', {
              ...detailsOf(run.sessions, work.subscription),
              REASON: 'The writes were unblocked.',
            }),
      ),
  };
}
