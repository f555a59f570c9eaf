import { quoteIdent } from '../../core/names';
import { LocalTable } from '../catalog/localTable';
import { Session } from '../connection/session';
import { roleOfApply } from '../subscription/owner';
import { adopting, inputSettings } from '../subscription/settings';
import { LinkView } from '../topology/link';

/** Opens a transaction in which values are read and triggers fire as for the subscription's workers. It must be rolled back. */
export async function beginAsWorker(subscriber: Session, { subscription }: LinkView, asReplica = true): Promise<void> {
  const settings = await inputSettings(subscriber, subscription);
  await subscriber.batch([
    'BEGIN READ WRITE',
    ...(asReplica ? ['SET LOCAL session_replication_role = replica'] : []),
    adopting(settings),
  ]);
}

/** Takes the role as which the worker writes to the table. */
export async function actOn(subscriber: Session, view: LinkView, local: LocalTable): Promise<void> {
  await subscriber.query('RESET ROLE');
  await subscriber.query(`SET LOCAL ROLE ${quoteIdent(await roleOfApply(subscriber, view.subscription, local.oid))}`);
}
