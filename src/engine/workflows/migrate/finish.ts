import { unique } from '../../../core/collections';
import { hasCode } from '../../../core/error';
import { listSome, qualify, textArray } from '../../../core/names';
import { filledTables } from '../../catalog/filledTables';
import { readLocalTables } from '../../catalog/localTable';
import type { Edit, Following } from '../../catalog/migrationEntry';
import { subscribedTables, syncingTables } from '../../catalog/snapshot';
import { settingsFor } from '../../migrations/mirror';
import { emptying, recopiedIn } from '../../migrations/placement';
import { Run } from '../../plan/run';
import { awaitCopy } from '../../resync/awaitCopy';
import { alterSubscription } from '../../subscription/control';
import { refreshDelta } from '../../topology/link';
import { repairTable } from '../../verify/repair';
import { withoutApply } from './follow';
import { ownRowsError } from './ownRows';
import { patiently } from './patience';
import { reconcile } from './reconcile';
import { amend, readFollowing } from './record';
import { dropsFreely, type MigrateRequest } from './request';
import { awaitApplied, type Follower, linksOf, sessionsOf } from './team';

// Once a subscriber has the DDL, it gets the rows that no stream brings.

async function refresh(
  run: Run,
  follower: Follower,
  following: Following,
  edits: readonly Edit[],
  request: MigrateRequest,
): Promise<string[]> {
  const { session } = follower.peer;
  const touched = new Set(edits.flatMap(({ tables }) => tables.flatMap(({ before, after }) => [before, after])));
  const copied: string[] = [];
  for (const view of await linksOf(follower)) {
    const { name } = view.subscription;
    const { unsubscribed, unpublished } = refreshDelta(view);
    const gained = unsubscribed.map(qualify);
    if ([...gained, ...unpublished].some((table) => following.apart ?? touched.has(table))) {
      const absent = await session.query(
        `SELECT FROM unnest(${textArray(gained)}) name WHERE to_regclass(name) IS NULL`,
      );
      if (absent.length)
        await withoutApply(run, follower, true, () => reconcile(follower, dropsFreely(request), false));
      const names = new Set(await filledTables(session, gained));
      const filled = [
        ...(
          await readLocalTables(
            session,
            unsubscribed.filter((table) => names.has(qualify(table))),
          )
        ).values(),
      ];
      const own = filled.map((each) => each.name).filter((table) => !following.clears.includes(table));
      if (own.length && !request.overwrite) throw ownRowsError(own, follower);
      if (filled.length) await patiently(session, async () => void (await session.batch(emptying(filled))));
      await session.query(alterSubscription(name, 'REFRESH PUBLICATION'));
      copied.push(...gained);
    }
    const syncing = [
      ...unsubscribed.filter((table) => copied.includes(qualify(table))),
      ...syncingTables(view.subscription),
    ];
    if (syncing.length) await awaitCopy(sessionsOf(follower), name, syncing, run.task);
  }
  return copied;
}

async function fill(
  run: Run,
  follower: Follower,
  following: Following,
  edits: readonly Edit[],
  copied: readonly string[],
): Promise<void> {
  const names = new Map(edits.flatMap(({ tables }) => tables.map(({ id, after }) => [id, after] as const)));
  const recopied = following.commits.flatMap((commit) => recopiedIn(following, commit));
  const fills = [
    ...recopied.map(({ id }) => ({ id, columns: undefined, keepsExtra: false })),
    ...edits.flatMap((edit) => edit.fills.map((each) => ({ ...each, keepsExtra: true }))),
  ];
  const done = new Set(copied);
  const views = fills.length ? await linksOf(follower) : [];
  for (const { id, columns, keepsExtra } of fills) {
    // A partition's rows may arrive through an ancestor.
    const family = await follower.from.session.query<{ name: string }>(
      'SELECT $1::text AS name UNION SELECT relid::text FROM pg_partition_ancestors(to_regclass($1))',
      [names.get(id)],
    );
    for (const view of views)
      for (const table of subscribedTables(view.subscription)
        .map(qualify)
        .filter((each) => family.some(({ name }) => name === each) && !done.has(each))) {
        run.task.progress?.(`Copying ${columns ? listSome(columns) : 'the rows'} of ${table} to ${follower.name}`);
        await repairTable(sessionsOf(follower), view, { table, columns, keepsExtra }, run.task);
        if (!keepsExtra) done.add(table);
      }
  }
}

export const closingOf = (edits: readonly Edit[]): string[] => edits.findLast(({ closing }) => closing)?.closing ?? [];

/** Gives what could not be made. Replication does not depend on that, so the migration ends all the same. */
export async function finish(run: Run, follower: Follower, request: MigrateRequest): Promise<string[]> {
  const following = await readFollowing(follower);
  const made = unique([...following.ahead, ...following.commits.flatMap((commit) => commit.edits)]).sort(
    (a, b) => a - b,
  );
  const edits = made.flatMap((i) => following.edits[i] ?? []);
  await fill(run, follower, following, edits, await refresh(run, follower, following, edits, request));

  const { session } = follower.peer;
  const problems: string[] = [];
  const closing = following.made.closing === undefined ? closingOf(edits) : [];
  const tolerating = (what: string) => (error: unknown) => {
    if (!hasCode(error, 'server')) throw error;
    problems.push(
      `${follower.name} lacks ${what}. ${error.message} Replication runs on; remove the cause, then make it there.`,
    );
  };
  if (closing.length || following.apart) {
    await awaitApplied(follower);
    await withoutApply(run, follower, true, async () => {
      await patiently(session, async () => {
        await session.batch(settingsFor(undefined));
        for (const sql of closing)
          await session.batch(['SAVEPOINT closing', sql]).catch(async (error: unknown) => {
            tolerating(sql)(error);
            await session.query('ROLLBACK TO closing');
          });
        await amend(follower, ({ made }) => (made.closing = ''));
      });
      if (following.apart)
        await reconcile(follower, dropsFreely(request), true).catch(
          tolerating("some of what the files' code has made"),
        );
    });
  }
  await amend(follower, (record) => (record.finished = true));
  return problems;
}
