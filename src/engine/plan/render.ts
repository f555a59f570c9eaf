import { sqlComment } from '../../core/names';
import { type AnyPlan, sidesChanged, sqlOf, type Step } from './plan';

type Comment = (text: string) => string;

/** Breaks at spaces only, and never inside SQL that runs. */
export const wrappedComment: Comment = (text) => sqlComment(text.replace(/(?=.{77})(.{1,76}) +/g, '$1\n  '));

function renderStep(step: Step<unknown>, showSide: boolean, comment: Comment): string {
  const heading = [showSide && `On the ${step.side}:`, step.title].filter(Boolean).join(' ');
  const comments = [
    ...(heading ? [heading] : []),
    ...step.hazards.map((hazard) => `Hazard (${hazard.kind}): ${hazard.message}`),
    ...(step.precondition
      ? [`${step.precondition.waitSeconds ? 'Waits until' : 'Requires'}: ${step.precondition.sql}`]
      : []),
  ];
  const sql = sqlOf(step);
  const statements = step.transactional && sql.length > 1 ? ['BEGIN', ...sql, 'COMMIT'] : sql;
  return [...comments.map(comment), ...statements.map((each) => `${each};`)].join('\n');
}

/** The plan as a script. One that has a single side, no operations and no preconditions runs as it is in psql. */
export function renderPlan(plan: AnyPlan, comment: Comment = sqlComment): string {
  const showSide = sidesChanged(plan).length > 1;
  const hasSql = plan.steps.some((step) => step.statements.length);
  const blocks = [
    [plan.title, ...plan.notes].map(comment).join('\n'),
    hasSql && plan.settings.map((setting) => `SET ${setting};`).join('\n'),
    ...plan.steps.map((step, i) =>
      renderStep(step, showSide && (step.title !== undefined || step.side !== plan.steps[i - 1]?.side), comment),
    ),
    !plan.steps.length && sqlComment('Nothing to do.'),
  ];
  return `${blocks.filter(Boolean).join('\n\n')}\n`;
}
