import { quoteIdent } from '../../core/names';
import { slotsOfInterest } from '../catalog/slots';
import type { Snapshot } from '../catalog/snapshot';
import type { Health } from '../topology/health';
import { type SubscriptionView, walLevelProblem } from '../topology/link';
import { type Finding, finding, fix, type Found, gather, worstFirst } from './finding';
import { type Inspection, inspectionFindings } from './inspection';
import { operationFindings } from './operations';
import { publisherFindings } from './publisher';
import { otherSlotFindings } from './slots';
import { workerFindings } from './workers';
/** Worst first. Without an inspection it reads only the snapshots, so schemas and sequences are outside it. */
export function findingsFor(view: SubscriptionView, health: Health, inspection?: Inspection): Finding[] {
  const { subscription, publisher } = view;
  const all = gather(`subscription ${subscription.name}`, [
    ...workerFindings(view, health),
    ...operationFindings(subscription),
    ...publisherFindings(view),
    ...(inspection && publisher ? inspectionFindings(inspection, { ...view, publisher }) : []),
  ]);
  const lacksTable = all.some(({ code }) => code === 'table-missing');
  return all.map((each) => {
    if (each.remedy === 'why stuck') return { ...each, detail: inspection?.cause };
    // A refresh fails on a table that is not there.
    return each.code === 'not-subscribed' && lacksTable ? { ...each, remedy: 'set up' } : each;
  });
}

/** For a command that looks once and ends. The tree can go on watching, so there an open verdict is no fault. */
export function findingsOnce(view: SubscriptionView, health: Health, inspection?: Inspection): Finding[] {
  const unconfirmed =
    (health.state === 'checking' || health.state === 'starting') &&
    finding(
      'apply-unconfirmed',
      'warning',
      'Apply was not seen to work',
      'No worker lasted and made progress while it was watched; check again in a moment.',
    );
  return worstFirst([
    ...findingsFor(view, health, inspection),
    ...gather(`subscription ${view.subscription.name}`, [unconfirmed]),
  ]);
}

export function damageFindings(damage: ReadonlyMap<string, string>): Finding[] {
  return [...damage].flatMap(([table, reason]) =>
    gather(`table ${table}`, [
      finding(
        'rows-differ',
        'error',
        `Rows of ${table} differ`,
        `When they were last compared: ${reason}. Replication does not mend that; repair or resync the table.`,
        { tables: [table], remedy: 'repair' },
      ),
    ]),
  );
}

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

/** What is wrong with a database apart from any one subscription. `readers` are the subscriptions known to use it. */
export function serverFindings(snapshot: Snapshot, readers: readonly SubscriptionView[]): Finding[] {
  const publishes = snapshot.publications.length > 0 || readers.length > 0;
  const walLevel = publishes && walLevelProblem(snapshot);

  return gather(`database ${snapshot.server.database}`, [
    walLevel
      ? finding('wal-level', 'error', 'wal_level is too low', walLevel, { object: 'setting wal_level' })
      : undefined,
    ...otherSlotFindings({ ...snapshot, slots: slotsOfInterest(snapshot) }, readers),
    ...privilegeFindings(snapshot),
  ]);
}
