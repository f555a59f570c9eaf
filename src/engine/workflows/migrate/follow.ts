import { unique } from '../../../core/collections';
import { LensError, required } from '../../../core/error';
import { maxLsn, type Lsn, parseLsn } from '../../../core/lsn';
import { textArray } from '../../../core/names';
import type { Commit, Edit, Following } from '../../catalog/migrationEntry';
import { settingsFor } from '../../migrations/mirror';
import { type Move, movesOf, standInFor } from '../../migrations/placement';
import { Run } from '../../plan/run';
import type { Shape } from '../../stepping/backlog';
import { Stepper } from '../../stepping/stepper';
import { flushedLsn } from '../../subscription/barrier';
import { holdsUpCommits } from '../../subscription/standstill';

import { patiently } from './patience';
import { reconcile } from './reconcile';
import { amend, readFollowing } from './record';
import { awaitApplied, type Follower, linksOf, pause, resume } from './team';
// Takes one subscriber through its moves. It goes by the record alone, so it can be run again after any interruption.

const INSERT_LSN = 'SELECT pg_catalog.pg_current_wal_insert_lsn()';

type Work = Pick<Move, 'key' | 'edits' | 'opening' | 'ending'>;

export const sqlOfMove = ({ opening, edits, ending }: Work): string[] => [
  ...opening,
  ...edits.flatMap(({ sql }) => sql),
  ...ending,
];

export async function makeMove(follower: Follower, { key, edits, opening, ending }: Work): Promise<void> {
  const { session } = follower.peer;
  const run = async ({ sql, settings, place, bare }: Edit): Promise<void> => {
    await session.batch(settingsFor(settings, !bare));
    for (const each of sql)
      await session.query(each).catch((error: unknown) => {
        if (error instanceof LensError) error.message = `${place} on ${follower.name}: ${error.message}`;
        throw error;
      });
  };
  for (const edit of edits.filter(({ bare }) => bare)) {
    await session.query('SET lock_timeout = 0');
    await run(edit).finally(() => session.reset());
  }
  await patiently(session, async () => {
    for (const sql of opening) await session.query(sql);
    for (const edit of edits.filter(({ sql, bare }) => sql.length && !bare)) await run(edit);
    await session.batch([...settingsFor(undefined), ...ending]);
    const lsn = await session.value<string>(INSERT_LSN);
    await amend(follower, ({ made }) => (made[key] = lsn ?? ''));
  });
}

/** DDL that locks several tables could deadlock with apply, and apply might be the one to fail. */
export async function withoutApply(
  run: Run,
  follower: Follower,
  isWide: boolean,
  work: () => Promise<void>,
): Promise<void> {
  const pauses = isWide && !follower.views.some(holdsUpCommits);
  if (pauses) await pause(run, follower);
  await work();
  if (pauses) await resume(run, follower);
}

/** With the backlog read afresh, since its tables may have other names by now. */
async function steppersOf(run: Run, follower: Follower): Promise<Stepper[]> {
  for (const view of await linksOf(follower)) {
    const { name } = view.subscription;
    const stepper = follower.steppers.get(name) ?? (await Stepper.on(run, view, follower.ends));
    follower.steppers.set(name, stepper);
    follower.peer.session.signal = undefined;
    stepper.view = view;
    await stepper.findPosition();
  }
  return [...follower.steppers.values()];
}

/** The end of a transaction of the publisher's. One whose rows the worker passes over shows only by its tables' shapes. */
async function endOf(stepper: Stepper, { xid, lsn }: Commit, flushed: Lsn): Promise<Lsn> {
  const { backlog, sessions } = stepper;
  const short = Number(BigInt(xid ?? 0) % 2n ** 32n);
  const find = (): Lsn | undefined =>
    [...backlog.between(parseLsn(lsn), flushed), ...backlog.shapes.flatMap(({ first, last }) => [first, last])].find(
      (each) => each.xid === short,
    )?.endLsn;
  if (xid !== undefined) await backlog.extend(sessions, flushed, () => find() !== undefined);
  // An earlier go may have applied it.
  return find() ?? maxLsn(parseLsn(lsn), stepper.position) ?? 0n;
}

/** Code may have made tables, and written to them, that the rehearsal did not see. */
async function standInForUnforeseen(run: Run, follower: Follower, { edits }: Following, flushed: Lsn): Promise<void> {
  const { session } = follower.peer;
  const foreseen = new Set(edits.flatMap(({ tables }) => tables.flatMap(({ before, after }) => [before, after])));
  const shapes: Shape[] = [];
  for (const stepper of await steppersOf(run, follower)) {
    await stepper.backlog.extend(stepper.sessions, flushed);
    shapes.push(...stepper.backlog.shapes.filter(({ table }) => !foreseen.has(table)));
  }
  const absent = await session.query<{ name: string }>(
    `SELECT name FROM unnest(${textArray(unique(shapes.map(({ table }) => table)))}) name WHERE to_regclass(name) IS NULL`,
  );
  if (!absent.length) return;
  await patiently(session, async () => {
    for (const { name } of absent) {
      const columns = shapes
        .filter(({ table }) => table === name)
        .flatMap(({ relation }) => relation.columns.map((column) => column.name));
      await session.query(standInFor(name, unique(columns)));
    }
    await amend(
      follower,
      (following) => (following.standIns = [...(following.standIns ?? []), ...absent.map(({ name }) => name)]),
    );
  });
}

/** `upstream` is the record of the subscriber that feeds this one, if any does. It leaves apply running. */
export async function follow(
  run: Run,
  follower: Follower,
  upstream: Following | undefined,
  feedsOthers: boolean,
  mayDrop: boolean,
): Promise<void> {
  const following = await readFollowing(follower);
  const moves = movesOf(following).filter(({ key }) => following.made[key] === undefined);
  const flushed = await flushedLsn(follower.from.session);
  const isPaused = (await linksOf(follower)).some(({ subscription }) => !subscription.enabled);
  // Only at the end does it show what else the code has done, and newer rows may depend on that.
  const isExact = isPaused && following.apart !== undefined;
  const urgent = moves.slice(0, isExact ? undefined : moves.findLastIndex(({ late }) => !late) + 1);
  const rest = moves.slice(urgent.length);

  if (urgent.length || isExact) await pause(run, follower);
  if (isExact) await standInForUnforeseen(run, follower, following, flushed);
  for (const move of urgent) {
    const { commit, key, isAfter, early } = move;
    if (!early && (feedsOthers || sqlOfMove(move).length))
      for (const stepper of await steppersOf(run, follower)) {
        const lsn = upstream
          ? parseLsn(required(upstream.made[key], 'its place upstream'))
          : isAfter
            ? await endOf(stepper, commit, flushed)
            : parseLsn(commit.lsn);
        await stepper.standAt(lsn, run.task);
      }
    await makeMove(follower, move);
  }
  if (isExact) {
    const { standIns = [] } = await readFollowing(follower);
    if (standIns.length)
      for (const stepper of await steppersOf(run, follower)) await stepper.standAt(flushed, run.task);
    await reconcile(follower, mayDrop, false);
  }
  await resume(run, follower);
  await awaitApplied(follower);
  const isWide = rest.some(({ edits }) => {
    const own = edits.filter(({ sql, bare }) => sql.length && !bare);
    return (
      own.some(({ wide }) => wide) ||
      unique(own.flatMap(({ tables }) => tables.flatMap(({ before }) => before ?? []))).length > 1
    );
  });
  await withoutApply(run, follower, isWide, async () => {
    for (const move of rest) await makeMove(follower, move);
  });
}
