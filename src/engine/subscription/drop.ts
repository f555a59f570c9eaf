import { quoteIdent, quoteLiteral, textArray } from '../../core/names';
import { systemOfSlots } from '../catalog/slots';
import { slotOf } from '../catalog/snapshot';
import { hazardsOf, makePlan, type Plan, publisherStep, type Step, subscriberStep } from '../plan/plan';
import type { SubscriptionView } from '../topology/link';
import { alterSubscription, refuseDuringResync, whileUnchanged, workersStopped } from './control';

export function slotsLeft(plan: Plan): string[] {
  return hazardsOf(plan).flatMap(({ kind, message }) => (kind === 'holds-wal' ? message : []));
}

/** Without a publisher in the view, it is taken to be gone, and the slot stays wherever it is. */
export function dropStoppedSteps({ subscription, subscriber, publisher }: SubscriptionView): Step[] {
  refuseDuringResync(subscription);
  const { name, oid, slotName = '', journal } = subscription;
  const syncing = subscription.relations.filter(({ state }) => state !== 'r' && state !== 'i');
  const syncSlots = syncing.map((table) => `pg_${oid}_sync_${table.oid}_${systemOfSlots(subscriber.server)}`);
  const drop = `DROP SUBSCRIPTION ${quoteIdent(name)}`;
  const hazards = [
    {
      kind: 'data-loss',
      message: `Changes that ${name} has not applied never arrive. Its tables and their rows stay.`,
    } as const,
  ];
  // An unfinished set-up may have an address that does not work, so its slots are dropped over our own connection.
  const ours = publisher && journal.setup && !journal.setup.tables;
  if (slotOf(subscription, publisher) && !ours) {
    return [subscriberStep(`Drop it, and with it slot ${slotName}`, [drop], { transactional: false, hazards })];
  }
  const slots = `FROM pg_catalog.pg_replication_slots WHERE database = pg_catalog.current_database()
  AND slot_name = ANY (${textArray([slotName, ...syncSlots])})`;
  const dropSlots = publisherStep(
    'Drop its slots',
    [`SELECT pg_catalog.pg_drop_replication_slot(slot_name) ${slots}`],
    {
      precondition: {
        sql: `SELECT NOT EXISTS (SELECT ${slots} AND active)`,
        waitSeconds: 60,
        otherwise: `Slot ${slotName} is still in use on the publisher; try again once its walsender has ended.`,
      },
    },
  );
  const staying = [slotName, ...(subscriber.server.version >= 14 ? syncSlots : [])].filter(Boolean);
  const left = staying.map((slot) => ({
    kind: 'holds-wal' as const,
    message: `Slot ${slot} is not dropped, and keeps WAL wherever it still exists; run SELECT pg_drop_replication_slot(${quoteLiteral(slot)}) there.`,
  }));
  const last = subscriberStep(
    'Drop it without asking the publisher',
    [alterSubscription(name, 'SET (slot_name = NONE)'), drop],
    {
      hazards: [
        ...hazards,
        ...(slotOf(subscription, publisher) || (ours && !subscription.relations.length) ? [] : left),
      ],
    },
  );
  return [...(ours ? [dropSlots] : []), last];
}

export function planDrop(view: SubscriptionView): Plan {
  const { subscription } = view;
  const steps = [
    subscriberStep('Disable the subscription', [alterSubscription(subscription.name, 'DISABLE')]),
    subscriberStep('Let its workers end', [], { precondition: workersStopped(subscription) }),
    ...dropStoppedSteps(view),
  ];
  return makePlan(`Drop subscription ${subscription.name}`, steps, whileUnchanged(subscription));
}
