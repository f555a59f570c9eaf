import { closure, groupBy } from '../../../core/collections';
import { hasCode } from '../../../core/error';
import { qualify } from '../../../core/names';
import { slotOf } from '../../catalog/snapshot';
import type { Sessions } from '../../connection/sessions';
import type { Step } from '../../plan/plan';
import { holdsEveryValue } from '../../schema/conversion';
import { diffInScope, diffWith, type SchemaDiff } from '../../schema/diff';
import type { Difference } from '../../schema/difference';
import { renameIndexes } from '../../schema/indexRename';
import { isBuiltByPartition } from '../../schema/kinds/index';
import { bothSections, migrate, migrationUnits, type Unit } from '../../schema/migration/migrate';
import { memberKey, relationKey, Schema, type SchemaObject } from '../../schema/model';
import { isInvalidIndex } from '../../schema/scope';
import {
  childLinks,
  type Column,
  columnsOf,
  type Constraint,
  isPartitioned,
  keysOf,
  parentLinks,
  tableOf,
} from '../../schema/tables';
import { buildTarget } from '../../schema/target';
import { Backlog, type Shape } from '../../stepping/backlog';
import { pendingFrom } from '../../stepping/position';
import { barrier, flushedLsn } from '../../subscription/barrier';
import { type SentColumn, sentColumnsOf, ShapeEdits } from '../catchUp/shapeEdits';
import { Stages } from '../catchUp/stages';
import type { SetupRequest, Subject } from './subject';

// While tables are still copying, apply cannot be stopped at an LSN. So DDL that the publisher ran meanwhile comes across
// in three moves: the tables are opened to rows of every shape in the backlog, the rows are verified and mended once it
// has passed, and only then do the tables take their final form.

/** An index, which may be built once these tables are ready. */
export interface IndexBuild {
  after: string[];
  steps: Step[];
}

export interface SchemaWork {
  diff: SchemaDiff;
  /** The subscriber's schema once all of this has run. */
  target: Schema;
  beforeCopy: Step[];
  indexes: IndexBuild[];
  afterCopy: Step[];
  notes: string[];
}

/** The shapes of the rows that wait. A subscription that keeps up has none that matter. */
async function pendingShapes(sessions: Sessions, { publisher, subscriber, subscription }: Subject): Promise<Shape[]> {
  if (!subscription?.enabled || !slotOf(subscription, publisher)) return [];
  const view = { publisher, subscriber, subscription };
  try {
    await barrier(sessions, view, 1000);
    return [];
  } catch (error) {
    if (!hasCode(error, 'timeout', 'refused')) throw error;
  }
  const backlog = new Backlog(subscription, pendingFrom(view));
  await backlog.extend(sessions, await flushedLsn(sessions.publisher));
  return backlog.shapes;
}

/** The set-up's own tables, with their partitions. Where it brings the whole subscription, their parents are its own too. */
function ownTables({ own, entry }: Subject, { wanted }: SchemaDiff): Set<string> {
  const parents = (name: string): string[] =>
    entry.tables ? [] : parentLinks(wanted, name).map(({ facts }) => facts.parent);
  return closure(closure(own.map(qualify), parents), (name) =>
    childLinks(wanted, name).flatMap(({ relation, props }) => (props.bound && relation) || []),
  );
}

/** What is not the set-up's business stays: whatever only the subscriber has, and the tables that were there before. */
export function ownDifferences(subject: Subject, diff: SchemaDiff): Difference[] {
  const tables = ownTables(subject, diff);
  const keys = new Set([...tables].map(relationKey));
  return diff.differences.filter(({ id, kind, change, relation = '' }) => {
    // What a new partition inherits can only go with its parent's.
    const parent = parentLinks(diff.current, relation)[0]?.facts.parent;
    if (change === 'extra' && kind === 'column' && parent !== undefined && !tables.has(parent)) return false;
    if (tables.has(relation) || change === 'extra') return tables.has(relation);
    return !subject.entry.tables || (change === 'missing' && diff.wanted.get(id)?.needs.some((need) => keys.has(need)));
  });
}

/** A filtered table lacks rows that others point at. */
function unenforceableKeys({ replication }: Subject, { wanted, current }: SchemaDiff): SchemaObject[] {
  const partial = new Set(replication.tables.filter(({ rowFilter }) => rowFilter).map(qualify));
  return [...wanted].filter(
    ({ kind, key, facts }) =>
      kind === 'foreign key' && !current.has(key) && partial.has((facts as { referenced: string }).referenced),
  );
}

function admit(schema: Schema, wanted: Schema, table: string, sent: SentColumn[]): Schema {
  const edits = new ShapeEdits(schema, wanted);
  if (!tableOf(schema, table)) edits.addTable(table);
  for (const column of sent) {
    const own = schema.get<Column>(memberKey('column', table, column.name));
    if (!own) edits.addColumn(table, column, column.name);
    else if (own.props.type !== column.type && !holdsEveryValue(column.type, own.facts.baseType))
      edits.retype(table, holdsEveryValue(own.facts.baseType, column.type) ? column : { ...column, type: 'text' });
  }
  for (const own of edits.columns(table)) if (!sent.some(({ name }) => name === own.facts.column)) edits.relax(own);
  return edits.after;
}

/** The subscriber's schema, opened to the backlog's rows and to those that the publisher writes now. */
async function lenientSchema(sessions: Sessions, subject: Subject, diff: SchemaDiff, shapes: Shape[]): Promise<Schema> {
  const sentColumns = await sentColumnsOf(sessions.publisher, shapes);
  const stages = new Stages(
    { ...diff, differences: ownDifferences(subject, diff).filter(({ id }) => !isInvalidIndex(diff.current.get(id))) },
    { drop: false, renames: [], sentColumns },
  );
  stages.prepare();
  let { schema } = stages;
  for (const shape of shapes) schema = admit(schema, diff.wanted, shape.table, sentColumns(shape));
  // A table has one key at a time. If a later shape has another, apply stops there, and the next round changes it.
  for (const [table, [first]] of groupBy(shapes, (shape) => shape.table)) {
    const edits = new ShapeEdits(schema, diff.wanted);
    if (first) edits.rekey(table, sentColumns(first), first.relation.identity === 'full');
    schema = edits.after;
  }
  for (const table of subject.own.map(qualify).filter((name) => tableOf(diff.wanted, name))) {
    const columns = columnsOf(diff.wanted, table).filter(({ props }) => !props.generated);
    schema = admit(
      schema,
      diff.wanted,
      table,
      columns.map(({ props, facts }) => ({ name: facts.column, type: props.type, key: false })),
    );
  }
  return schema;
}

/** Takes out the indexes that need nothing else from post-data. DDL on a table that is being copied can deadlock. */
function splitIndexes(units: Unit[], target: Schema): Pick<SchemaWork, 'indexes' | 'afterCopy'> {
  const early = new Map<Unit, IndexBuild>();
  const later = new Set(units);
  const isIndex = (object: SchemaObject): boolean =>
    (object.kind === 'index' || (object.kind === 'constraint' && (object as Constraint).props.type !== 'c')) &&
    tableOf(target, object.relation) !== undefined &&
    (!isPartitioned(target, object.relation) || isBuiltByPartition(object, target));
  for (const unit of units) {
    const earlier = unit.after.filter((other) => later.has(other));
    if (!unit.objects.every(isIndex) || !earlier.every((other) => early.has(other))) continue;
    const tables = closure(
      unit.objects.map(({ relation = '' }) => relation),
      (name) => parentLinks(target, name).map(({ facts }) => facts.parent),
    );
    early.set(unit, {
      after: [...tables, ...earlier.flatMap((other) => early.get(other)?.after ?? [])],
      steps: unit.steps,
    });
  }
  return { indexes: [...early.values()], afterCopy: units.flatMap((unit) => (early.has(unit) ? [] : unit.steps)) };
}

export async function readSchemaWork(sessions: Sessions, subject: Subject, request: SetupRequest): Promise<SchemaWork> {
  const { entry, replication } = subject;
  const started = subject.unsubscribed.length < subject.own.length;
  const isOwn = ({ table }: Shape): boolean => !entry.tables || entry.tables.includes(table);
  const shapes = started ? (await pendingShapes(sessions, subject)).filter(isOwn) : [];
  const scope = {
    scope: entry.wholeDatabase ? 'the whole database' : `publication ${entry.publication}`,
    replication,
  };
  const read = await diffInScope(sessions, scope, {
    all: entry.wholeDatabase,
    privileges: entry.privileges,
    ignored: request.ignored,
    inFull: shapes.map(({ table }) => table),
  });
  const renamed = renameIndexes(read.current, read.wanted, ownDifferences(subject, read));
  const full = diffWith(read, renamed.schema, request.ignored);
  const unenforceable = unenforceableKeys(subject, full);
  const leftOut = new Set(keysOf(unenforceable));
  const diff = {
    ...full,
    wanted: new Schema([...full.wanted].filter(({ key }) => !leftOut.has(key))),
    differences: full.differences.filter(({ id }) => !leftOut.has(id)),
  };
  const target = buildTarget(diff, ownDifferences(subject, diff), request.drop ?? false);
  const notes = [
    ...target.notes,
    ...unenforceable.map(({ name }) => `Left out foreign key ${name}: a row filter keeps back rows that it points at.`),
  ];
  const version = diff.reading.versions.subscriber;
  const lenient = started ? await lenientSchema(sessions, subject, diff, shapes) : diff.current;
  // Dropping an index that a stopped build has left waits for the copies too, and apply may be waiting for this DDL.
  const isLeftover = ({ objects }: Unit): boolean => objects.every(isInvalidIndex);
  const units = groupBy(migrationUnits(lenient, target.schema, version), (unit) =>
    isLeftover(unit) ? 'post-data' : unit.section,
  );
  const preData = units.get('pre-data')?.flatMap(({ steps }) => steps) ?? [];
  const postData = units.get('post-data') ?? [];
  const opening = [...renamed.steps, ...bothSections(migrate(diff.current, lenient, version))];
  if (started && preData.length)
    return {
      diff,
      target: target.schema,
      notes,
      beforeCopy: opening,
      indexes: [],
      afterCopy: [...preData, ...postData.flatMap(({ steps }) => steps)],
    };
  return {
    diff,
    target: target.schema,
    notes,
    beforeCopy: [...opening, ...preData],
    ...splitIndexes(postData, target.schema),
  };
}
