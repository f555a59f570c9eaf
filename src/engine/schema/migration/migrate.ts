import { unique } from '../../../core/collections';
import { LOCK_TIMEOUT, type Step } from '../../plan/plan';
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

class Script {
  readonly steps: Step[] = [];

  commit(statements: Statement[]): void {
    if (!statements.length) return;
    const hazards = statements.flatMap((statement) => statement.hazards ?? []);
    this.steps.push({ side: 'subscriber', statements: statements.map(({ sql }) => sql), transactional: true, hazards });
  }

  /** These wait for every older transaction. A timeout would leave an invalid index, and the wait stalls nobody. */
  concurrently({ sql }: Statement): void {
    const last = this.steps.at(-1);
    if (last?.statements[0] === WAIT) last.statements.splice(-1, 0, sql);
    else {
      const title = 'Build or drop indexes while apply goes on';
      this.steps.push({
        side: 'subscriber',
        title,
        statements: [WAIT, sql, `SET ${LOCK_TIMEOUT}`],
        transactional: false,
        hazards: [],
      });
    }
  }

  /** Adds statements that may be split over transactions where they ask for it. */
  add(statements: Statement[]): void {
    let together: Statement[] = [];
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
  statements: Statement[];
}

function* groups(current: Schema, target: Schema, version: number): Generator<Group> {
  const changes = findChanges(current, target, version);
  const owed = new Set<Action>();
  let [actions, pending]: [Action[], Statement[]] = [[], []];
  for (const action of sortActions(buildGraph(changes))) {
    if (action.restoredBy) owed.add(action.restoredBy);
    const atomic = owed.size > 0;
    // By the time of post-data, even a table that pre-data made is being written to.
    const live = (relation = ''): boolean =>
      !atomic && (action.section === 'post-data' || !changes.creating(relationKey(relation)));
    actions.push(action);
    pending.push(...statementsOf(action, { ...changes, live }));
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
