import { quoteIdent, quoteIdents } from '../../core/names';
import { Schema } from '../schema/model';
import { mirrors } from '../schema/scope';
import {
  Column,
  columnsOf,
  Constraint,
  fillsItself,
  identityOf,
  isKey,
  keysOf,
  parentLinks,
  primaryKeyOf,
  tableOf,
} from '../schema/tables';
import { columnsIn, Fault, fault, leavesOf, Route, Rule, sendsRowChanges, takesAnyRow } from './route';
import { sentColumns } from './sent';

// Can the worker find the row that an UPDATE or DELETE is for? The rules follow logicalrep_rel_mark_updatable in
// relation.c and tuples_equal in execReplication.c. Three tables take part, and with partitions they differ: the
// published one says which columns are the key, the one that was written to decides which old values are logged, and
// the one that holds the row on the subscriber is searched by its own key.

const FAILS = 'so the next UPDATE or DELETE fails';
const SKIPPED = 'so UPDATE and DELETE are skipped without an error';

interface Lookup {
  route: Route;
  source: string;
  target: string;
  isDeclaredFull: boolean;
  declared: string[];
  logged: string[];
  sent: string[];
  /** Absent where the subscriber compares whole rows. */
  key?: string[];
  /** The keys of all three. */
  about: string[];
}

/** Apply falls back on the primary key, whatever REPLICA IDENTITY says. */
export function searchKeyOf(subscriber: Schema, table: string): string[] | undefined {
  const own = identityOf(subscriber, table);
  return Array.isArray(own) ? own : primaryKeyOf(subscriber, table);
}

function* lookups(route: Route): Generator<Lookup> {
  const { publisher, subscriber, name, table } = route;
  if (!sendsRowChanges(table)) return;
  const sent = sentColumns(route, table);
  const carried = (identity: ReturnType<typeof identityOf> = []): string[] =>
    identity === 'full' ? sent : identity.filter((column) => sent.includes(column));
  const declared = identityOf(publisher, name);
  const sources = leavesOf(publisher, name).filter((leaf) => identityOf(publisher, leaf));
  const isSource = new Set(sources);
  const unlike = [...new Map(sources.map((leaf) => [String(identityOf(publisher, leaf)), leaf])).values()];
  const isMirrored = mirrors(route, name);
  for (const target of leavesOf(subscriber, name)) {
    for (const source of isMirrored && isSource.has(target) ? [target] : unlike) {
      yield {
        ...{ route, source, target, sent },
        isDeclaredFull: declared === 'full',
        declared: carried(declared),
        logged: carried(identityOf(publisher, source)),
        key: searchKeyOf(subscriber, target),
        about: keysOf([...publisher.on(name), ...publisher.on(source), ...subscriber.on(target)].filter(isKey)),
      };
    }
  }
}

function lookupRule(test: (lookup: Lookup) => Fault | undefined | false): Rule {
  return (route) => {
    for (const lookup of lookups(route)) {
      const found = test(lookup);
      if (found) return { about: lookup.about, ...found, sparesInserts: true };
    }
    return undefined;
  };
}

const without = (columns: readonly string[], others: readonly string[]): string[] =>
  columns.filter((column) => !others.includes(column));
const holder = ({ route, target }: Lookup): string =>
  target === route.name ? 'The subscriber' : `The subscriber's partition ${target}`;
const comparesRows = ({ key, isDeclaredFull }: Lookup): boolean => !key && isDeclaredFull;

/** Rows that are sent under a partitioned table's name carry that table's replica identity. */
function rootRemark({ route: { name, publisher }, source }: Lookup): string {
  return source !== name && !identityOf(publisher, name)
    ? ` Its rows are sent under the name of ${name}, which has no replica identity of its own; give it one on the publisher.`
    : '';
}

/** The columns that a comparison of whole rows would not find as they were sent. */
export function ownColumns(
  { subscriber }: Pick<Route, 'subscriber'>,
  target: string,
  sent: readonly string[],
): Column[] {
  return columnsOf(subscriber, target).filter(({ facts, props }) => !props.generated && !sent.includes(facts.column));
}

export const LOOKUP_RULES = {
  'key not sent': lookupRule((lookup) => {
    const unsent = without(lookup.key ?? [], lookup.declared);
    return (
      unsent.length > 0 &&
      fault(
        'stops-apply',
        `${holder(lookup)} finds rows by ${quoteIdents(unsent)}, which the publisher does not send as the key, ${FAILS}.${rootRemark(lookup)}`,
      )
    );
  }),

  'no key': lookupRule((lookup) => {
    const { route, target, key, declared, isDeclaredFull } = lookup;
    if (key ?? isDeclaredFull) return undefined;
    const deferrable = route.subscriber.on<Constraint>(target, 'constraint').find(({ props }) => props.type === 'p');
    return deferrable && route.versions.subscriber >= 18 && !without(deferrable.facts.columns, declared).length
      ? fault(
          'silently-changes-data',
          "The subscriber's primary key is deferrable, so UPDATE and DELETE may be skipped without an error.",
        )
      : fault(
          'stops-apply',
          `${holder(lookup)} has no ${deferrable ? 'immediate ' : ''}key to find rows by, ${FAILS}.${rootRemark(lookup)}`,
        );
  }),

  'key not logged': lookupRule((lookup) => {
    const { key, sent, declared, logged, source } = lookup;
    const needed = key ?? (comparesRows(lookup) ? sent : []);
    const unlogged = without(needed, declared).length ? [] : without(needed, logged);
    return (
      unlogged.length > 0 &&
      fault(
        'silently-changes-data',
        `${holder(lookup)} finds rows by ${quoteIdents(unlogged)}, whose old values the replica identity of the publisher's partition ${source} leaves out, ${SKIPPED}; give every level the same replica identity.`,
      )
    );
  }),

  'partition not found': lookupRule(({ route: { subscriber, name }, target, logged }) => {
    for (let table = target; table !== name;) {
      table = parentLinks(subscriber, table)[0]?.facts.parent ?? name;
      const unlogged = without(
        columnsIn(tableOf(subscriber, table)?.props.partitionKey ?? '', subscriber, table),
        logged,
      );
      const reason = `The subscriber partitions ${table} by ${quoteIdents(unlogged)}, which a DELETE does not carry`;
      const advice = "add that to the publisher's replica identity.";
      if (unlogged.length)
        return takesAnyRow(subscriber, table)
          ? fault(
              'silently-changes-data',
              `${reason}, so it looks in the wrong partition and is skipped without an error; ${advice}`,
            )
          : fault('stops-apply', `${reason}, so the next one finds no partition and fails; ${advice}`);
    }
    return undefined;
  }),

  'no equality': lookupRule((lookup) => {
    const { route, target, logged, sent, about } = lookup;
    const columns = columnsOf(route.subscriber, target);
    // The comparison ends at the first column that differs.
    const differs = ownColumns(route, target, sent).find((own) => fillsItself(route.subscriber, own));
    const column =
      comparesRows(lookup) &&
      columns
        .slice(0, differs ? columns.indexOf(differs) : undefined)
        .find(({ facts, props }) => facts.lacksEquality && !props.generated && logged.includes(facts.column));
    return (
      column &&
      fault(
        'stops-apply',
        `For lack of a key, rows are found by comparing all columns, and ${column.props.type} has no equality, ${FAILS} unless ${quoteIdent(column.facts.column)} is NULL; give the subscriber's table a primary key.`,
        { about: [column.key, ...about] },
      )
    );
  }),

  'old release': lookupRule(
    (lookup) =>
      comparesRows(lookup) &&
      lookup.route.probed.miscompared.has(lookup.target) &&
      fault(
        'silently-changes-data',
        `For lack of a key, rows are found by comparing all columns, and this minor release also compares dropped and generated ones, ${SKIPPED}; update the subscriber, or give the table a primary key.`,
      ),
  ),

  'own values': lookupRule((lookup) => {
    const { route, target, sent } = lookup;
    const hasValues = (column: Column): boolean =>
      fillsItself(route.subscriber, column) || route.probed.filled.has(column.key);
    const column = comparesRows(lookup) && ownColumns(route, target, sent).find(hasValues);
    return (
      column &&
      fault(
        'silently-changes-data',
        `For lack of a key, rows are found by comparing all columns, and ${column.name} has values that the publisher does not send, ${SKIPPED}; drop that column, or give the table a primary key.`,
        { about: [column.key] },
      )
    );
  }),
};

/** Without a key, apply compares every column, so the two sides must hold the same in each. */
export const isMatchedWhole = (schema: Schema, table: string): boolean =>
  identityOf(schema, table) === 'full' && !searchKeyOf(schema, table);
