import type { Task } from '../../core/task';
import { readSnapshot } from '../catalog/read';
import type { Snapshot } from '../catalog/snapshot';
import type { Endpoint, LinkRequest } from '../connection/endpoint';
import { closing, Session } from '../connection/session';
import { withSessions } from '../connection/sessions';
import { findSubscription, type LinkView, type SubscriptionView } from './link';
import { examineLink } from './observe';
export function readServer(endpoint: Endpoint, { signal }: Task = {}): Promise<Snapshot> {
  return closing(Session.open(endpoint, signal), readSnapshot);
}

export async function readSubscription(
  subscriber: Endpoint,
  name: string | undefined,
  task?: Task,
): Promise<SubscriptionView> {
  const snapshot = await readServer({ ...subscriber, side: 'subscriber' }, task);
  return { subscriber: snapshot, subscription: findSubscription(snapshot, name) };
}

export function readLinkView(link: LinkRequest, { signal }: Task = {}): Promise<LinkView> {
  return withSessions(link, { signal }, (sessions) => examineLink(sessions, link.subscription));
}
