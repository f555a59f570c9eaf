import type { Side } from '../../core/error';
import { unique } from '../../core/collections';
import type { Task } from '../../core/task';
import type { Sessions } from '../connection/sessions';

export type HazardKind =
  'data-loss' | 'rewrite' | 'long-lock' | 'may-fail' | 'order' | 'needs-resync' | 'unavailable' | 'holds-wal';

export interface Hazard {
  kind: HazardKind;
  message: string;
}

/** A query on the step's side that must give true before the step runs. */
export interface Precondition {
  sql: string;
  /** The refusal when it does not. */
  otherwise: string;
  /** Keep asking for this many seconds first. */
  waitSeconds?: number;
}

export interface Step<Operation = never> {
  side: Side;
  title?: string;
  statements: string[];
  /** True: the statements commit together. False: each must run outside a transaction block. */
  transactional: boolean;
  hazards: Hazard[];
  precondition?: Precondition;
  /** Work that plain SQL cannot express, done before the statements by the feature that made the plan. */
  operation?: Operation;
  /** The SQL that the operation runs, as far as it is known, with any password masked. */
  shows?: string[];
}

/** Every change to a server is one of these. The preview and the run read the same value. */
export interface Plan<Operation = never> {
  title: string;
  /** What was left out, and why. */
  notes: string[];
  /** Session settings that the statements rely on, as `name = value`. */
  settings: string[];
  /** The subscription whose advisory lock the run holds. */
  subscription?: string;
  /** Runs once the subscription is claimed, and refuses a plan that the servers have overtaken. */
  recheck?: (sessions: Partial<Sessions>, task: Task) => Promise<void>;
  steps: Step<Operation>[];
}

export type AnyPlan = Plan<unknown>;

/** DDL that waits for a lock makes apply and every reader queue behind it, so it gives up soon. */
export const LOCK_TIMEOUT = "lock_timeout = '3s'";

export function subscriberStep<Operation = never>(
  title: string,
  statements: string[],
  more: Partial<Step<Operation>> = {},
): Step<Operation> {
  return { side: 'subscriber', title, statements, transactional: true, hazards: [], ...more };
}

export function publisherStep<Operation = never>(
  title: string,
  statements: string[],
  more: Partial<Step<Operation>> = {},
): Step<Operation> {
  return subscriberStep(title, statements, { ...more, side: 'publisher' });
}

/** All the SQL that a step runs, for a reader. */
export function sqlOf({ shows = [], statements }: Step<unknown>): string[] {
  return [...shows, ...statements];
}

export function makePlan<Operation = never>(
  title: string,
  steps: Step<Operation>[],
  more: Partial<Plan<Operation>> = {},
): Plan<Operation> {
  return { title, notes: [], settings: [LOCK_TIMEOUT], steps, ...more };
}

export function sidesChanged(plan: AnyPlan): Side[] {
  return unique(plan.steps.map((step) => step.side));
}

export function hazardsOf(plan: AnyPlan): Hazard[] {
  return plan.steps.flatMap((step) => step.hazards);
}
