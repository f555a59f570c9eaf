import { Side } from '../../core/error';
import { quoteIdents } from '../../core/names';
import { ReceivedTable } from '../catalog/publications';
import { PublishedOperation, Snapshot } from '../catalog/snapshot';
import { ColumnProps, columnsOf } from '../schema/tables';
import { fault, Route, Rule } from './route';

// What the publisher sends. The rules follow pgoutput.c and logicalrep_should_publish_column in proto.c.

export function sendsColumn(
  { columns, publishesGenerated }: Pick<ReceivedTable, 'columns' | 'publishesGenerated'>,
  name: string,
  generated: ColumnProps['generated'],
  publisherVersion: number,
): boolean {
  const listed = columns?.includes(name);
  if (!generated) return listed ?? true;
  return publisherVersion >= 18 && generated === 'STORED' && (listed ?? publishesGenerated);
}

export function sentColumns(
  { publisher, versions, name }: Pick<Route, 'publisher' | 'versions' | 'name'>,
  table: ReceivedTable,
): string[] {
  return columnsOf(publisher, name)
    .filter(({ facts, props }) => sendsColumn(table, facts.column, props.generated, versions.publisher))
    .map(({ facts }) => facts.column);
}

export const OPERATIONS_PUBLISHED: readonly PublishedOperation[] = ['insert', 'update', 'delete', 'truncate'];

export function omittedOperations({ operations }: Pick<ReceivedTable, 'operations'>): PublishedOperation[] {
  return OPERATIONS_PUBLISHED.filter((operation) => !operations.includes(operation));
}

export const sendsNoRows = ({ operations }: Pick<ReceivedTable, 'operations'>): boolean =>
  operations.every((operation) => operation === 'truncate');

/** The publisher converts text to the subscriber's encoding, and fails on a character that it lacks. */
export function narrowsEncoding({ publisher, subscriber }: Record<Side, Snapshot>): string | undefined {
  const [from, to] = [publisher.server.encoding, subscriber.server.encoding];
  const holdsAll =
    from === to || to === 'SQL_ASCII' || (from === 'SQL_ASCII' ? /^(LATIN|ISO_|WIN|KOI)/.test(to) : to === 'UTF8');
  return holdsAll ? undefined : `Not all text in the publisher's encoding ${from} can be held in ${to}.`;
}

export const columnListsClash: Rule = (route) => {
  const [first, ...others] = route.memberships.filter(({ subscribed, oid }) => subscribed && oid === route.table.oid);
  const list = (table: ReceivedTable): string => quoteIdents(sentColumns(route, table));
  const other = first && others.find((each) => list(each) !== list(first));
  return (
    other &&
    fault(
      'stops-apply',
      `Publications ${first.publication} and ${other.publication} send different columns of it, so the publisher fails on the next change; give both the same column list.`,
    )
  );
};
