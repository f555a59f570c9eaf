import { parseName, qualify, quoteIdents } from '../../core/names';
import type { ReceivedTable } from '../catalog/publications';
import type { Judgement, Verdict } from './difference';
import type { SchemaObject } from './model';
import type { Reading } from './read/reading';
import { isSent, mirrors } from './scope';
import {
  childLinks,
  columnsOf,
  type Constraint,
  fillsItself,
  identityOf,
  keysOf,
  primaryKeyOf,
  type RowSecurity,
  tableOf,
  type Trigger,
} from './tables';
import { withoutLiterals } from './tidy';
/** A fault that comes from how a table's parts combine. */
export interface TableFault extends Judgement {
  /** The objects to blame, if they differ. */
  about: string[];
  unidentified?: string;
}

const fault = (verdict: Verdict, reason: string, about: string[] = []): TableFault => ({ verdict, reason, about });
const NO_EQUALITY = /^(json|xml|point|line|lseg|box|path|polygon|circle|jsonpath)(\[\])?$/;

function filterColumns(rowFilter: string, columns: string[]): string[] {
  const words = withoutLiterals(rowFilter).match(/(?<!::|[\w"])(?:(?:"[^"]*")+|[a-z_]\w*)(?![\w("])/g) ?? [];
  const named = new Set(words.filter((word) => word !== '""').map((word) => parseName(word)[0]));
  return columns.filter((column) => named.has(column));
}

/** These make the application's own UPDATE and DELETE fail. */
function publisherFault({ publisher }: Pick<Reading, 'publisher'>, table: ReceivedTable): TableFault | undefined {
  const name = qualify(table);
  const identity = identityOf(publisher, name);
  const fails = 'so UPDATE and DELETE fail on the publisher';
  if (!identity) {
    const reason = `It has no usable replica identity, ${fails}; add a primary key that is not deferrable, or set REPLICA IDENTITY.`;
    return { ...fault('rejects-writes', reason), unidentified: name };
  }
  if (table.columns && (identity === 'full' || identity.some((column) => !table.columns?.includes(column)))) {
    return fault(
      'rejects-writes',
      `Its column list does not cover its replica identity, ${fails}; publish those columns too.`,
    );
  }
  const all = columnsOf(publisher, name).map(({ facts }) => facts.column);
  const outside =
    identity === 'full' ? [] : filterColumns(table.rowFilter ?? '', all).filter((column) => !identity.includes(column));
  return outside.length
    ? fault(
        'rejects-writes',
        `Its row filter uses ${quoteIdents(outside)} outside the replica identity, ${fails}; widen the identity.`,
      )
    : undefined;
}

const LOOKUP_FAILS = 'so the next UPDATE or DELETE fails.';

/** Can the worker find the row that an UPDATE or DELETE is for? */
function lookupFault({ publisher, subscriber, versions }: Reading, table: ReceivedTable): TableFault | undefined {
  const name = qualify(table);
  const sent = identityOf(publisher, name);
  if (!sent) return undefined;
  const own = identityOf(subscriber, name);
  const key = Array.isArray(own) ? own : primaryKeyOf(subscriber, name);
  const isKey = (object: SchemaObject): boolean =>
    object.kind === 'replica identity' || (object as Constraint).props.type === 'p';
  const about = keysOf([...publisher.on(name), ...subscriber.on(name)].filter(isKey));
  const sentColumns = columnsOf(publisher, name)
    .filter((column) => isSent(column, table, versions.publisher))
    .map(({ facts }) => facts.column);
  if (key) {
    const unsent = key.filter((column) => !(sent === 'full' ? sentColumns : sent).includes(column));
    if (unsent.length) {
      return fault(
        'stops-apply',
        `The subscriber finds rows by ${quoteIdents(unsent)}, which the publisher does not send as the key, ${LOOKUP_FAILS}`,
        about,
      );
    }
    return undefined;
  }
  if (sent !== 'full') {
    const deferrable = subscriber.on<Constraint>(name, 'constraint').some(({ props }) => props.type === 'p');
    return deferrable && versions.subscriber >= 18
      ? fault(
          'silently-changes-data',
          "The subscriber's primary key is deferrable, so UPDATE and DELETE may be skipped without an error.",
          about,
        )
      : fault(
          'stops-apply',
          `The subscriber has no ${deferrable ? 'immediate ' : ''}key to find rows by, ${LOOKUP_FAILS}`,
          about,
        );
  }
  const columns = columnsOf(subscriber, name).filter(({ props }) => !props.generated);
  const incomparable = columns.find(({ facts }) => NO_EQUALITY.test(facts.baseType));
  if (incomparable) {
    const reason = `For lack of a key, rows are found by comparing all columns, and ${incomparable.props.type} has no equality, ${LOOKUP_FAILS}`;
    return fault('stops-apply', reason, [incomparable.key, ...about]);
  }
  const filled = columns.find(
    (column) => !sentColumns.includes(column.facts.column) && fillsItself(subscriber, column),
  );
  return (
    filled &&
    fault(
      'silently-changes-data',
      `Rows are found by comparing all columns, and ${filled.name} is filled on the subscriber only, so UPDATE and DELETE are skipped without an error.`,
      [filled.key],
    )
  );
}

function rowSecurityFault({ subscriber, versions }: Reading, name: string): TableFault | undefined {
  const [security] = subscriber.on<RowSecurity>(name, 'row security');
  const binds = security?.props.enabled && security.props.forced && !security.facts.ownerBypasses;
  return binds && versions.subscriber >= 16
    ? fault(
        'stops-apply',
        "Row security is forced on the table's owner, as whom apply runs, so the next change fails.",
        [security.key],
      )
    : undefined;
}

/** Apply runs with an empty search_path. */
function triggerFault({ subscriber }: Reading, name: string): TableFault | undefined {
  const unqualified =
    /\b(?:insert\s+into|delete\s+from|(?<!\b(?:for|do|key)\s+)update(?=\s+\S+\s+set\b)|(?<!\bdistinct\s+)from|join)\s+(?!pg_|new\b|old\b|only\b|lateral\b)("[^"]+"|\w+)\b(?![\w"]|\s*[.()])/i;
  for (const trigger of subscriber.on<Trigger>(name, 'trigger').filter(({ props }) => 'AR'.includes(props.firing))) {
    const routine = subscriber.get<SchemaObject<{ sql: string }>>(
      trigger.needs.find((need) => need.startsWith('function ')),
    );
    const sql = routine?.props.sql.replace(/--.*|'[^']*'/g, '') ?? '';
    const table = !/^ SET search_path /m.test(sql) && unqualified.exec(sql)?.[1];
    if (table) {
      return fault(
        'stops-apply',
        `Trigger ${trigger.facts.trigger} fires during apply and seems to name ${table} without its schema, which fails there; qualify the name.`,
        [trigger.key],
      );
    }
  }
  return undefined;
}

function partitionFault(reading: Reading, name: string): TableFault | undefined {
  const key = tableOf(reading.subscriber, name)?.props.partitionKey;
  const catchesAll = childLinks(reading.subscriber, name).some(
    ({ props }) => props.bound === 'DEFAULT' || props.bound?.startsWith('FOR VALUES WITH'),
  );
  const bounds = (schema: Reading['publisher']): string =>
    childLinks(schema, name)
      .map(({ props }) => props.bound)
      .sort()
      .join();
  const sameBounds =
    key === tableOf(reading.publisher, name)?.props.partitionKey &&
    bounds(reading.publisher) === bounds(reading.subscriber);
  return key && !catchesAll && !sameBounds && !mirrors(reading, name)
    ? fault(
        'stops-on-some-rows',
        'The subscriber partitions it in its own way and has no default partition, so a row that fits none fails.',
      )
    : undefined;
}

export function tableFaults(reading: Reading, table: ReceivedTable): TableFault[] {
  const name = qualify(table);
  if (!tableOf(reading.publisher, name)) return [];
  const identifies = table.operations.includes('update') || table.operations.includes('delete');
  const lookup = identifies && tableOf(reading.subscriber, name) && lookupFault(reading, table);
  const onSubscriber = tableOf(reading.subscriber, name)
    ? [
        lookup && { ...lookup, sparesInserts: true },
        rowSecurityFault(reading, name),
        triggerFault(reading, name),
        partitionFault(reading, name),
      ]
    : [];
  return [writeFault(reading, table), ...onSubscriber].flatMap((each) => each || []);
}

export function writeFault(reading: Pick<Reading, 'publisher'>, table: ReceivedTable): TableFault | undefined {
  if (!table.operations.includes('update') && !table.operations.includes('delete')) return undefined;
  // A partitioned table's own identity does not matter to writers; its partitions' does.
  return (table.partitioned ? leavesOf(reading, table) : [table])
    .map((leaf) => publisherFault(reading, leaf))
    .find(Boolean);
}

function leavesOf(reading: Pick<Reading, 'publisher'>, table: ReceivedTable): ReceivedTable[] {
  return childLinks(reading.publisher, qualify(table)).flatMap(({ relation = '' }) => {
    const [schema = '', name = ''] = parseName(relation);
    const child = { ...table, schema, name };
    return tableOf(reading.publisher, relation)?.props.partitionKey ? leavesOf(reading, child) : child;
  });
}
