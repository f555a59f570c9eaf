import { unique } from '../core/collections';
import type { Lack } from '../core/error';
import { type AnyPlan, type HazardKind, hazardsOf } from '../engine/plan/plan';
import { renderPlan } from '../engine/plan/render';
import { execute, type Executed, type ExecuteTask, type Operation, prepare } from '../engine/plan/runner';
import { type CommonOptions, type Outcome, planJson } from './command';

const FLAGS: Record<Lack, string> = {
  drop: '--drop',
  overwrite: '--drop --overwrite',
  trust: '--trust-source',
  predicate: '--where',
  source: '--source',
  publication: '--publication',
  subscription: '--subscription',
  'keep slot': '--keep-slot',
  'publisher gone': '--publisher-gone',
};

export const flagFor = (lack: Lack | undefined): string[] => (lack ? [`Use ${FLAGS[lack]} for that.`] : []);

const GRAVE: HazardKind[] = ['unproven-pair', 'data-loss', 'unavailable', 'needs-resync'];

/** With --yes nobody has read the plan, so what it risks is printed before it runs. */
export function announcement(plan: AnyPlan): string[] {
  const hazards = hazardsOf(plan).filter(({ kind }) => GRAVE.includes(kind));
  return plan.steps.length
    ? [plan.title, ...unique(hazards.map(({ kind, message }) => `Hazard (${kind}): ${message}`))]
    : [];
}

interface Reports<P, Result> {
  /** What is printed without --yes, besides or in place of the plan. */
  shown?(plan: P): Partial<Outcome> | Promise<Partial<Outcome>>;
  /** What is printed once it has run, besides or in place of the plan's own last word. */
  done?(executed: Executed<P, Result>): Partial<Outcome> | Promise<Partial<Outcome>>;
}

/** Prints an operation's plan, or with --yes runs it. */
export async function change<P extends AnyPlan, Result>(
  operation: Operation<P, Result>,
  { yes }: Pick<CommonOptions, 'yes'>,
  task: ExecuteTask,
  reports: Reports<P, Result> = {},
): Promise<Outcome> {
  if (yes) {
    const executed = await execute(operation, task);
    return ran(executed.plan, await reports.done?.(executed));
  }
  const { plan } = await prepare(operation, task);
  const more = await reports.shown?.(plan);
  if (plan.steps.length) task.progress?.('Nothing was changed. Add --yes to run this plan.');
  return { text: { script: renderPlan(plan) }, ...more, json: { ran: false, plan: planJson(plan), ...more?.json } };
}

export function ran(plan: AnyPlan, more: Partial<Outcome> = {}): Outcome {
  return { text: [plan.done ?? 'Done.'], ...more, json: { ran: true, plan: planJson(plan), ...more.json } };
}
