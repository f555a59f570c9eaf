import { append, groupBy } from '../../../core/collections';
import { LensError } from '../../../core/error';
import type { Lsn } from '../../../core/lsn';
import { qualify, quoteIdent } from '../../../core/names';
import { searchKeyOf } from '../../model/lookup';
import { type Step, subscriberStep } from '../../plan/plan';
import { convert, holdsEveryValue } from '../../schema/conversion';
import type { SchemaDiff } from '../../schema/diff';
import { kindOf } from '../../schema/kinds';
import { possibleRelabelling } from '../../schema/kinds/enum';
import { bothSections, migrate } from '../../schema/migration/migrate';
import { memberKey, relationKey, Schema } from '../../schema/model';
import { applyMove, moveStatements } from '../../schema/move';
import { applyRename, type Rename, renameStatement } from '../../schema/rename';
import { type Column, familyOf, fillsItself, partitionRoot, tableOf } from '../../schema/tables';
import { buildTarget } from '../../schema/target';
import type { Shape } from '../../stepping/backlog';
import type { MovedTable } from './moves';
import { likeTheirParents } from './newPartitions';
import { liftedRules, prerequisites } from './opening';
import { type SentColumn, ShapeEdits } from './shapeEdits';

// A Relation message does not say where DDL ran, only that it was after the last change of the old shape and before the
// first of the new. Anywhere in between will do, so DDL goes just before the transaction that first has the new shape.
// When one transaction has both, the table keeps the columns of both until it has passed.

/** DDL to run with the subscriber standing at an LSN; without one, where it stands now. */
export interface Stage {
  at?: Lsn;
  steps: Step[];
}

export interface StageOptions {
  drop: boolean;
  renames: readonly Rename[];
  /** The diff knows these tables by their new names. */
  moves?: readonly MovedTable[];
  sentColumns: (shape: Shape) => SentColumn[];
}

/** A new table gets these once it has been copied. */
const AFTER_COPY = /^(foreign key|trigger|rule|policy|row security)$/;

export class Stages {
  readonly stages: Stage[] = [];
  readonly notes: string[] = [];
  readonly possibleRenames: Rename[] = [];
  readonly renamed: Rename[] = [];
  /** By the table that they come from: columns whose values in old rows may not be the publisher's. */
  readonly added = new Map<string, string[]>();
  /** Tables whose rows the plan's DDL may leave other than the publisher's. */
  readonly doubtful = new Set<string>();
  /** What we made only for the backlog's sake, and so may remove without being asked. */
  readonly temporary = new Set<string>();
  /** Columns of tables without a key that must go, and may not. While they stay, apply finds no row to update or delete. */
  readonly inTheWay = new Set<string>();
  /** Changed rules that go first, and come back at the end. */
  readonly suspended: string[] = [];
  schema: Schema;
  /** By its last name, what a table that moves is called on the subscriber at this point of the plan. */
  private readonly called: Map<string, string>;

  constructor(
    private readonly diff: SchemaDiff,
    private readonly options: StageOptions,
  ) {
    this.schema = diff.current;
    this.called = new Map(options.moves?.map(({ from, to }) => [to, from]));
  }

  private moveTable(table: string, to: string, at: Lsn): void {
    const from = this.called.get(table) ?? to;
    if (from === to) return;
    this.stages.push({
      at,
      steps: [subscriberStep(`Follow ${from}, which became ${to}`, moveStatements({ from, to }))],
    });
    this.called.set(table, to);
  }

  /** For moves that no row came after. */
  finishMoves(at: Lsn): void {
    for (const table of this.called.keys()) this.moveTable(table, table, at);
  }

  private moveTo(target: Schema, at: Lsn | undefined): void {
    const asCalled = (schema: Schema): Schema =>
      [...this.called].reduce((each, [from, to]) => applyMove(each, { from, to }), schema);
    const sections = migrate(asCalled(this.schema), asCalled(target), this.diff.reading.versions.subscriber);
    const steps = bothSections(sections);
    if (steps.length) this.stages.push({ at, steps });
    this.schema = target;
  }

  /** Creates what is missing, and lifts rules that the publisher does not have. Neither can come too early. */
  prepare(): void {
    const { diff } = this;
    const chosen = [...prerequisites(diff), ...liftedRules(diff)];
    const { schema } = buildTarget(diff, chosen, false);
    this.notes.push(...chosen.flatMap(({ id }) => possibleRelabelling(diff.current.get(id), diff.wanted.get(id))));
    for (const { id, kind, name, change } of chosen)
      if (change === 'extra' && diff.wanted.has(id) && !schema.has(id)) this.suspended.push(`${kind} ${name}`);
    const early = new Schema([...schema].filter(({ key, kind }) => diff.current.has(key) || !AFTER_COPY.test(kind)));
    this.moveTo(likeTheirParents(early, diff.current), undefined);
  }

  /**
   * Partitions that are published under their own names change shape together, though each shows it only with its next
   * row. So a shape follows the newest one of its whole tree.
   */
  private acrossPartitions(shapes: readonly Shape[]): Shape[] {
    const { publisher } = this.diff.reading;
    const newest = new Map<string, Shape>();
    return shapes.map((shape) => {
      const root = partitionRoot(this.schema, shape.table);
      if (root === shape.table || (tableOf(publisher, shape.table) && partitionRoot(publisher, shape.table) !== root))
        return shape;
      const before = newest.get(root);
      const columns = (some: Shape): string =>
        this.options
          .sentColumns(some)
          .map(({ name, type }) => `${name} ${type}`)
          .sort()
          .join();
      const goesOn = before && columns(before) === columns(shape) && before.last.endLsn > shape.last.endLsn;
      newest.set(root, goesOn ? before : shape);
      return { ...shape, previous: before && { ...before, table: shape.table } };
    });
  }

  follow(shapes: readonly Shape[]): void {
    const lastNames = new Map(this.options.moves?.map(({ oid, to }) => [oid, to]));
    const settled = (shape: Shape): Shape => ({ ...shape, table: lastNames.get(shape.relation.oid) ?? shape.table });
    const named = shapes.map((shape) => ({ ...settled(shape), previous: shape.previous && settled(shape.previous) }));
    const split = shapes.find(
      ({ table, relation, previous, first }) =>
        lastNames.has(relation.oid) && previous?.last === first && previous.table !== table,
    );
    if (split)
      throw new LensError(
        'refused',
        `Transaction ${split.first.xid} writes to ${split.previous?.table} both before and after it became ${split.table}, so apply needs both names at once; create ${split.table} on the subscriber, refresh the subscription, and drop the old table.`,
      );
    for (const [transaction, group] of groupBy(this.acrossPartitions(named), (shape) => shape.first)) {
      const afterwards: ((edits: ShapeEdits) => void)[] = [];
      for (const shape of group) {
        this.moveTable(shape.table, qualify(shape.relation), transaction.commitLsn);
        this.rename(shape);
        this.edit(transaction.commitLsn, (edits) => this.fit(shape, edits, afterwards));
      }
      for (const change of afterwards) this.edit(transaction.endLsn, change);
    }
  }

  private edit(at: Lsn, change: (edits: ShapeEdits) => void): void {
    const edits = new ShapeEdits(this.schema, this.diff.wanted);
    change(edits);
    const { after } = edits;
    if (after !== this.schema) this.moveTo(after, at);
  }

  private rename(shape: Shape): void {
    const { previous, first } = shape;
    const table = partitionRoot(this.schema, shape.table);
    const sent = this.options.sentColumns(shape);
    const own = (name: string): Column | undefined => this.schema.get<Column>(memberKey('column', table, name));
    const vanished = previous
      ? this.options.sentColumns(previous).map(({ name }) => name)
      : this.schema
          .on<Column>(table, 'column')
          .filter(({ key }) => !this.diff.reading.publisher.has(key))
          .map(({ facts }) => facts.column);
    for (const column of sent.filter(({ name }) => !own(name))) {
      const sources = vanished.filter((name) => own(name) && !sent.some((other) => other.name === name));
      const confirmed = this.options.renames.find(
        ({ table: name, from, to }) => name === table && to === column.name && sources.includes(from),
      );
      // With rows under both names in one transaction there is no moment for it; the values are fetched afterwards.
      if (confirmed && previous?.last !== first) {
        this.stages.push({
          at: first.commitLsn,
          steps: [
            {
              side: 'subscriber',
              statements: [renameStatement({ ...confirmed, table: this.called.get(table) ?? table })],
              transactional: true,
              hazards: [],
            },
          ],
        });
        this.schema = applyRename(this.schema, this.diff.wanted, confirmed);
      } else if (!confirmed) {
        for (const from of sources.filter((name) => own(name)?.props.type === column.type))
          this.possibleRenames.push({ table, from, to: column.name });
      }
      if (confirmed) this.renamed.push(confirmed);
    }
  }

  private finalName(partition: string, name: string): string {
    const table = partitionRoot(this.schema, partition);
    return this.options.renames.reduce(
      (now, rename) => (rename.table === table && rename.from === now ? rename.to : now),
      name,
    );
  }

  /** Before 13, or where it is VIRTUAL, the column is dropped and added again. */
  private dropExpression(own: Column, edits: ShapeEdits): void {
    if (this.diff.wanted.get<Column>(own.key)?.props.generated !== null) return;
    const plain = { ...own, props: { ...own.props, generated: null } };
    const isEmptied = !kindOf(own).alterable?.(own, plain, this.diff.reading.versions.subscriber);
    if (isEmptied && !this.options.drop) {
      this.notes.push(
        `Left ${own.name} generated: making it plain would drop the column first, which must be asked for.`,
      );
      return;
    }
    append(this.added, edits.originOf(own.relation ?? '', own.facts.column), own.facts.column);
    edits.dropExpression(own, isEmptied);
  }

  private fit(shape: Shape, edits: ShapeEdits, afterwards: ((edits: ShapeEdits) => void)[]): void {
    const { table, previous } = shape;
    const sent = this.options.sentColumns(shape);
    const earlier = previous?.table === table ? this.options.sentColumns(previous) : undefined;
    const sharesTransaction = previous?.last === shape.first;
    const ignored = new Set(this.diff.ignored.map(({ id }) => id));
    const isIgnored = (name: string): boolean =>
      ignored.size > 0 && edits.sharing(table, name).some((each) => ignored.has(memberKey('column', each, name)));
    if (!tableOf(this.schema, table)) {
      edits.addTable(table);
      this.temporary.add(relationKey(table));
    }
    for (const column of sent) {
      const own = this.schema.get<Column>(memberKey('column', table, column.name));
      const before = earlier?.find(({ name }) => name === column.name);
      const finalName = this.finalName(table, column.name);
      const root = edits.originOf(table, column.name);
      if (
        !own ||
        (earlier && !before && !this.renamed.some((rename) => rename.table === root && rename.to === column.name))
      )
        append(this.added, root, finalName);
      if (own?.props.generated && !isIgnored(column.name)) this.dropExpression(own, edits);
      if (!own) {
        edits.addColumn(table, column, finalName);
        const family = familyOf(this.schema, root);
        if (!family.some((each) => this.diff.wanted.has(memberKey('column', each, finalName))))
          for (const each of family) this.temporary.add(memberKey('column', each, column.name));
      } else if (own.props.type !== column.type && !isIgnored(column.name)) {
        // A domain may reject what its base type holds.
        const isDomain = own.needs.some((need) => this.schema.get(need)?.kind === 'domain');
        const holds = !isDomain && holdsEveryValue(column.type, own.facts.baseType);
        const changesHere = before && before.type !== column.type;
        if (holds && !changesHere) continue;
        if (convert(own.facts.baseType, column.type).alters && !this.options.drop) {
          this.notes.push(
            `Left ${own.name} as ${own.props.type}: making it ${column.type} would destroy detail, which must be asked for.`,
          );
          continue;
        }
        this.doubtful.add(root);
        if (holds && sharesTransaction) afterwards.push((later) => later.retype(table, column));
        else edits.retype(table, column);
      }
    }
    edits.rekey(table, sent, shape.relation.identity === 'full');
    const wasSent = ({ facts }: Column): boolean => earlier?.some(({ name }) => name === facts.column) ?? false;
    for (const own of edits.columns(table).filter(({ facts }) => !sent.some(({ name }) => name === facts.column))) {
      edits.relax(own);
      // Without a key, apply compares every column, and so finds no row that has a value in this one.
      const hidesRows =
        shape.relation.identity === 'full' &&
        !searchKeyOf(this.schema, table) &&
        !own.props.generated &&
        (wasSent(own) || this.diff.reading.probed.filled.has(own.key) || fillsItself(this.schema, own));
      const leaves =
        (wasSent(own) || (hidesRows && !this.diff.reading.publisher.has(own.key))) && !isIgnored(own.facts.column);
      if (!leaves) continue;
      if (!this.options.drop && !this.temporary.has(own.key)) {
        if (hidesRows) this.inTheWay.add(own.name);
        continue;
      }
      if (hidesRows) this.doubtful.add(table);
      if (hidesRows && this.diff.reading.probed.comparesDropped)
        this.notes.push(
          `${table} has no key, and the subscriber's minor release also compares dropped columns, so once ${quoteIdent(own.facts.column)} is dropped its updates and deletes are skipped; update the subscriber first, or resync the table afterwards.`,
        );
      const drop = (some: ShapeEdits): void => {
        if (!some.drop(own))
          this.notes.push(
            `Column ${quoteIdent(own.facts.column)} of ${table} is still in use, so it is only relaxed at that point.`,
          );
      };
      if (sharesTransaction) afterwards.push(drop);
      else drop(edits);
    }
  }
}
