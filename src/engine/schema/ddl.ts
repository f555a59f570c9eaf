import { LensError } from '../../core/error';
import { qualify } from '../../core/names';
import { readSnapshot } from '../catalog/read';
import type { Pair } from '../connection/endpoint';
import { essenceOf, type Plan, subscriberStep } from '../plan/plan';
import type { Run } from '../plan/run';
import { type Operation, serversOf } from '../plan/runner';
import { refuseDuringResync } from '../subscription/refusals';
import { diffOfLink, diffOnSessions, type DiffRequest, diffWith, isOfLink, type SchemaDiff } from './diff';
import { renameIndexes } from './indexRename';
import type { Section } from './kind';
import { bothSections, DDL_SETTINGS, migrate } from './migration/migrate';
import { memberKey } from './model';
import { applyRename, parseRename, renameStatement } from './rename';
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

export interface DdlPlan extends Plan {
  /** It is the post-data script, and the pre-data one has yet to run. */
  waits: boolean;
}

export function planDdl(diff: SchemaDiff, request: DdlRequest): DdlPlan {
  const renames = (request.renames ?? []).map((text) => parseRename(text, diff.current));
  const only = request.only && new Set(request.only);
  const indexes = renameIndexes(
    diff.current,
    diff.wanted,
    diff.differences.filter(({ id }) => !only || only.has(id)),
  );
  const subscriber = renames.reduce((schema, rename) => applyRename(schema, diff.wanted, rename), indexes.schema);
  const comparison = diffWith(diff, subscriber, request.ignored);
  const renamed = renames.map(({ table, to }) => memberKey('column', table, to));
  const isChosen = (id: string): boolean =>
    !only || only.has(id) || renamed.includes(comparison.wanted.get(id)?.parent ?? '');
  const chosen = comparison.differences.filter(({ id }) => isChosen(id));
  const target = buildTarget(comparison, chosen, request.drop ?? false);
  const sections = migrate(subscriber, target.schema, diff.reading.versions.subscriber);
  sections['pre-data'].unshift(
    ...renames.map((rename) => subscriberStep('A confirmed rename', [renameStatement(rename)])),
    ...indexes.steps,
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
    waits,
    steps: section ? sections[section] : bothSections(sections),
  };
}

const AFTER_PRE_DATA =
  'Run this after the pre-data script, once the tables are copied and the subscriber has caught up.';

/** `known` spares a preview the reading. A run always reads anew. */
export function applyingDdl(pair: Pair, request: DdlRequest, known?: SchemaDiff): Operation<DdlPlan> {
  const read = async (run: Run): Promise<SchemaDiff> => {
    const { sessions } = run;
    const view = isOfLink(request) ? await run.link(request.subscription) : undefined;
    if (run.task.isPreview && known) return known;
    const diff = await (view ? diffOfLink(sessions, view, request) : diffOnSessions(sessions, request));
    if (run.task.isPreview) return diff;
    const changed = new Set(
      planDdl(diff, request).steps.flatMap(({ objects = [] }) => objects.map(({ relation }) => relation)),
    );
    const { subscriptions } = view?.subscriber ?? (await readSnapshot(sessions.subscriber));
    const touched = subscriptions.filter(({ relations }) => relations.some((table) => changed.has(qualify(table))));
    // Meanwhile the table's name belongs to a stand-in.
    for (const subscription of touched)
      if (subscription.journal.resync?.phase === 'swapped') refuseDuringResync(subscription);
    await run.claim(touched.map(({ name }) => name));
    return diff;
  };
  return {
    kind: 'ddl',
    servers: serversOf(pair),
    async plan(run) {
      const plan = planDdl(await read(run), request);
      if (plan.waits && !run.task.isPreview)
        throw new LensError('refused', 'The post-data script builds on the pre-data script; apply that first.');
      return plan;
    },
  };
}

/** Would the plan be another if it could destroy data or objects? */
export function dependsOnDrop(diff: SchemaDiff, request: DdlRequest): boolean {
  const essence = (drop: boolean): string => essenceOf(planDdl(diff, { ...request, drop }));
  return essence(false) !== essence(true);
}

/** Once pre-data has run, the renames are done, and the parts of new objects are differences of their own. */
export function afterPreData(request: DdlRequest, before: SchemaDiff, now: SchemaDiff): DdlRequest {
  const known = new Set(before.differences.map(({ id }) => id));
  const parts = now.differences.map(({ id }) => id).filter((id) => !known.has(id));
  return { ...request, renames: [], only: request.only && [...request.only, ...parts] };
}
