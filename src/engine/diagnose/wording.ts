import { bytesBetween } from '../../core/lsn';
import { quoteIdents } from '../../core/names';
import { count, formatBytes } from '../../core/units';
import { isLost } from '../catalog/slots';
import {
  type Publication,
  type PublishedTable,
  RELATION_STATES,
  type Server,
  type Slot,
  type SubscribedRelation,
  type Subscription,
} from '../catalog/snapshot';
import { isReachable, type Link } from '../topology/graph';
import type { Health } from '../topology/health';
// The tree and the command line say these things in the same words.

const joined = (...parts: (string | false | undefined)[]): string => parts.filter(Boolean).join(', ');

export function describePublication(publication: Publication): string {
  const { operations, allTables, allSequences, schemas, tables, viaPartitionRoot } = publication;
  const members = allTables ? `all tables (${tables.length})` : count(tables.length, 'table');
  return `${joined(members, schemas.length > 0 && `schema ${quoteIdents(schemas)}`, allSequences && 'all sequences', viaPartitionRoot && 'via partition root')}; ${operations.join(', ') || 'no operations'}`;
}

export function describePublishedTable({ columns, rowFilter, rowFilterLocked }: PublishedTable): string {
  return [
    columns && `(${quoteIdents(columns)})`,
    rowFilter && `WHERE ${rowFilter}`,
    rowFilterLocked && 'row filter not readable while the table is locked',
  ]
    .filter(Boolean)
    .join(' ');
}

export function describeSlot(slot: Slot, { lsn }: Server): string {
  const retained = bytesBetween(slot.restartLsn, lsn);
  return joined(
    isLost(slot) ? 'lost' : slot.active ? 'active' : 'inactive',
    retained !== undefined && `retains ${formatBytes(retained)}`,
    !isLost(slot) && slot.walStatus && `WAL ${slot.walStatus}`,
    slot.type === 'physical' && 'physical',
    slot.temporary && 'temporary',
  );
}

export function describeSubscription({ workers }: Subscription, { state, lagBytes }: Health): string {
  return joined(
    state,
    lagBytes !== undefined && `lag ${formatBytes(lagBytes)}`,
    state !== 'failing' && workers.length > 0 && count(workers.length, 'worker'),
  );
}

/** Its publisher, and unless the pair is proven, how sure that is. */
export function describeSource({ publisher, standing, candidates }: Link): string | undefined {
  if (!publisher) return candidates.some(isReachable) ? 'publisher not known' : undefined;
  if (standing === 'contradicted') return `not fed by ${publisher.name}`;
  const remarks = joined(!isReachable(publisher) && 'unreachable', standing !== 'proven' && standing);
  return `from ${publisher.name}${remarks && ` (${remarks})`}`;
}

export function describeRelation(
  { oid, state, rowsCopied, indexing }: SubscribedRelation,
  { stuckCopies }: Health,
): string {
  return joined(
    stuckCopies.has(oid) ? 'copy failing' : RELATION_STATES[state],
    rowsCopied !== undefined && `${count(rowsCopied, 'row')} so far`,
    indexing !== undefined && `indexing (${indexing.replace('building index: ', '')})`,
  );
}
