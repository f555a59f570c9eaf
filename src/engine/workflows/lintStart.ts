import { LensError } from '../../core/error';
import type { Task } from '../../core/task';
import { readSnapshot } from '../catalog/read';
import { slotOf, type Subscription } from '../catalog/snapshot';
import { describeEndpoint, type Endpoint } from '../connection/endpoint';
import { closing, Session } from '../connection/session';
import { readBaseline } from '../migrations/baseline';
import type { MigrationFile } from '../migrations/files';
import { appliedFiles } from '../migrations/history';
import type { Start } from '../migrations/lint';
import { Schema } from '../schema/model';
import { readWholeSchema } from '../schema/read/catalog';
import { findSubscription } from '../topology/link';

/** Reads what a lint starts from. It changes nothing, and no file comes near these servers. */
export async function readLintStart(
  {
    publisher,
    subscribers,
    subscription,
  }: { publisher: Endpoint; subscribers: readonly Endpoint[]; subscription?: string },
  files: readonly MigrationFile[],
  { signal }: Task = {},
): Promise<Start & { applied: MigrationFile[] }> {
  return closing(Session.open({ ...publisher, side: 'publisher' }, signal), async (session) => {
    const [baseline, snapshot] = [await readBaseline(session), await readSnapshot(session)];
    const fed: { schema: Schema; version: number; subscriptions: Subscription[] }[] = [];
    for (const endpoint of subscribers)
      await closing(Session.open({ ...endpoint, side: 'subscriber' }, signal), async (own) => {
        const subscriber = await readSnapshot(own);
        const subscriptions =
          subscription === undefined
            ? subscriber.subscriptions.filter((each) => slotOf(each, snapshot))
            : [findSubscription(subscriber, subscription)];
        if (!subscriptions.length)
          throw new LensError(
            'input',
            `${describeEndpoint(endpoint)} has no subscription to ${describeEndpoint(publisher)}; check the addresses.`,
          );
        fed.push({ schema: await readWholeSchema(own, session.version), version: own.version, subscriptions });
      });
    const used = fed.flatMap(({ subscriptions }) => subscriptions);
    const audience = {
      subscribed: used.flatMap(({ publications }) => publications),
      version: Math.min(...fed.map(({ version }) => version)),
      binary: used.some(({ binary }) => binary),
    };
    return {
      baseline,
      audience: fed.length ? audience : undefined,
      rows: baseline.rows,
      subscribers: fed.map(({ schema }) => schema),
      applied: await appliedFiles(
        session,
        files.filter(({ isFound }) => isFound),
      ),
    };
  });
}
