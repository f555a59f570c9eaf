import { isDeepStrictEqual } from 'node:util';
import { LensError } from '../../core/error';
import type { Task } from '../../core/task';
import type { Pair } from '../connection/endpoint';
import { type Plan, subscriberStep } from '../plan/plan';
import { refuseStale, runPlan } from '../plan/run';
import { compare } from './compare';
import { type DiffRequest, diffSchemas, type SchemaDiff, setAside } from './diff';
import type { Section } from './kind';
import { DDL_SETTINGS, migrate } from './migration/migrate';
import { applyRename, parseRename, renameStatement } from './rename';
import { memberKey } from './model';
import { buildTarget } from './target';

export interface DdlRequest extends DiffRequest {
  /** Both, if absent. */
  section?: Section;
  /** Include what destroys data or objects. */
  drop?: boolean;
  /** The ids of the differences to mend; all, if absent. */
  only?: readonly string[];
  /** Confirmed renames, each as `table.old=new`. */
  renames?: readonly string[];
}

export function planDdl(diff: SchemaDiff, request: DdlRequest): Plan {
  const renames = (request.renames ?? []).map((text) => parseRename(text, diff.current));
  const subscriber = renames.reduce((schema, rename) => applyRename(schema, diff.wanted, rename), diff.current);
  const comparison = renames.length ? compare({ ...diff.reading, subscriber }, diff.request) : diff;
  const { differences } = setAside(comparison.differences, request.ignored);
  const renamed = renames.map(({ table, to }) => memberKey('column', table, to));
  const isChosen = (id: string): boolean =>
    !request.only || request.only.includes(id) || renamed.includes(comparison.wanted.get(id)?.parent ?? '');
  const chosen = differences.filter(({ id }) => isChosen(id));
  const target = buildTarget(comparison, chosen, request.drop ?? false);
  const sections = migrate(subscriber, target.schema, diff.reading.versions.subscriber);
  sections['pre-data'].unshift(
    ...renames.map((rename) => subscriberStep('A confirmed rename', [renameStatement(rename)])),
  );

  const { section } = request;
  const waits = section === 'post-data' && sections['pre-data'].length > 0;
  const possibleRenames = chosen.flatMap(({ name, possiblyRenamedFrom }) =>
    possiblyRenamedFrom
      ? `Column ${name} is taken to be new. If it is ${possiblyRenamedFrom.join(' or ')} renamed, say so, and it keeps its values.`
      : [],
  );
  return {
    title: `${section ? `${section === 'pre-data' ? 'Pre' : 'Post'}-data DDL` : 'DDL'} for the subscriber, from ${diff.scope}`,
    notes: [...(waits ? [AFTER_PRE_DATA] : []), ...possibleRenames, ...target.notes],
    settings: DDL_SETTINGS,
    subscription: diff.subscription,
    steps: section ? sections[section] : [...sections['pre-data'], ...sections['post-data']],
  };
}

const AFTER_PRE_DATA =
  'Run this after the pre-data script, once the tables are copied and the subscriber has caught up.';

/** Runs a previewed plan, unless the schemas now call for another. */
export function applyDdl(pair: Pair, request: DdlRequest, previewed: Plan, task: Task = {}): Promise<void> {
  const recheck = async (): Promise<void> => {
    const fresh = planDdl(await diffSchemas(pair, request, task), request);
    refuseStale(previewed, fresh);
    if (fresh.notes.includes(AFTER_PRE_DATA))
      throw new LensError('refused', 'The post-data script builds on the pre-data script; apply that first.');
  };
  return runPlan({ ...previewed, recheck }, pair, task);
}

/** Would the plan be another if it could destroy data or objects? */
export function dependsOnDrop(diff: SchemaDiff, request: DdlRequest): boolean {
  const steps = (drop: boolean): Plan['steps'] => planDdl(diff, { ...request, drop }).steps;
  return !isDeepStrictEqual(steps(false), steps(true));
}

/** Once pre-data has run, the renames are done, and the parts of new objects are differences of their own. */
export function afterPreData(request: DdlRequest, before: SchemaDiff, now: SchemaDiff): DdlRequest {
  const known = new Set(before.differences.map(({ id }) => id));
  const parts = now.differences.map(({ id }) => id).filter((id) => !known.has(id));
  return { ...request, renames: [], only: request.only && [...request.only, ...parts] };
}
