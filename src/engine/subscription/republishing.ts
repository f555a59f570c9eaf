import { LensError } from '../../core/error';
import { qualify } from '../../core/names';
import type { LocalTable } from '../catalog/localTable';
import type { Publication } from '../catalog/snapshot';
import type { LinkView } from '../topology/link';
/** The subscriber's own publications that send on a table's changes. `viaAncestor` ones send no TRUNCATE of it. */
export function republishing({ subscriber }: LinkView, table: LocalTable): (Publication & { viaAncestor: boolean })[] {
  return subscriber.publications.flatMap((publication) => {
    const viaAncestor = publication.tables.some(({ oid }) => table.ancestors.includes(oid));
    const direct = publication.tables.some(({ oid, ancestors }) => oid === table.oid || ancestors.includes(table.oid));
    return viaAncestor || direct ? { ...publication, viaAncestor } : [];
  });
}

/** What we write on the subscriber has no origin. In a two-way setup it would be sent back, and empty or change the publisher's table. */
export function refuseWriteBack(view: LinkView, table: LocalTable): void {
  const [publication] = republishing(view, table);
  const returns = view.publisher.subscriptions.some(({ relations }) =>
    relations.some((relation) => qualify(relation) === table.name),
  );
  if (publication && (returns || view.subscription.origin === 'none')) {
    throw new LensError(
      'refused',
      `The subscriber republishes ${table.name} in "${publication.name}", which could carry this change back to the publisher; take the table out of that publication first.`,
    );
  }
}
