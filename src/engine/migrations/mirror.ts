import type { Node } from 'libpg-query';
import { closure, unique } from '../../core/collections';
import { LensError } from '../../core/error';
import { quoteLiteral } from '../../core/names';
import type { Edit } from '../catalog/migrationEntry';
import { CANONICAL_SETTINGS } from '../connection/session';
import { VERDICTS } from '../schema/difference';
import { statementsBetween } from '../schema/migration/migrate';
import { Schema, type KindName, type SchemaObject } from '../schema/model';
import { whyUnsupported, type Abilities } from '../schema/read/abilities';
import { fieldsIn, isAboutPublication, isRename, nodesIn, typeOf } from '../schema/syntax';
import { columnsOf, type Column, keysOf, tableOf } from '../schema/tables';
import { asAuthor } from '../subscription/authorSettings';
import { adopting, type Settings } from '../subscription/settings';
import { Closing } from './closing';
import { isUnchecked, type Draft } from './edits';
import { changeOf, replacesColumn, type Audience } from './effect';
import { makesRows, type Command } from './rehearsed';
import { Scratch, type Failure } from './scratch';
import { sendingUnder } from './sending';
import { shareOf, type Passage, type Share } from './share';
import { UNPROBED, type Harm, harmsOf, Judge, placeholderFor } from './timing';
import type { State } from './tracker';

// Puts the publisher's edits into one subscriber's SQL, and tries each on the embedded server, which has that
// subscriber's schema. The file's own words are used where they fit; otherwise the edit is generated from its effect.

export interface Mirrored extends Passage {
  share: Share;
  /** For each draft. */
  edits: Pick<Edit, 'sql' | 'settings' | 'bare' | 'closing'>[];
  notes: string[];
  /** What some rows may meet, and did not before. */
  risks: string[];
}

export interface Subscriber {
  /** For messages. */
  name: string;
  audience: Audience;
  /** Its own subscribers, if it has any. */
  below?: Audience;
  abilities: Abilities;
}

/** What is known of the files as a whole. */
export interface Circumstances {
  /** The settings that they start with. */
  login: Settings;
  truncates: boolean;
}

/** These change what no object of a schema shows. Anything else without an effect concerns a temporary table, or nothing. */
const UNSEEN =
  /^(Grant|AlterDefaultPrivileges|AlterOwner|Comment|SecLabel|Create(OpClass|OpFamily|Conversion|Am|Transform)|AlterOpFamily)Stmt$/;
const isUnseen = (node: Node): boolean =>
  UNSEEN.test(typeOf(node)) ||
  nodesIn(node, 'AlterTableCmd').some(({ subtype }) => subtype === 'AT_ChangeOwner') ||
  ('DropStmt' in node && /OPCLASS|OPFAMILY|CONVERSION|ACCESS_METHOD|TRANSFORM/.test(node.DropStmt.removeType ?? ''));

/** They go with their table or column, whoever made them. */
const TRIFLES = new Set<KindName>([
  'index',
  'statistics',
  'default',
  'not null',
  'constraint',
  'cluster',
  'sequence owner',
]);

/** With the values that the publisher's old rows got, by column. */
export const withValues = (sql: string, values: Record<string, string>): string =>
  Object.entries(values).reduce(
    (text, [column, value]) => text.replaceAll(quoteLiteral(placeholderFor(column)), () => quoteLiteral(value)),
    sql,
  );

/** Leaves out, over and over, what needs something that is not there. */
function pruned(objects: ReadonlyMap<string, SchemaObject>, before: Schema): Schema {
  const schema = new Schema(objects.values());
  const lacking = [...schema].filter(({ key, needs }) =>
    needs.some((need) => !objects.has(need) && (before.has(need) || !before.has(key))),
  );
  const gone = closure(keysOf(lacking), (key) => keysOf(schema.dependents(key)));
  return new Schema([...schema].filter(({ key }) => !gone.has(key)));
}

class Mirror {
  readonly notes: string[] = [];
  private readonly closing: Closing;

  constructor(
    private readonly scratch: Scratch,
    private readonly subscriber: Subscriber,
    private readonly share: Share,
    private readonly files: Circumstances,
    public state: State,
  ) {
    this.closing = new Closing(share.sendingOf, files.truncates, subscriber.abilities.version);
  }

  private refuse({ edit }: Draft, why: string): never {
    throw new LensError('refused', `${edit.place} cannot be made on ${this.subscriber.name}: ${why}.`);
  }

  /** Does the subscriber get this object? */
  private isWanted(command: Command, object: SchemaObject): boolean {
    const table = command.tables.find(
      ({ before, after }) => object.relation && [before, after].includes(object.relation),
    );
    if (object.kind === 'user mapping' || (table && !this.share.wanted.has(table.oid))) return false;
    if (this.state.schema.has(object.key)) return true;
    if (object.kind !== 'column') return !this.checksUnsent(command, object);
    const isNew = !command.renamedColumns.some(({ after }) => after.key === object.key);
    return !isNew || this.share.sendingOf(command, object as Column) !== 'never';
  }

  private checksUnsent(command: Command, object: SchemaObject): boolean {
    if (!['never', 'for a while'].includes(sendingUnder(object, command, this.share.sendingOf))) return false;
    const isRenamed =
      isRename(command.node) &&
      command.removed.some(({ kind, key }) => kind === object.kind && this.state.schema.has(key));
    return !isRenamed;
  }

  /** What the subscriber lacks of tables that the publisher had already, and that it gets only now. */
  private lacking(command: Command): SchemaObject[] {
    const { schema } = this.state;
    const isPublishing = isAboutPublication(command.node);
    const own = command.tables
      .filter(({ oid, before, after }) => before && after && this.share.wanted.has(oid))
      .flatMap(({ before, after }) => {
        if (!tableOf(schema, before)) return command.slice.on(after);
        const columns = isPublishing ? columnsOf(command.slice, after).filter(({ key }) => !schema.has(key)) : [];
        return columns.flatMap((column) => [column, ...command.slice.children(column.key)]);
      });
    return [...own, ...this.closing.neededBy(command, schema)].filter((object) => this.isWanted(command, object));
  }

  private generate(draft: Draft, command: Command, lacking: readonly SchemaObject[]): string[] {
    const { schema } = this.state;
    const { added, removed } = draft.half ?? command;
    const objects = new Map([...schema].map((object) => [object.key, object]));
    for (const object of removed) if (this.isWanted(command, object)) objects.delete(object.key);
    const coming = [...lacking, ...added].filter(
      (each) => this.isWanted(command, each) && !this.closing.defers(command, each),
    );
    // Types and sequences that were of no use here so far.
    const isLacked = (key: string): boolean =>
      !schema.has(key) && !tableOf(command.slice, command.slice.get(key)?.relation);
    const needs = closure(keysOf(coming), (key) =>
      [
        ...(command.slice.get(key)?.needs ?? []),
        ...(key.startsWith('type ') ? keysOf(command.slice.children(key)) : []),
      ].filter(isLacked),
    );
    for (const object of [...[...needs].flatMap((key) => command.slice.get(key) ?? []), ...coming]) {
      const { facts } = object as Column;
      const awaitsValue = object.kind === 'column' && draft.edit.values.some(({ column }) => column === facts.column);
      objects.set(object.key, {
        ...object,
        ...{ owner: schema.get(object.key)?.owner, grants: schema.get(object.key)?.grants },
        facts: awaitsValue ? { ...facts, missingValue: placeholderFor(facts.column) } : facts,
      });
    }
    const target = pruned(objects, schema);
    this.refuseLosses(draft, command, target);
    return statementsBetween(schema, target, this.subscriber.abilities.version);
  }

  /** CASCADE would take along what only the subscriber has. */
  private refuseLosses(draft: Draft, { removed }: Command, after: Schema): void {
    const known = new Set(keysOf(removed));
    const own = [...this.state.schema].find(
      ({ key, kind, parent }) =>
        !after.has(key) && !known.has(key) && !TRIFLES.has(kind) && (!parent || after.has(parent)),
    );
    if (own)
      this.refuse(
        draft,
        `it would drop ${own.kind} ${own.name}, which only the subscriber has; drop or change that first`,
      );
  }

  /** The subscriber's rows must be renamed or converted just as the publisher's are. */
  private needsWords(command: Command): boolean {
    const has = (column: Column): boolean => this.state.schema.has(column.key);
    const isMoved = command.tables.some(
      ({ oid, before, after }) =>
        after && before !== after && this.share.wanted.has(oid) && tableOf(this.state.schema, before),
    );
    const { oldVal } = 'AlterEnumStmt' in command.node ? command.node.AlterEnumStmt : {};
    return (
      isMoved ||
      (replacesColumn(command) && command.droppedColumns.some(has)) ||
      (oldVal !== undefined && command.tables.some(({ oid }) => this.share.wanted.has(oid))) ||
      command.renamedColumns.some(({ before }) => has(before)) ||
      command.retyped.some(({ before, using }) => using && has(before))
    );
  }

  private fitsInWords({ half, edit }: Draft, command: Command): boolean {
    const { node, added, removed } = command;
    const isForeign = (object: SchemaObject): boolean => !this.isWanted(command, object);
    return (
      !half &&
      !makesRows(command) &&
      !edit.values.length &&
      !isAboutPublication(node) &&
      !added.some((object) => isForeign(object) || (this.closing.defers(command, object) && !isRename(node))) &&
      !removed.some((object) => isForeign(object) && this.state.schema.has(object.key))
    );
  }

  private async attempt(draft: Draft, sql: readonly string[], settings?: Settings): Promise<Failure | undefined> {
    const values = Object.fromEntries(draft.edit.values.map(({ column, rehearsed }) => [column, rehearsed]));
    const statements = [...settingsFor(settings), ...sql.map((each) => withValues(each, values))];
    const failure = await this.scratch.attempt(statements.join('\n;\n'));
    await this.scratch.commit();
    return failure;
  }

  private async translate(
    draft: Draft,
    command: Command,
    lacking: readonly SchemaObject[],
  ): Promise<Mirrored['edits'][number]> {
    const { node, added, removed, retyped, tables } = command;
    const hasEffect = added.length + removed.length + retyped.length + lacking.length > 0 || isUnseen(node);
    const isElsewhere = tables.length > 0 && !tables.some(({ oid }) => this.share.wanted.has(oid));
    if (added.some(({ kind }) => kind === 'user mapping'))
      this.notes.push(`${draft.edit.place} may hold a password, and is not run on ${this.subscriber.name}.`);
    for (const { kind, name } of added.filter(
      (each) => !this.state.schema.has(each.key) && this.checksUnsent(command, each),
    ))
      this.notes.push(
        `${draft.edit.place}: ${kind} ${name} is left out on ${this.subscriber.name}, which is not sent its columns.`,
      );
    if (
      !hasEffect ||
      'RefreshMatViewStmt' in node ||
      (isElsewhere && added.concat(removed).every(({ relation }) => relation))
    )
      return { sql: [] };
    if (lacking.length) draft.edit.late = false;
    for (const object of [...added, ...lacking].filter((each) => this.isWanted(command, each))) {
      // Each server has its own release of an extension.
      const why = whyUnsupported(
        object.kind === 'extension' ? { ...object, props: {} } : object,
        command.slice,
        this.subscriber.abilities,
        false,
      );
      if (why && (object.relation ?? object.kind === 'extension')) this.refuse(draft, why);
      if (why) return this.leaveOut(draft, why);
    }

    const needsWords = this.needsWords(command);
    let failure: Failure | undefined;
    if (needsWords || (!lacking.length && this.fitsInWords(draft, command))) {
      const settings = { ...this.files.login, ...command.settings, check_function_bodies: 'off' };
      const { isBare } = draft.statement;
      failure = await (isBare
        ? this.attemptAlone(command.sql, settings)
        : this.attempt(draft, [command.sql], settings));
      if (!failure && fieldsIn(node, 'behavior').includes('DROP_CASCADE'))
        this.refuseLosses(draft, command, (await this.scratch.read()).schema);
      if (!failure)
        return isBare ? { sql: repeatable(command), settings, bare: true } : { sql: [command.sql], settings };
      if (needsWords) this.refuse(draft, failure.message);
    }
    const sql = this.generate(draft, command, lacking);
    if (sql.length) failure = await this.attempt(draft, sql);
    if (sql.length && !failure) return { sql };
    // Rows that arrive through their root need no partition of the publisher's.
    const isNeeded = tables.some(
      ({ oid, before }) => this.share.holds.includes(oid) && (!before || tables.every((each) => each.before)),
    );
    if (sql.length && failure && isNeeded) this.refuse(draft, failure.message);
    const isThere =
      added.length + removed.length > 0 &&
      added.every(({ key }) => this.state.schema.has(key) || this.closing.has(key));
    return failure && !isThere ? this.leaveOut(draft, failure.message) : { sql: [] };
  }

  private async attemptAlone(sql: string, settings: Settings): Promise<Failure | undefined> {
    await this.scratch.attempt(adopting({ search_path: settings.search_path }, false));
    return this.scratch.attemptAlone(sql);
  }

  private leaveOut({ edit }: Draft, why: string): { sql: [] } {
    this.notes.push(`${edit.place} is left out on ${this.subscriber.name}: ${why}.`);
    return { sql: [] };
  }

  /** Later files find what this one has left to its end. */
  async close(): Promise<void> {
    for (const sql of this.closing.sql) await this.scratch.attempt([...settingsFor(undefined), sql].join(';\n'));
    await this.scratch.commit();
    this.state = await this.scratch.read();
  }

  async edit(draft: Draft): Promise<Mirrored['edits'][number]> {
    const { command, statement } = draft;
    if (!command) {
      const isOwn = statement.node !== undefined && isUnchecked(statement) && !isAboutPublication(statement.node);
      if (isOwn) this.scratch.gaps.add(statement.sql);
      return isOwn
        ? { sql: [statement.sql], settings: { ...this.files.login, check_function_bodies: 'off' } }
        : { sql: [] };
    }
    const before = this.state;
    const lacking = this.lacking(command);
    const edit = await this.translate(draft, command, lacking);
    if (edit.sql.length) this.state = await this.scratch.read();
    const { below: audience } = this.subscriber;
    // It may send what the publisher does not, such as a column that is not listed, or a partition by its own name.
    if (audience && edit.sql.length) {
      const change = changeOf(before, this.state, command.node, audience);
      const judge = new Judge({ change, audience, version: this.scratch.version }, { before, after: this.state });
      const { early, late } = judge.ofCommand(command.node);
      draft.edit.early &&= !early.length;
      draft.edit.late &&= !late.length;
    }
    const added = command.added.filter((object) => this.isWanted(command, object));
    return { ...edit, closing: this.closing.follow(command, [...lacking, ...added], this.state.schema) };
  }
}

/** What an edit's SQL runs with: its author's settings, or ours. */
export const settingsFor = (settings: Settings | undefined, local = true): string[] =>
  settings
    ? asAuthor(settings, local)
    : [...CANONICAL_SETTINGS, 'check_function_bodies = off'].map((setting) => `SET ${local ? 'LOCAL ' : ''}${setting}`);

/** What runs outside a transaction may be cut short, and must then run again. */
function repeatable({ node, sql, added, removed }: Command): string[] {
  const dropping = [...added, ...removed].flatMap(({ kind, name }) =>
    kind === 'index' ? `DROP INDEX CONCURRENTLY IF EXISTS ${name}` : [],
  );
  return 'IndexStmt' in node ? [...dropping, sql] : 'DropStmt' in node ? dropping : [sql];
}

/** The embedded server must have the subscriber's schema. `source` is the database that feeds it. */
export async function mirror(
  scratch: Scratch,
  drafts: readonly Draft[],
  source: Passage,
  subscriber: Subscriber,
  files: Circumstances,
): Promise<Mirrored> {
  const start = await scratch.read();
  const share = shareOf(
    unique(drafts.flatMap(({ command }) => command ?? [])),
    source,
    start.schema,
    subscriber.audience,
  );
  const own = new Mirror(scratch, subscriber, share, files, start);
  const edits: Mirrored['edits'] = [];
  for (const draft of drafts) edits.push(await own.edit(draft));
  await own.close();

  const harmsAt = (when: 'start' | 'end', schema: Schema): Harm[] => {
    const tables = [...share.names.values()].flatMap((names) => share.received[when].get(names[when] ?? '') ?? []);
    const question = { audience: subscriber.audience, version: subscriber.audience.version };
    return tables.length
      ? harmsOf({ publisher: source[when].schema, subscriber: schema, probed: UNPROBED }, tables, question)
      : [];
  };
  const harms = harmsAt('end', own.state.schema);
  const known = harms.length ? [...harmsAt('start', start.schema), ...harmsAt('end', source.end.schema)] : [];
  const isKnown = ({ kind, verdict, name = '' }: Harm): boolean =>
    known.some(
      (each) =>
        each.kind === kind && each.verdict === verdict && each.name?.split('.').at(-1) === name.split('.').at(-1),
    );
  const risks = harms.filter((harm) => !isKnown(harm));
  const grave = risks.find(({ verdict }) => verdict !== 'stops-on-some-rows');
  if (grave)
    throw new LensError(
      'refused',
      `Afterwards ${grave.name ?? grave.relation} on ${subscriber.name} would not fit the publisher's: it ${VERDICTS[grave.verdict]}. ${grave.reason} Correct the subscriber first.`,
    );
  return {
    ...{ start, end: own.state, share, edits, notes: own.notes },
    risks: risks.map(
      ({ name, relation, reason }) => `${name ?? relation} on ${subscriber.name} may stop apply. ${reason}`,
    ),
  };
}
