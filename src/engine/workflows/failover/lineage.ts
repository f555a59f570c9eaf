import { LensError } from '../../../core/error';
import { slotOf, type Snapshot } from '../../catalog/snapshot';
import type { Sessions } from '../../connection/sessions';
import type { Hazard } from '../../plan/plan';
import { readSubconninfo } from '../../subscription/source';
import type { LinkView } from '../../topology/link';
import { hashesAgree } from '../../verify/hashing';
import { Scanner } from '../../verify/scanner';
import type { TablePair } from '../../verify/tablePair';

// Is the new primary the old publisher's successor? A subscriber does not keep its publisher's system identifier, so
// once the old primary is gone, and no slot has come across, only the rows can speak against it.

const SAMPLE = 200;

export async function refuseStranger(
  { subscriber }: Sessions,
  view: LinkView,
  old: Snapshot | undefined,
  where: string,
): Promise<void> {
  const { server } = view.publisher;
  const known = old?.server ?? view.subscription.journal.followed;
  if (known?.systemIdentifier && server.systemIdentifier && known.systemIdentifier !== server.systemIdentifier)
    throw new LensError(
      'refused',
      `${where} has another system identifier than the old publisher, so it was never its standby; check the address.`,
    );
  const database = (await readSubconninfo(subscriber, view))?.dbname ?? known?.database ?? server.database;
  if (database !== server.database)
    throw new LensError(
      'refused',
      `The subscription reads database "${database}", and ${where} is "${server.database}"; check the database in the address.`,
    );
}

export function isKnownSuccessor({ subscription, publisher }: LinkView, old: Snapshot | undefined): boolean {
  return Boolean(old ?? subscription.journal.followed ?? slotOf(subscription, publisher)?.synced);
}

/** False if the subscriber has rows, and of the first few in each table none is on the new primary. */
export async function sharesRows(sessions: Sessions, view: LinkView, pairs: readonly TablePair[]): Promise<boolean> {
  const native = await hashesAgree(sessions);
  let hasRows = false;
  for (const pair of pairs) {
    const scanner = new Scanner(sessions, view, pair, native);
    const own = await scanner.read<{ key: string; hash: string }>(
      'subscriber',
      ({ key, hash, source }) => `SELECT ${key} AS key, ${hash} AS hash ${source} LIMIT ${SAMPLE}`,
    );
    if (!own.length) continue;
    hasRows = true;
    const among = scanner.withKeys(
      'publisher',
      own.map(({ key }) => key),
    );
    const hashes = own.map(({ hash }) => hash).join();
    if (
      (
        await scanner.read(
          'publisher',
          ({ hash, source }) => `SELECT 1 ${source} AND ${among} AND ${hash} = ANY ('{${hashes}}'::bigint[]) LIMIT 1`,
        )
      ).length
    )
      return true;
  }
  return !hasRows;
}

export const unknownLineage = (where: string): Hazard => ({
  kind: 'unproven-pair',
  message: `Only your word shows that ${where} was the old publisher's standby, and this plan is wrong if it was not.`,
});

export function splitBrain(old: Snapshot | undefined, { server }: Snapshot): Hazard[] {
  const isLive = old && !old.server.inRecovery && old.server.startedAt !== server.startedAt;
  const message =
    'The old primary is still a primary. What it has committed since the promotion, or commits from now on, does not stay on the subscriber; stop it.';
  return isLive ? [{ kind: 'unavailable', message }] : [];
}
