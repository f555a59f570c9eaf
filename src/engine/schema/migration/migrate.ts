import { unique } from '../../../core/collections';
import { LOCK_TIMEOUT, type ObjectChange, sqlInTransaction, type Step, type Undo, undoBy } from '../../plan/plan';
import type { Section, Statement } from '../kind';
import { relationKey, type Schema, type SchemaObject } from '../model';
import { findChanges } from './changes';
import { type Action, buildGraph } from './graph';
import { sortActions } from './order';
import { statementsOf } from './statements';

/** What the statements assume. They are the settings under which the definitions were read. */
export const DDL_SETTINGS = [
  "client_encoding = 'UTF8'",
  'standard_conforming_strings = on',
  "search_path = ''",
  "lc_monetary = 'C'",
  'IntervalStyle = postgres',
  'check_function_bodies = off',
  'statement_timeout = 0',
  LOCK_TIMEOUT,
];

const WAIT = 'SET lock_timeout = 0';

/** A step's DDL, without the settings that stand around a concurrent one. */
export const withoutSettings = ({ statements, inTransaction }: Step): string[] =>
  inTransaction ? statements.slice(1, -1) : statements;

type Tagged = Statement & { objects: ObjectChange[] };

function removing(statements: readonly Tagged[]): Undo | undefined {
  const leftovers = statements.flatMap(({ leftover }) => leftover ?? []);
  if (!leftovers.length) return undefined;
  return {
    title: 'drop what was left invalid',
    async run(sessionOn) {
      let found = false;
      for (const { exists, drop } of leftovers) found = (await undoBy('', exists, [drop]).run(sessionOn)) || found;
      return found;
    },
  };
}

class Script {
  private readonly batches: { statements: Tagged[]; concurrent?: true }[] = [];

  get steps(): Step[] {
    return this.batches.map(({ statements, concurrent }): Step => {
      const sql = statements.map((statement) => statement.sql);
      return {
        side: 'subscriber',
        ...(concurrent
          ? {
              title: 'Build or drop indexes while apply goes on',
              statements: [WAIT, ...sql, `SET ${LOCK_TIMEOUT}`],
              hazards: [],
              inTransaction: statements.map(({ sql, plain = sql }) => plain),
            }
          : { statements: sql, hazards: statements.flatMap(({ hazards }) => hazards ?? []) }),
        transactional: !concurrent,
        objects: unique(statements.flatMap(({ objects }) => objects)),
        undo: removing(statements),
      };
    });
  }

  commit(statements: Tagged[]): void {
    if (statements.length) this.batches.push({ statements });
  }

  /** These wait for every older transaction. A timeout would leave an invalid index, and the wait stalls nobody. */
  concurrently(statement: Tagged): void {
    const last = this.batches.at(-1);
    if (last?.concurrent) last.statements.push(statement);
    else this.batches.push({ statements: [statement], concurrent: true });
  }

  /** Adds statements that may be split over transactions where they ask for it. */
  add(statements: Tagged[]): void {
    let together: Tagged[] = [];
    for (const statement of statements) {
      if (statement.mode) {
        this.commit(together);
        together = [];
      }
      if (statement.mode === 'concurrently') this.concurrently(statement);
      else if (statement.mode) this.commit([statement]);
      else together.push(statement);
    }
    this.commit(together);
  }
}

/** Statements that must run together. */
interface Group {
  actions: Action[];
  section: Section;
  statements: Tagged[];
}

function* groups(current: Schema, target: Schema, version: number): Generator<Group> {
  const changes = findChanges(current, target, version);
  const owed = new Set<Action>();
  let [actions, pending]: [Action[], Tagged[]] = [[], []];
  for (const action of sortActions(buildGraph(changes))) {
    if (action.restoredBy) owed.add(action.restoredBy);
    const atomic = owed.size > 0;
    // By the time of post-data, even a table that pre-data made is being written to.
    const live = (relation = ''): boolean =>
      !atomic && (action.section === 'post-data' || !changes.creating(relationKey(relation)));
    actions.push(action);
    const objects = [action, ...action.carried].map(({ verb, object: { key, relation } }): ObjectChange => ({
      verb: verb === 'retire' ? 'drop' : verb === 'placeholder' ? 'alter' : verb,
      key,
      relation,
    }));
    // What takes another's place is better left invalid than left out.
    const isNew = !current.has(action.object.key);
    for (const { leftover, ...statement } of statementsOf(action, { ...changes, live }))
      pending.push({ ...statement, objects, leftover: isNew ? leftover : undefined });
    owed.delete(action);
    if (owed.size) continue;
    const later = atomic ? pending.filter(({ mode }) => mode === 'later') : [];
    const statements = [...pending.filter((statement) => !later.includes(statement)), ...later];
    yield { actions, section: action.section, statements };
    [actions, pending] = [[], []];
  }
}

/** The steps that turn `current` into `target`. */
export function migrate(current: Schema, target: Schema, version: number): Record<Section, Step[]> {
  const scripts = { 'pre-data': new Script(), 'post-data': new Script() };
  for (const { section, statements } of groups(current, target, version)) scripts[section].add(statements);
  return { 'pre-data': scripts['pre-data'].steps, 'post-data': scripts['post-data'].steps };
}

export const bothSections = (sections: Record<Section, Step[]>): Step[] => [
  ...sections['pre-data'],
  ...sections['post-data'],
];

/** Both sections, for one transaction. */
export const statementsBetween = (current: Schema, target: Schema, version: number): string[] =>
  sqlInTransaction(bothSections(migrate(current, target, version)));

/** A part of a migration that can run by itself, once those that it comes after have. */
export interface Unit {
  objects: SchemaObject[];
  section: Section;
  after: Unit[];
  steps: Step[];
}

/** The same work as `migrate`, in order, for a caller that runs some of it early. */
export function migrationUnits(current: Schema, target: Schema, version: number): Unit[] {
  const units = new Map<Action, Unit>();
  for (const { actions, section, statements } of groups(current, target, version)) {
    const script = new Script();
    script.add(statements);
    const after = actions.flatMap((action) => [...action.after].flatMap((first) => units.get(first) ?? []));
    const unit = { objects: actions.map(({ object }) => object), section, after, steps: script.steps };
    for (const action of actions) units.set(action, unit);
  }
  return unique(units.values());
}
