import { unique } from '../../core/collections';
import type { Side } from '../../core/error';
import type { Session } from '../connection/session';

export type HazardKind =
  | 'data-loss'
  | 'rewrite'
  | 'long-lock'
  | 'may-fail'
  | 'order'
  | 'needs-resync'
  | 'unavailable'
  | 'holds-wal'
  | 'unproven-pair';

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
  /** Says what is holding it up, as a clause. */
  heldUpBy?: (session: Session) => Promise<string>;
}

/** Takes a step back. The step may have failed, or committed unheard, so it must first look at what is there. */
export interface Undo {
  title: string;
  /** Gives whether there was anything to take back. The session is on the step's own server, unless another is named. */
  run: (sessionOn: (server?: string) => Promise<Session>) => Promise<boolean>;
}

/** What a step of DDL does to one object, by the object's key in a schema. */
export interface ObjectChange {
  verb: 'create' | 'alter' | 'drop';
  key: string;
  relation?: string;
}

export interface Step<Work = never> {
  side: Side;
  /** Which of the operation's servers it runs on, where the side does not say. */
  server?: string;
  /** A side that its work writes to or locks as well. */
  alsoChanges?: Side;
  title?: string;
  statements: string[];
  /** True: the statements commit together. False: each must run outside a transaction block. */
  transactional: boolean;
  hazards: Hazard[];
  precondition?: Precondition;
  /** What plain SQL cannot express, done before the statements by the feature that made the plan. */
  work?: Work;
  /** The SQL that the work runs, as far as it is known, with any password masked. */
  shows?: string[];
  /** Run if this step or a later one fails. A text says why there is none; without either, the operation's row does. */
  undo?: Undo | string;
  /** For how many seconds it is tried again while it cannot get a lock. */
  patience?: number;
  /** `pause` is part of pausing, and `varies` has values that move on. Neither is held to what was confirmed. */
  tag?: 'pause' | 'varies';
  objects?: ObjectChange[];
  /** For a step that builds indexes concurrently: the same in a form that a transaction can hold. */
  inTransaction?: string[];
}

/** Every change to a server is one of these. */
export interface Plan<Work = never> {
  title: string;
  /** What was left out, and why. */
  notes: string[];
  /** Session settings that the statements rely on, as `name = value`. */
  settings: string[];
  steps: Step<Work>[];
  /** What to tell the user once it has run, where that does not depend on how it went. */
  done?: string;
}

export type AnyPlan = Plan<unknown>;

/** DDL that waits for a lock makes apply and every reader queue behind it, so it gives up soon. */
export const LOCK_TIMEOUT = "lock_timeout = '3s'";

export function subscriberStep<Work = never>(
  title: string,
  statements: string[],
  more: Partial<Step<Work>> = {},
): Step<Work> {
  return { side: 'subscriber', title, statements, transactional: true, hazards: [], ...more };
}

export function publisherStep<Work = never>(
  title: string,
  statements: string[],
  more: Partial<Step<Work>> = {},
): Step<Work> {
  return subscriberStep(title, statements, { ...more, side: 'publisher' });
}

/** All the SQL that a step runs, for a reader. */
export function sqlOf({ shows = [], statements }: Step<unknown>): string[] {
  return [...shows, ...statements];
}

/** The statements of these steps, in the form that one transaction can hold. */
export const sqlInTransaction = (steps: readonly Step<unknown>[]): string[] =>
  steps.flatMap(({ statements, inTransaction }) => inTransaction ?? statements);

export function makePlan<Work = never>(title: string, steps: Step<Work>[], more: Partial<Plan<Work>> = {}): Plan<Work> {
  return { title, notes: [], settings: [LOCK_TIMEOUT], steps, ...more };
}

/** An undo in plain SQL, which runs where the query `needed` gives true. */
export function undoBy(title: string, needed: string, statements: readonly string[]): Undo {
  return {
    title,
    async run(sessionOn) {
      const session = await sessionOn();
      if (!(await session.value<boolean>(needed))) return false;
      for (const sql of statements) await session.query(sql);
      return true;
    },
  };
}

export const serverOf = ({ server, side }: Step<unknown>): string => server ?? side;

export function serversChanged(plan: AnyPlan): string[] {
  return unique(plan.steps.flatMap((step) => [serverOf(step), step.alsoChanges ?? []].flat()));
}

export function destroys(plan: AnyPlan): boolean {
  return hazardsOf(plan).some(({ kind }) => kind === 'data-loss');
}

/** What a user who agrees to the plan agrees to: its SQL, the kinds of its hazards, and the bounds on what it destroys. */
export function essenceOf({ steps }: AnyPlan): string {
  const losses = ({ hazards }: Step<unknown>): Hazard[] => hazards.filter(({ kind }) => kind === 'data-loss');
  const kinds = ({ hazards }: Step<unknown>): string[] =>
    hazards.flatMap(({ kind }) => (kind === 'unproven-pair' ? [] : kind));
  return JSON.stringify(
    steps
      .filter((step) => !step.tag && sqlOf(step).length + losses(step).length > 0)
      .map((step) => [serverOf(step), sqlOf(step), kinds(step), losses(step)]),
  );
}

export function hazardsOf(plan: AnyPlan): Hazard[] {
  return plan.steps.flatMap((step) => step.hazards);
}
