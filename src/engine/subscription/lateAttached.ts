import { unique } from '../../core/collections';
import { listSome, quoteIdent } from '../../core/names';
import type { Publication } from '../catalog/snapshot';
import type { Hazard } from '../plan/plan';
import type { LinkView } from '../topology/link';

// On 13 and 14, a walsender decides at a table's first change whether to send it, and under which name. ATTACH and DETACH
// PARTITION do not make it decide again. A restart does, and so does a change to any publication of the database.

const publicationsOf = ({ subscription, publisher }: LinkView): Publication[] =>
  publisher.publications.filter(({ name }) => subscription.publications.includes(name));

/** It changes nothing, and has every walsender decide again. */
export const touchPublication = ({ name, operations }: Publication): string =>
  `ALTER PUBLICATION ${quoteIdent(name)} SET (publish = '${operations.join(', ')}')`;

export interface LateAttached {
  tables: string[];
  /** The one to touch. */
  publication: Publication;
}

/** The partitions whose changes the subscription's walsender may be leaving out. */
export function lateAttached(view: LinkView): LateAttached | undefined {
  const used = publicationsOf(view);
  const tables = unique(used.flatMap((each) => each.lateAttached ?? []));
  const publication = used.find(({ isOwned }) => isOwned) ?? used[0];
  return tables.length && publication ? { tables, publication } : undefined;
}

export const describeLateAttached = ({ tables, publication }: LateAttached): string =>
  `${listSome(tables)} was attached as a partition. If it was written to before that, a publisher older than 15 goes on leaving out its changes, without an error; run ${touchPublication(publication)} on the publisher, then verify the rows.`;

export const lateAttachedHazards = (late: LateAttached | undefined): Hazard[] =>
  late ? [{ kind: 'needs-resync', message: describeLateAttached(late) }] : [];
