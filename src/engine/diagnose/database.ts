import { quoteIdent } from '../../core/names';
import type { Snapshot } from '../catalog/snapshot';
import { type Database, type Graph, isOneDatabase } from '../topology/graph';
import { walLevelProblem } from '../topology/link';
import { finding, type Finding, fix, type Found, gather } from './finding';
import { blockFinding } from './operations';
import type { SlotFlow, Thresholds } from './slotFlow';
import { otherSlotFindings } from './slots';

function privilegeFindings({ server, subscriptions }: Snapshot): Found[] {
  const role = quoteIdent(server.user);
  const side = subscriptions.length ? 'subscriber' : 'publisher';
  const hidden = (what: string, grant: string): Found =>
    finding(
      'not-permitted',
      'note',
      `Not permitted to see ${what}`,
      `Role ${role} is not shown ${what}; run GRANT ${grant} TO ${role} as a superuser.`,
      {
        object: `${what} for role ${role}`,
        fix: fix(side, `Let ${role} see ${what}`, [`GRANT ${grant} TO ${role}`]),
      },
    );
  const origins = "the subscriptions' exact positions";
  return [
    !server.canMonitor && hidden("other sessions' progress", 'pg_monitor'),
    subscriptions.length > 0 &&
      !server.canReadOrigins &&
      (server.version >= 14
        ? hidden(origins, 'EXECUTE ON FUNCTION pg_replication_origin_progress(text, boolean)')
        : finding(
            'not-permitted',
            'note',
            `Not permitted to see ${origins}`,
            'Before version 14 only a superuser can see them; connect as one to step.',
            {
              object: `${origins} for role ${role}`,
            },
          )),
  ];
}

/** What is wrong with a database apart from any one subscription. */
export function databaseFindings(
  graph: Graph,
  database: Database,
  flows: readonly SlotFlow[] = [],
  thresholds?: Thresholds,
): Finding[] {
  const { name, snapshot, error, endpoint } = database;
  if (error)
    return gather(`database ${name}`, [
      finding('unreachable', 'error', 'Not reachable', `Nothing about it was checked. ${error.message}`),
    ]);
  if (!snapshot) return [];
  // What a database that was named as a subscriber publishes in turn is another pair's business.
  const asPublisher = endpoint.side !== 'subscriber';
  const publishes =
    snapshot.publications.length > 0 || graph.links.some(({ publisher }) => isOneDatabase(publisher, database));
  const walLevel = asPublisher && publishes && walLevelProblem(snapshot);
  return gather(`database ${snapshot.server.database}`, [
    walLevel
      ? finding('wal-level', 'error', 'wal_level is too low', walLevel, { object: 'setting wal_level' })
      : undefined,
    ...(asPublisher ? otherSlotFindings(graph, { ...database, snapshot }, flows, thresholds) : []),
    ...snapshot.writeBlocks.map(blockFinding),
    ...privilegeFindings(snapshot),
  ]);
}
