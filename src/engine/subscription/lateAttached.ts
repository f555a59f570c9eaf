import { unique } from '../../core/collections';
import { listSome, quoteIdent } from '../../core/names';
import { publicationsOf, type Subscribing } from '../catalog/publications';
import type { Publication } from '../catalog/snapshot';
import type { Hazard } from '../plan/plan';

// On 13 and 14, a walsender decides at a table's first change whether to send it, and under which name. ATTACH and DETACH
// PARTITION do not make it decide again. A restart does, and so does a change to any publication of the database.

/** It changes nothing, and has every walsender decide again. */
export const touchPublication = ({ name, operations }: Publication): string =>
  `ALTER PUBLICATION ${quoteIdent(name)} SET (publish = '${operations.join(', ')}')`;

/** The same for use amid other DDL, which may have changed the publications since they were read. */
export const TOUCH_ANY_PUBLICATION = `DO $$BEGIN EXECUTE (
  SELECT pg_catalog.format('ALTER PUBLICATION %I SET (publish_via_partition_root = %s)', pubname, pubviaroot::pg_catalog.text)
  FROM pg_catalog.pg_publication ORDER BY pg_catalog.pg_has_role(pubowner, 'USAGE') DESC LIMIT 1); END$$`;

export interface LateAttached {
  tables: string[];
  /** The one to touch. */
  publication: Publication;
}

/** The partitions whose changes the subscription's walsender may be leaving out. */
export function lateAttached(view: Subscribing): LateAttached | undefined {
  const used = publicationsOf(view);
  const tables = unique(used.flatMap((each) => each.lateAttached ?? []));
  const publication = used.find(({ isOwned }) => isOwned) ?? used[0];
  return tables.length && publication ? { tables, publication } : undefined;
}

export const describeLateAttached = ({ tables, publication }: LateAttached): string =>
  `${listSome(tables)} may not be sent. A publisher older than 15 goes on leaving out a table that was written to before ATTACH PARTITION, without an error; run ${touchPublication(publication)} on the publisher, then verify the rows.`;

export const lateAttachedHazards = (late: LateAttached | undefined): Hazard[] =>
  late ? [{ kind: 'needs-resync', message: describeLateAttached(late) }] : [];
