import { closure } from '../../core/collections';
import { Side } from '../../core/error';
import { parseName } from '../../core/names';
import { ReceivedTable, receivedTables } from '../catalog/publications';
import { Publication, type Subscription } from '../catalog/snapshot';
import { Judgement, Verdict } from '../schema/difference';
import { Schema } from '../schema/model';
import { Reading } from '../schema/read/reading';
import { childLinks, columnsOf, isPartitioned, tableOf } from '../schema/tables';
import { withoutLiterals } from '../schema/tidy';

/** What a subscription receives, and how. */
export interface Replication {
  tables: readonly ReceivedTable[];
  binary: boolean;
  bypassesRowSecurity?: boolean;
  /** Apply passes over their rows, until a refresh. */
  unsubscribed?: ReadonlySet<string>;
  /** All that the publisher has. Without them, each table counts as one publication's. */
  publications?: readonly Publication[];
  subscribed?: readonly string[];
}

export function replicationOf(
  publications: readonly Publication[],
  subscribed: readonly string[],
  subscriptions: readonly Subscription[] = [],
): Replication {
  return {
    tables: receivedTables(publications.filter(({ name }) => subscribed.includes(name))),
    binary: subscriptions.some(({ binary }) => binary),
    bypassesRowSecurity: subscriptions.length > 0 && subscriptions.every((each) => each.bypassesRowSecurity),
    publications,
    subscribed,
  };
}

/** One publication's entry for a table. */
export type Membership = ReceivedTable & { publication: string; subscribed: boolean };

/** A published table on its way to a subscriber. It is all that the model's rules look at. */
export interface Route
  extends Pick<Reading, Side | 'versions' | 'probed'>, Pick<Replication, 'bypassesRowSecurity' | 'unsubscribed'> {
  name: string;
  table: ReceivedTable;
  /** Of every publication that has the table, a partition of it, or a table that it is a partition of. */
  memberships: readonly Membership[];
}

export interface Fault extends Judgement {
  /** The objects to blame, if they differ between the sides. */
  about?: string[];
  /** The table or partition whose replica identity on the publisher is the cause. */
  identityOf?: string;
}

export type Rule = (route: Route) => Fault | undefined | false;

export const fault = (verdict: Verdict, reason: string, more: Partial<Fault> = {}): Fault => ({
  verdict,
  reason,
  ...more,
});

export const sendsRowChanges = ({ operations }: Pick<ReceivedTable, 'operations'>): boolean =>
  operations.includes('update') || operations.includes('delete');

/** A table with its partitions at every level. */
export function partitionTree(schema: Schema, name: string): string[] {
  const below = (parent: string): string[] =>
    childLinks(schema, parent).flatMap(({ props, relation }) => (props.bound && relation) || []);
  return [...closure([name], below)].filter((each) => tableOf(schema, each));
}

/** The tables that hold its rows. */
export function leavesOf(schema: Schema, name: string): string[] {
  return partitionTree(schema, name).filter((each) => !isPartitioned(schema, each));
}

/** Those of a table's columns that an expression names, as the server prints it. */
export function columnsIn(expression: string, schema: Schema, table: string): string[] {
  const words = withoutLiterals(expression).match(/(?<!::|[\w"])(?:(?:"[^"]*")+|[a-z_]\w*)(?![\w("])/g) ?? [];
  const named = new Set(words.filter((word) => word !== '""').map((word) => parseName(word)[0]));
  return columnsOf(schema, table)
    .map(({ facts }) => facts.column)
    .filter((column) => named.has(column));
}

export function takesAnyRow(schema: Schema, partitioned: string): boolean {
  return childLinks(schema, partitioned).some(
    ({ props }) => props.bound === 'DEFAULT' || props.bound?.startsWith('FOR VALUES WITH'),
  );
}
