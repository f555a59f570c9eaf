import type { Session } from '../connection/session';
import { serverOf, type Step } from './plan';

/** Fewer go one by one, so that the user can stop between any two steps. */
const WORTH_A_TRIP = 20;
const STATEMENTS_PER_TRIP = 500;

/** Steps that go to their server at once. */
export interface Trip<Work> {
  steps: Step<Work>[];
  isPipelined: boolean;
}

/** Generated DDL is all that comes by the thousand, and each of its statements is a single command. */
const isPlainDdl = ({ objects, precondition, work, patience, hazards }: Step<unknown>): boolean =>
  Boolean(objects) &&
  !precondition &&
  work === undefined &&
  !patience &&
  !hazards.some(({ kind }) => kind === 'data-loss');

export function tripsOf<Work>(steps: readonly Step<Work>[]): Trip<Work>[] {
  const runs: { steps: Step<Work>[]; server?: string; statements: number }[] = [];
  for (const step of steps) {
    const server = isPlainDdl(step) ? serverOf(step) : undefined;
    let run = runs.at(-1);
    if (server === undefined || run?.server !== server || run.statements >= STATEMENTS_PER_TRIP)
      runs.push((run = { steps: [], server, statements: 0 }));
    run.steps.push(step);
    run.statements += step.statements.length;
  }
  return runs.flatMap((run): Trip<Work>[] =>
    run.server !== undefined && run.statements >= WORTH_A_TRIP
      ? [{ steps: run.steps, isPipelined: true }]
      : run.steps.map((step) => ({ steps: [step], isPipelined: false })),
  );
}

/** A pipeline commits only at its end unless it is told to, and CONCURRENTLY must come first in its transaction. */
const committing = ({ statements, transactional }: Step<unknown>): string[] =>
  transactional ? ['BEGIN', ...statements, 'COMMIT'] : statements.flatMap((sql) => [sql, 'BEGIN', 'COMMIT']);

/** `onNext` is told each time a step has committed and another begins. */
export async function runPipelined(
  session: Session,
  steps: readonly Step<unknown>[],
  onNext: () => void,
): Promise<void> {
  const scripts = steps.map(committing);
  const beginsStep = scripts.flatMap((script) => script.map((_sql, i) => i === 0));
  let done = 0;
  await session.pipeline(scripts.flat(), () => beginsStep[++done] && onNext());
}
