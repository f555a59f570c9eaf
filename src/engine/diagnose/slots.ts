import { bytesBetween } from '../../core/lsn';
import { quoteLiteral } from '../../core/names';
import { formatBytes, formatNumber } from '../../core/units';
import { isAtRisk, isLost, syncSlotOf, systemOfSlots } from '../catalog/slots';
import type { Server, Slot, Snapshot } from '../catalog/snapshot';
import type { SubscriptionView } from '../topology/link';
import { finding, fix, type Found, type Severity } from './finding';
const OLD_XMIN = 10_000_000;

export function retentionFindings(slot: Slot, server: Server, severity: Severity): Found[] {
  const { name, xminAge = 0, safeWalSize = 0 } = slot;
  const object = `slot ${name}`;
  return [
    isAtRisk(slot, server.lsn) &&
      finding(
        'slot-at-risk',
        severity,
        'Slot near its limit',
        `Slot "${name}" is lost after ${formatBytes(Math.max(0, safeWalSize))} more WAL; let its reader catch up, or raise max_slot_wal_keep_size.`,
        { object },
      ),
    xminAge > Math.min(OLD_XMIN, server.freezeMaxAge / 4) &&
      finding(
        'slot-holds-vacuum',
        severity,
        'Slot holds back vacuum',
        `Slot "${name}" makes vacuum keep rows for ${formatNumber(xminAge)} transactions, which bloats the catalogs and leads towards wraparound; let its reader catch up, or drop it.`,
        { object },
      ),
  ];
}

/** Temporary ones go by themselves, and the server keeps the others for conflict detection and failover. */
const isInternal = ({ name, temporary, synced }: Slot): boolean =>
  temporary || synced === true || name === 'pg_conflict_detection';

/** A copy's slot is inactive while the copy runs. Only its own subscription can show that it is over. */
function mayBeCopying(slot: Slot, readers: readonly SubscriptionView[]): boolean {
  const owner = syncSlotOf(slot);
  const reader = readers.find(
    ({ subscription, subscriber }) =>
      subscription.oid === owner?.subscription && systemOfSlots(subscriber.server) === owner.system,
  );
  const state = reader?.subscription.relations.find(({ oid }) => oid === owner?.relation)?.state;
  return owner !== undefined && (!reader || (state ?? 'r') !== 'r');
}

/** The slots that none of the known subscriptions uses. Those of other databases, and physical ones, only make notes. */
export function otherSlotFindings({ slots, server }: Snapshot, readers: readonly SubscriptionView[]): Found[] {
  const used = new Set(readers.map(({ subscription }) => subscription.slotName));
  return slots
    .filter((slot) => !used.has(slot.name) && !isInternal(slot) && !mayBeCopying(slot, readers))
    .flatMap((slot) => {
      const { name, database, active } = slot;
      // The two sides are read at different moments, so a copy that has just ended can seem to have left its slot.
      const severity = database === server.database && !syncSlotOf(slot) ? 'warning' : 'note';
      const loss = {
        kind: 'data-loss',
        message: `Whatever still reads slot ${name} loses its place, and must start again with a full copy.`,
      } as const;
      const more = {
        object: `slot ${name}`,
        fix: fix(
          'publisher',
          `Drop slot ${name}`,
          [`SELECT pg_catalog.pg_drop_replication_slot(${quoteLiteral(name)})`],
          [loss],
        ),
      };
      if (isLost(slot))
        return finding(
          'slot-lost',
          severity,
          'Slot is lost',
          `Slot "${name}" is lost (${slot.invalidationReason ?? 'its WAL was removed'}), so its reader can never go on; drop it, and copy that reader anew.`,
          more,
        );
      const kept = formatBytes(bytesBetween(slot.restartLsn, server.lsn) ?? 0);
      const message = `Slot "${name}" is inactive and keeps ${kept} of WAL. No subscription in view uses it, so it may be an orphan; drop it if you are sure that nothing else does.`;
      return [
        !active && finding('slot-orphan', severity, 'Slot may be an orphan', message, more),
        ...retentionFindings(slot, server, severity),
      ];
    });
}
