import type { Node } from 'libpg-query';
import { closure, unique } from '../../core/collections';
import { foreseePublication, type ReceivedTable, receivedTables } from '../catalog/publications';
import type { Publication } from '../catalog/snapshot';
import { isSameFamily } from '../schema/conversion';
import type { Schema, SchemaObject } from '../schema/model';
import { isSame, sameDefinition } from '../schema/sameness';
import { isConversion, isRename, nodesIn, fieldsIn, wordsOf } from '../schema/syntax';
import {
  childLinks,
  type Column,
  type Inheritance,
  columnsOf,
  constantOf,
  type Default,
  familyOf,
  isKey,
  keysOf,
  lineageOf,
  partOf,
  tableOf,
} from '../schema/tables';
import type { State } from './tracker';

/** What is known of the subscribers. */
export interface Audience {
  /** The publications that they use. Without them, one of all tables is assumed beside those that the database has. */
  subscribed?: readonly string[];
  /** The oldest. */
  version: number;
  binary: boolean;
}

/** A table that a statement touches. Its OID is the embedded server's. */
export interface TableChange {
  oid: number;
  before?: string;
  after?: string;
  /** How its rows are sent: under its own name, or an ancestor's. */
  sent: { before?: ReceivedTable; after?: ReceivedTable };
}

export interface Delta {
  /** An object that has changed is in both. */
  removed: SchemaObject[];
  added: SchemaObject[];
}

/** What one DDL command did to the schema and the publications. */
export interface Change extends Delta {
  tables: TableChange[];
  renamedColumns: { before: Column; after: Column }[];
  /** In tables that were there before. */
  newColumns: Column[];
  droppedColumns: Column[];
  /** Columns whose stored values are converted, each with the USING that computes them. */
  retyped: { before: Column; after: Column; using?: Node; keepsValues: boolean }[];
  /** New columns whose old rows all got one value, which was worked out on the spot. */
  evaluated: Column[];
  /** Functions with a new body, which a check, an index or a generated column calls. */
  redefined: SchemaObject[];
  /** DEFAULT partitions that are sent, and take other rows now that a sibling has come or gone. */
  rebounded: number[];
  /** New columns whose old rows each got a value of their own. */
  volatile: Column[];
}

const ASSUMED = 'all tables';

export function publicationsOf(state: State, { subscribed }: Audience): Publication[] {
  return subscribed
    ? state.publications
    : [...state.publications, foreseePublication(ASSUMED, state.tableRows, undefined)];
}

export function receivedIn(state: State, audience: Audience): ReceivedTable[] {
  return receivedTables(
    publicationsOf(state, audience).filter(({ name }) => audience.subscribed?.includes(name) ?? true),
  );
}

function senderIn(state: State, audience: Audience): (oid: number) => ReceivedTable | undefined {
  const received = new Map(receivedIn(state, audience).map((table) => [table.oid, table]));
  const rows = new Map(state.tableRows.map((row) => [row.oid, row]));
  const senderOf = (oid: number | null | undefined): ReceivedTable | undefined =>
    oid ? (received.get(oid) ?? senderOf(rows.get(oid)?.parent)) : undefined;
  return (oid) => (rows.get(oid)?.permanent ? senderOf(oid) : undefined);
}

/** With their ancestors, and all that inherit from those. */
export const familiesOf = (schema: Schema, tables: readonly string[]): string[] =>
  unique(unique(tables.flatMap((table) => lineageOf(schema, table))).flatMap((table) => familyOf(schema, table)));

export function deltaOf(before: Schema, after: Schema): Delta {
  const differs = (object: SchemaObject, other: SchemaObject | undefined): boolean =>
    !other ||
    !isSame(object, other) ||
    (object.kind === 'column' && (object as Column).facts.position !== (other as Column).facts.position);
  return {
    removed: [...before].filter((object) => differs(object, after.get(object.key))),
    added: [...after].filter((object) => differs(object, before.get(object.key))),
  };
}

/** The tables whose rows meet these objects. */
function tablesMeeting(state: State, objects: readonly SchemaObject[]): number[] {
  const { schema, oids } = state;
  const types = objects.flatMap(({ key, kind, parent = '' }) =>
    kind === 'domain constraint' ? parent : key.startsWith('type ') ? key : [],
  );
  const users = closure(types, (key) => (key.startsWith('type ') ? keysOf(schema.dependents(key)) : []));
  const relations = [
    ...objects,
    ...[...users].flatMap((key) => schema.get(key) ?? []).filter(({ kind }) => kind === 'column'),
  ].map(({ relation }) => relation ?? '');
  return unique(relations)
    .flatMap((name) => lineageOf(schema, name))
    .flatMap((name) => oids.get(name) ?? []);
}

/** The DEFAULT partitions beside those that these objects attach, with their own partitions. */
const defaultsBeside = ({ schema, oids }: State, objects: readonly SchemaObject[]): number[] =>
  objects
    .flatMap((link) => (link.kind === 'inheritance' ? childLinks(schema, (link as Inheritance).facts.parent) : []))
    .filter(({ key, props }) => props.bound === 'DEFAULT' && !keysOf(objects).includes(key))
    .flatMap(({ relation = '' }) => familyOf(schema, relation))
    .flatMap((name) => oids.get(name) ?? []);

/** What calls a function for each row that apply writes. */
function callersOf(schema: Schema, key: string): SchemaObject[] {
  const users = closure([key], (each) =>
    schema.get(each)?.kind === 'function' ? keysOf(schema.dependents(each)) : [],
  );
  return [...users]
    .flatMap((each) => schema.get(each) ?? [])
    .filter(({ kind }) => ['constraint', 'domain constraint', 'index', 'column'].includes(kind));
}

const essenceOf = (table: ReceivedTable | undefined): string =>
  JSON.stringify(
    table && [table.oid, table.columns, table.rowFilter, table.operations.toSorted(), table.publishesGenerated],
  );

export function changeOf(before: State, after: State, node: Node, audience: Audience): Change {
  const delta = deltaOf(before.schema, after.schema);
  const senders = { before: senderIn(before, audience), after: senderIn(after, audience) };
  const commands = nodesIn(node, 'AlterTableCmd').filter(({ subtype }) => subtype === 'AT_AlterColumnType');
  const isRewritten = (oid: number): boolean => before.files.has(oid) && before.files.get(oid) !== after.files.get(oid);
  const isResent = (oid: number): boolean => essenceOf(senders.before(oid)) !== essenceOf(senders.after(oid));
  const redefined = delta.added.filter(
    ({ kind, key }) => kind === 'function' && before.schema.has(key) && callersOf(after.schema, key).length,
  );
  const rebounded = isRename(node)
    ? []
    : defaultsBeside(after, [...delta.removed, ...delta.added]).filter(senders.after);
  const oids = unique([
    ...rebounded,
    ...tablesMeeting(
      after,
      redefined.flatMap(({ key }) => callersOf(after.schema, key)),
    ),
    ...tablesMeeting(before, delta.removed),
    ...tablesMeeting(after, delta.added),
    ...tablesMeeting(
      after,
      [...after.names].flatMap(([oid, name]) =>
        isResent(oid) || isRewritten(oid) ? (tableOf(after.schema, name) ?? []) : [],
      ),
    ),
  ]);
  const tables = oids.map((oid) => ({
    oid,
    before: before.names.get(oid),
    after: after.names.get(oid),
    sent: { before: senders.before(oid), after: senders.after(oid) },
  }));
  const change: Change = {
    ...delta,
    tables,
    redefined,
    rebounded,
    renamedColumns: [],
    newColumns: [],
    droppedColumns: [],
    retyped: [],
    evaluated: [],
    volatile: [],
  };

  for (const table of tables.filter((each) => each.before && each.after)) {
    const old = new Map(columnsOf(before.schema, table.before).map((column) => [column.facts.position, column]));
    for (const column of columnsOf(after.schema, table.after)) {
      const was = old.get(column.facts.position);
      old.delete(column.facts.position);
      if (was && was.facts.column !== column.facts.column) change.renamedColumns.push({ before: was, after: column });
      const command = was && commands.find(({ name }) => name === column.facts.column);
      if (command) {
        const written = command.def && 'ColumnDef' in command.def ? command.def.ColumnDef.raw_default : undefined;
        // A cast through another type may round or cut.
        const types = [
          command.def && 'ColumnDef' in command.def ? command.def.ColumnDef : {},
          ...nodesIn(written, 'TypeCast'),
        ];
        const isDirect = unique(types.map(({ typeName }) => wordsOf(typeName?.names).at(-1))).length === 1;
        const using = isDirect && isConversion(written, column.facts.column) ? undefined : written;
        const keepsValues =
          !using && !nodesIn(written, 'FuncCall').length && isSameFamily(was.facts.baseType, column.facts.baseType);
        if (!keepsValues || !sameDefinition(was, column))
          change.retyped.push({ before: was, after: column, using, keepsValues });
      }
      if (was) continue;
      change.newColumns.push(column);
      const value = partOf<Default>(after.schema, column, 'default');
      if (column.props.generated || (value && constantOf(value) !== undefined)) continue;
      const isFilled =
        value ??
        partOf(after.schema, column, 'identity') ??
        (isRewritten(table.oid) && column.props.type !== column.facts.baseType);
      if (column.facts.missingValue !== null) change.evaluated.push(column);
      else if (isFilled && (isRewritten(table.oid) || tableOf(after.schema, table.after)?.props.partitionKey))
        change.volatile.push(column);
    }
    change.droppedColumns.push(...old.values());
  }
  return change;
}

const tablesWith = ({ tables }: Change, objects: readonly SchemaObject[]): number[] =>
  tables.flatMap(({ oid, before, after }) =>
    before && after && objects.some(({ relation }) => relation === after) ? oid : [],
  );

/** The tables whose primary key or replica identity it changes. */
export const rekeyedBy = (change: Change): number[] =>
  tablesWith(change, [...change.added, ...change.removed].filter(isKey));

/** The tables that it gives a column, or takes one from. */
export const reshapedBy = (change: Change): number[] =>
  tablesWith(change, [...change.newColumns, ...change.droppedColumns]);

/** The tables of which the publications then send other columns, rows or operations. */
export const republishedBy = ({ tables }: Change): number[] =>
  tables.flatMap(({ oid, before, after, sent }) =>
    before && after && essenceOf(sent.before) !== essenceOf(sent.after) ? oid : [],
  );

/** The tables, and the columns of other tables, that it drops. */
export function dropsOf({ removed, tables, droppedColumns }: Change): SchemaObject[] {
  const gone = new Set(tables.flatMap(({ before, after }) => (after ? [] : (before ?? []))));
  return [...removed.filter(({ kind, name }) => kind === 'table' && gone.has(name)), ...droppedColumns];
}

/** It drops a column, and adds one under the same name. */
export const replacesColumn = ({ newColumns, droppedColumns }: Change): boolean =>
  newColumns.some(({ key }) => keysOf(droppedColumns).includes(key));

/** The partitioned tables that lose rows by it, and send no TRUNCATE for that. */
export function truncatedInPart({ tables }: Change, node: Node): ReceivedTable[] {
  if (!('TruncateStmt' in node)) return [];
  const named = fieldsIn(node, 'relname');
  const roots = tables.flatMap(({ oid, sent: { after } }) =>
    after && after.oid !== oid && !named.includes(after.name) ? after : [],
  );
  return [...new Map(roots.map((root) => [root.oid, root])).values()];
}
