import { qualify } from '../../core/names';
import { adviseIdentity } from '../model/advice';
import { leavesOf, replicationOf, type Route } from '../model/route';
import { membershipsOf } from '../model/rules';
import { WRITE_RULES } from '../model/writes';
import { type Audience, publicationsOf } from './effect';
import { UNPROBED } from './timing';
import type { State } from './tracker';

/** Why the publisher rejects UPDATE and DELETE of a table. */
export interface Rejection {
  /** The table or partition. */
  table: string;
  reason: string;
  lacksIdentity: boolean;
  /** A replica identity that would work, as it follows REPLICA IDENTITY. */
  advise: () => string | undefined;
}

/** For those of the tables that reject them, by OID. Every publication counts, whether or not anyone subscribes to it. */
export function rejectionsIn(
  state: State,
  oids: Iterable<number>,
  audience: Audience,
  version: number,
): Map<number, Rejection> {
  const wanted = new Set(oids);
  const rejections = new Map<number, Rejection>();
  if (!wanted.size) return rejections;
  const publications = publicationsOf(state, audience);
  const { schema } = state;
  const versions = { publisher: version, subscriber: audience.version };
  for (const [table, memberships] of membershipsOf(
    replicationOf(
      publications,
      publications.map(({ name }) => name),
    ),
  )) {
    for (const name of leavesOf(schema, qualify(table))) {
      const oid = state.oids.get(name) ?? 0;
      if (!wanted.has(oid)) continue;
      const route: Route = {
        publisher: schema,
        subscriber: schema,
        versions,
        probed: UNPROBED,
        name,
        table,
        memberships,
      };
      const [found] = Object.entries(WRITE_RULES).flatMap(([rule, test]) => {
        const fault = test(route);
        return fault ? { rule, reason: fault.reason } : [];
      });
      if (found)
        rejections.set(oid, {
          table: name,
          reason: found.reason,
          lacksIdentity: found.rule === 'no identity',
          advise: () => adviseIdentity({ ...route, name: qualify(table) }, name)?.identity,
        });
    }
  }
  return rejections;
}
