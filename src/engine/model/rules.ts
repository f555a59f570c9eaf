import { append } from '../../core/collections';
import { qualify } from '../../core/names';
import { ReceivedTable } from '../catalog/publications';
import { Reading } from '../schema/read/reading';
import { tableOf } from '../schema/tables';
import { hedged } from './arrival';
import { LOOKUP_RULES } from './lookup';
import { Fault, Membership, Replication, Route, Rule } from './route';
import { columnListsClash } from './sent';
import { TARGET_RULES } from './target';
import { WRITE_RULES } from './writes';

// The model of replication: for a table, its publications, a subscription and two versions, it says whether the
// publisher may write (writes.ts), what is sent (sent.ts, unsent.ts), what the copy brings (copy.ts), and what apply
// does with it (lookup.ts, target.ts, layout.ts, differences.ts). test/explore holds real servers to all of it.

/** Faults that come from how a table's parts combine. */
export const RULES: Record<string, Rule> = {
  ...WRITE_RULES,
  'column lists clash': columnListsClash,
  ...LOOKUP_RULES,
  ...TARGET_RULES,
};

/** A table that is equal on both sides and plain was not read, and has none. */
function faultsOf(route: Route): (Fault & { rule: string })[] {
  if (!tableOf(route.publisher, route.name)) return [];
  const found = Object.entries(RULES).flatMap(([rule, test]) => {
    // Where nothing is sent, apply has nothing to fail on.
    const result = (route.table.operations.length > 0 || !(rule in TARGET_RULES)) && test(route);
    return result
      ? { ...result, ...hedged(result, route, rule === 'unwritable' || rule === 'column lists clash'), rule }
      : [];
  });
  // The server stops at the first of each kind, and the rest may be gone once that is mended. A silent one stops nothing.
  const isSilent = ({ verdict }: Fault): number => Number(verdict === 'silently-changes-data');
  const hidden = [WRITE_RULES, LOOKUP_RULES].flatMap((group) =>
    found
      .filter(({ rule }) => rule in group)
      .sort((a, b) => isSilent(a) - isSilent(b))
      .slice(1),
  );
  return found.filter((each) => !hidden.includes(each));
}

/** Every publication's entries for each of the tables. */
export function membershipsOf({ tables, publications, subscribed }: Replication): Map<ReceivedTable, Membership[]> {
  const [own, below] = [new Map<number, Membership[]>(), new Map<number, Membership[]>()];
  for (const { name, operations, publishesGenerated, tables: entries } of publications ?? []) {
    for (const entry of entries) {
      const membership = {
        ...entry,
        operations,
        publishesGenerated,
        publication: name,
        subscribed: subscribed?.includes(name) ?? false,
      };
      append(own, entry.oid, membership);
      for (const oid of entry.ancestors) append(below, oid, membership);
    }
  }
  const related = (table: ReceivedTable): Membership[] =>
    publications
      ? [...[table.oid, ...table.ancestors].flatMap((oid) => own.get(oid) ?? []), ...(below.get(table.oid) ?? [])]
      : [{ ...table, publication: '', subscribed: true }];
  return new Map(tables.map((table) => [table, related(table)]));
}

export function judgeRoutes(
  reading: Reading,
  replication: Replication | undefined,
): { route: Route; faults: ReturnType<typeof faultsOf> }[] {
  const { publisher, subscriber, versions, probed } = reading;
  const { bypassesRowSecurity, unsubscribed } = replication ?? {};
  return [...(replication ? membershipsOf(replication) : [])].map(([table, memberships]) => {
    const route = {
      publisher,
      subscriber,
      versions,
      probed,
      name: qualify(table),
      table,
      memberships,
      bypassesRowSecurity,
      unsubscribed,
    };
    return { route, faults: faultsOf(route) };
  });
}
