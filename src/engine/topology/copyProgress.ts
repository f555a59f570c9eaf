import { sum } from '../../core/collections';
import { qualify } from '../../core/names';
import { subscribedTables, type SubscribedRelation } from '../catalog/snapshot';
import { tablesReceived, type SubscriptionView } from './link';

export interface CopyProgress {
  ready: number;
  tables: number;
  /** From 0 to 1, by the publisher's estimates of their rows. */
  share: number;
}

/** Absent once every table is ready. */
export function copyProgress({ subscription, publisher }: SubscriptionView): CopyProgress | undefined {
  const tables = subscribedTables(subscription);
  const ready = tables.filter(({ state }) => state === 'r').length;
  if (ready === tables.length) return undefined;
  const estimates = new Map(
    (publisher ? tablesReceived(subscription, publisher) : []).map((table) => [qualify(table), table.estimatedRows]),
  );
  // A table that has never been analyzed counts as one that is half done, once it has begun.
  const sizeOf = (table: SubscribedRelation): number => {
    const [estimate = 0, copied = 0] = [estimates.get(qualify(table)), table.rowsCopied];
    return Math.max(1, estimate > 0 ? Math.max(estimate, copied) : 2 * copied);
  };
  const done = tables.map((table) => ('id'.includes(table.state) ? (table.rowsCopied ?? 0) : sizeOf(table)));
  return { ready, tables: tables.length, share: sum(done) / sum(tables.map(sizeOf)) };
}
