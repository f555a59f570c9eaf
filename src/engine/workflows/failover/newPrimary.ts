import { hasCode, LensError } from '../../../core/error';
import type { Task } from '../../../core/task';
import { readSnapshot } from '../../catalog/read';
import type { Snapshot } from '../../catalog/snapshot';
import type { Conninfo } from '../../connection/conninfo';
import { describeEndpoint, type Endpoint } from '../../connection/endpoint';
import { closing, Session } from '../../connection/session';
import { probeSource } from '../../subscription/subscribe';
import { call } from '../../topology/proof';
import { readServer } from '../../topology/readOnce';

/** Whether the subscriber's login at `source` arrives on this server. It throws if that login fails. */
export async function leadsTo(subscriber: Session, source: Conninfo, server: Endpoint): Promise<boolean> {
  return (await call(server, (name) => probeSource(subscriber, { ...source, application_name: name }))) === 'here';
}

export function notAtSource(server: Endpoint): LensError {
  const message = `The new address does not lead the subscriber to ${describeEndpoint(server)}; give the address by which the subscriber reaches the new primary.`;
  return new LensError('refused', message, { lacks: 'source' });
}

/** We may reach the new primary at the subscriber's address for it, or at `other`; which may as well be the old primary. */
export function findNewPrimary(
  subscriber: Endpoint,
  source: Conninfo,
  other: Endpoint | undefined,
  task: Task,
): Promise<{ publisher: Endpoint; old?: Snapshot }> {
  const direct: Endpoint = { conninfo: source, side: 'publisher' };
  if (!other) return Promise.resolve({ publisher: direct });
  return closing(Session.openDirect({ ...subscriber, side: 'subscriber' }, task.signal), async (session) => {
    const snapshot = await readServer(other, task).catch((error: Error) =>
      hasCode(error, 'connect') ? undefined : Promise.reject(error),
    );
    // A standby cannot try a login, and is refused later with its own reason.
    if ((await readSnapshot(session)).server.inRecovery || (snapshot && (await leadsTo(session, source, other))))
      return { publisher: other };
    return { publisher: direct, old: snapshot };
  });
}
