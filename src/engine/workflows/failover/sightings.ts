import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { dirname, join } from 'node:path';
import type { Link } from '../../topology/graph';
import type { LinkView } from '../../topology/link';

// Once the new WAL has passed a subscriber that was ahead, neither server shows that it ever was. Looking changes no
// server, so the sighting is kept on this machine, as an empty file. The subscription's record overrules it.

function pathOf({ subscriber, subscription, publisher }: LinkView): string {
  const identity = [
    subscriber.server.systemIdentifier,
    subscription.oid,
    publisher.server.systemIdentifier,
    publisher.server.timeline,
  ];
  const state = process.env.XDG_STATE_HOME || join(homedir(), '.local', 'state');
  return join(state, 'replica-lens', 'ahead', createHash('sha256').update(identity.join()).digest('hex').slice(0, 32));
}

export const wasSeenAhead = (view: LinkView): boolean => existsSync(pathOf(view));

export function noteAhead(view: LinkView): void {
  try {
    if (wasSeenAhead(view)) return;
    mkdirSync(dirname(pathOf(view)), { recursive: true });
    writeFileSync(pathOf(view), '');
  } catch {
    // Without it, what stays is the finding that the rows are not verified.
  }
}

export function noteIfAhead(link: Link): void {
  const [{ contradiction, view }, publisher] = [link, link.publisher?.snapshot];
  if (contradiction?.kind === 'ahead' && publisher && (publisher.server.timeline ?? 0) > 1)
    noteAhead({ ...view, publisher });
}
