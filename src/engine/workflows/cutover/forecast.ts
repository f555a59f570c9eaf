import { sum } from '../../../core/collections';
import { currentLsn } from '../../catalog/read';
import type { Sessions } from '../../connection/sessions';
import type { Drifts } from '../../sequences/drift';
import { Handover } from '../../sequences/handover';
import { barrier } from '../../subscription/barrier';
import type { LinkView } from '../../topology/link';
import type { Move } from './move';
import type { Verification } from './verification';

const LAG_PATIENCE = 60_000;
const SHORT_LAG = 20;
/** Besides those that are measured. */
const ROUND_TRIPS = 6;
/** A commit or a slot's file, on a disk that takes a millisecond or two for each. */
const FLUSHES_MS = 10;

async function timed(work: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

/** Follows the subscriber for as long as it gains, and gives how many milliseconds it is behind then. */
export async function closeIn(sessions: Sessions, view: LinkView): Promise<number> {
  for (let before = Infinity; ;) {
    const lag = await timed(async () => barrier(sessions, view, LAG_PATIENCE, await currentLsn(sessions.publisher)));
    if (lag < SHORT_LAG || lag > 0.9 * before) return lag;
    before = lag;
  }
}

/** Times the reads that the switch will make while writes are blocked. The user's own commands are not known. */
export async function forecastOutage(
  sessions: Sessions,
  view: LinkView,
  move: Move,
  drifts: Drifts,
  verification: Verification,
): Promise<{ total: number; cause: string }> {
  const { publisher, subscriber } = sessions;
  const cargo = [...move.rest.values()].flatMap((findings) => findings.cargo ?? []);
  const trip = await timed(() => Promise.all([publisher.query(''), subscriber.query('')]));
  const parts = Object.entries({
    "the subscriber's lag": await closeIn(sessions, view),
    'round trips and commits': ROUND_TRIPS * trip + FLUSHES_MS,
    'a last look at the schema': await timed(() => publisher.read(move.stampQuery)),
    // Writing them takes about as long.
    sequences: 2 * (await timed(() => new Handover(drifts, {}).read(publisher))),
    'rows that never held still': await timed(() => verification.restlessDiffering(sessions, view)),
    'large objects and tables that replication leaves out': await timed(async () => {
      for (const each of cargo) await each.look(sessions);
    }),
  }).sort(([, a], [, b]) => b - a);
  return { total: Math.ceil(sum(parts.map(([, ms]) => ms))), cause: parts[0]?.[0] ?? '' };
}
