import { hasCode, messageOf } from '../../core/error';
import { qualify } from '../../core/names';
import { youngPublications } from '../catalog/publications';
import { Session } from '../connection/session';
import type { Sessions } from '../connection/sessions';
import type { Inspection } from '../diagnose/inspection';
import { scannedTables } from '../diagnose/scans';
import { diffInScope, type Ignored } from '../schema/diff';
import { readDrifts } from '../sequences/drift';
import { findBlocker } from '../stepping/blocker';
import { decodingWarnings } from '../stepping/peek';
import { pendingFrom } from '../stepping/position';
import { copyObstacles, garblingSettings, replicationRole } from '../subscription/source';
import type { Health } from '../topology/health';
import { type LinkView, missingPublications, slotProblem, tablesReceived } from '../topology/link';
/** Decoding sees the catalogs as they were. Before 18 it fails on a publication that was not there yet; 18 only warns. */
async function lateBornPublication(session: Session, view: LinkView): Promise<string | undefined> {
  const { subscription, publisher } = view;
  const young = youngPublications(subscription, publisher);
  if (!young.length) return undefined;
  const range = { from: pendingFrom(view), to: publisher.server.lsn };
  const messages = await decodingWarnings(session, subscription, range).catch((error: unknown) =>
    hasCode(error, 'server') && error.sqlstate === '42704' ? [error.message] : Promise.reject(error as Error),
  );
  return young.find(({ name }) => messages.some((message) => message.includes(`"${name}"`)))?.name;
}

/** Reading the backlog needs a session of its own and REPLICATION. Without them there is a finding all the same, only no cause. */
async function explain(
  sessions: Sessions,
  view: LinkView,
  health: Health,
): Promise<Pick<Inspection, 'cause' | 'lateBorn'>> {
  let publisher: Session | undefined;
  try {
    publisher = await Session.openDirect(sessions.publisher.endpoint, sessions.publisher.signal);
    const own = { ...sessions, publisher };
    const lateBorn = await lateBornPublication(publisher, view);
    const { subscription } = view;
    const failed = health.state === 'failing' || (health.state === 'disabled' && subscription.disableOnError);
    const cause = failed && lateBorn === undefined ? (await findBlocker(own, subscription.name))?.cause : undefined;
    return { lateBorn, cause: cause && `${cause.table}: ${cause.message}` };
  } catch (error) {
    if (hasCode(error, 'cancelled')) throw error;
    return { cause: `The cause could not be read: ${messageOf(error)}` };
  } finally {
    await publisher?.close();
  }
}

function noInspection(): Inspection {
  return { takenAt: Date.now(), faults: [], scanned: [], obstacles: [], settings: [], failures: [] };
}

export function failedInspection(reason: string): Inspection {
  return { ...noInspection(), failures: [{ what: 'schemas and sequences', reason }] };
}

/** Looks at the schemas, the sequences, the subscription's role and, if apply stands still, the backlog. It changes nothing. */
export async function inspect(
  sessions: Sessions,
  view: LinkView,
  health: Health,
  ignored?: readonly Ignored[],
): Promise<Inspection> {
  const { subscription, publisher } = view;
  const { resync, cutover, setup } = subscription.journal;
  const result = noInspection();
  // Each of these has a finding of its own, and would make all else look wrong.
  if (missingPublications(view).length || slotProblem(view) || resync?.phase === 'swapped' || cutover) return result;
  const tables = tablesReceived(subscription, publisher);
  const parts: Record<string, () => Promise<Partial<Inspection>>> = {
    async schemas() {
      const diff = await diffInScope(
        sessions,
        { scope: '', replication: { tables, binary: subscription.binary } },
        { ignored },
      );
      const faults = [...diff.differences, ...diff.risks].filter(({ verdict }) => verdict !== 'harmless');
      return { faults, scanned: setup ? [] : scannedTables(diff, tables) };
    },
    async "the subscription's role"() {
      const role = await replicationRole(sessions, view);
      const copying = new Set(subscription.relations.filter(({ state }) => state !== 'r').map(qualify));
      // Streaming needs no SELECT, so its lack matters only to a table that has yet to be copied.
      const obstacles = (await copyObstacles(sessions.publisher, role, tables)).filter(
        ({ kind, table }) => kind !== 'privilege' || copying.has(table),
      );
      return { role, obstacles, settings: await garblingSettings(sessions, view, tables) };
    },
    sequences: async () => ({ drifts: await readDrifts(sessions, view) }),
  };
  for (const [what, read] of Object.entries(parts)) {
    try {
      Object.assign(result, await read());
    } catch (error) {
      if (!hasCode(error, 'locked', 'privilege', 'timeout', 'server')) throw error;
      result.failures.push({ what, reason: error.message });
    }
  }
  const stands = ['failing', 'disabled', 'paused'].includes(health.state);
  return { ...result, ...(stands && (await explain(sessions, view, health))) };
}
