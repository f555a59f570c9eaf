import { qualify, quoteIdent, quoteIdents } from '../../core/names';
import { ReceivedTable } from '../catalog/publications';
import { columnsOf, identityOf, tableOf } from '../schema/tables';
import { columnsIn, Fault, fault, leavesOf, Route, sendsRowChanges } from './route';
import { sendsColumn } from './sent';

// May the application write to a published table? The rules follow CheckCmdReplicaIdentity in execReplication.c, which
// looks at the partition that is written to, and at every publication whether or not anyone subscribes to it.

const FAILS = 'so UPDATE and DELETE fail on the publisher.';

type Writing = Pick<Route, 'publisher' | 'name'> & {
  versions: Pick<Route['versions'], 'publisher'>;
  memberships: readonly ReceivedTable[];
};

/** Gives the first reason that `test` finds in a partition, under a publication that has it. */
function writeRule(
  test: (
    identity: ReturnType<typeof identityOf>,
    entry: ReceivedTable,
    leaf: string,
    route: Writing,
  ) => string | undefined | false,
): (route: Writing) => Fault | undefined {
  return (route) => {
    const { publisher, name, memberships } = route;
    const own = new Set(leavesOf(publisher, name));
    for (const entry of memberships.filter(sendsRowChanges)) {
      for (const leaf of entry.partitioned && own.size === 1 ? own : leavesOf(publisher, qualify(entry))) {
        const props = tableOf(publisher, leaf)?.props;
        const reason =
          own.has(leaf) && !props?.unlogged && !props?.server && test(identityOf(publisher, leaf), entry, leaf, route);
        if (reason)
          return fault('rejects-writes', `${leaf === name ? 'It' : `Its partition ${leaf}`} ${reason}, ${FAILS}`, {
            identityOf: leaf,
          });
      }
    }
    return undefined;
  };
}

export const WRITE_RULES = {
  'no identity': writeRule((identity) => !identity && 'has no usable replica identity'),

  'column list': writeRule((identity, { columns }) => {
    if (!identity || !columns) return undefined;
    if (identity === 'full')
      return 'has REPLICA IDENTITY FULL, which a column list does not cover even if it names every column';
    const outside = identity.filter((column) => !columns.includes(column));
    return (
      outside.length > 0 && `has ${quoteIdents(outside)} in its replica identity, which the column list does not cover`
    );
  }),

  'row filter': writeRule((identity, { rowFilter }, leaf, { publisher }) => {
    if (!rowFilter || !Array.isArray(identity)) return undefined;
    const outside = columnsIn(rowFilter, publisher, leaf).filter((column) => !identity.includes(column));
    return (
      outside.length > 0 && `is filtered, and the row filter uses ${quoteIdents(outside)} outside the replica identity`
    );
  }),

  'generated identity': writeRule((identity, entry, leaf, { publisher, versions }) => {
    if (!identity || versions.publisher < 18) return undefined;
    const unsent = columnsOf(publisher, leaf).find(
      ({ facts: { column }, props: { generated } }) =>
        generated &&
        (identity === 'full' || identity.includes(column)) &&
        !sendsColumn(entry, column, generated, versions.publisher),
    );
    return (
      unsent &&
      `has the generated column ${quoteIdent(unsent.facts.column)} in its replica identity, and that is not published`
    );
  }),
};

export function writeFault(route: Writing): Fault | undefined {
  return Object.values(WRITE_RULES)
    .map((rule) => rule(route))
    .find(Boolean);
}
