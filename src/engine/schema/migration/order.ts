import { compareText } from '../../../core/collections';
import { LensError } from '../../../core/error';
import { kindOf, rankOf } from '../kinds';
import type { Column } from '../tables';
import { type Action, newAction } from './graph';

// Actions are taken in a fixed order of section, kind and name, and each is preceded by whatever it still waits for.
// So the script is the same on every run, and a drop comes as late as it can. Once something is dropped that must come
// back, bringing it back goes first, which keeps that transaction short.
//
// Defaults, checks and foreign keys are actions of their own, so they form no cycles. Two kinds of cycle remain:
// a view and a function that need each other, broken by a placeholder view, and objects that are only altered, where
// one can go first because the other already exists.

function phase({ verb, object, restoredBy }: Action): number {
  // New labels must be committed before anything uses them.
  if (verb === 'alter' && object.kind === 'enum') return 0;
  if (verb === 'drop') return !restoredBy && kindOf(object).restricts?.(object) ? 1 : 3;
  return verb === 'retire' ? 4 : 2;
}

export function byPriority(a: Action, b: Action): number {
  const position = ({ object }: Action): number => (object.kind === 'column' ? (object as Column).facts.position : 0);
  return (
    compareText(b.section, a.section) ||
    phase(a) - phase(b) ||
    (a.verb === 'drop' ? -1 : 1) * (rankOf(a.object) - rankOf(b.object)) ||
    compareText(a.object.relation ?? '', b.object.relation ?? '') ||
    position(a) - position(b) ||
    compareText(a.object.key, b.object.key)
  );
}

/** Each action in `cycle` waits for the next, and the last for the first. */
function breakCycle(cycle: Action[]): void {
  const edges = cycle.map((waiting, i) => ({ waiting, first: cycle[(i + 1) % cycle.length] ?? waiting }));
  const toView = edges.find(
    ({ waiting, first }) =>
      (first.verb === 'create' || first.verb === 'drop') &&
      first.object.kind === 'view' &&
      waiting.object.kind === 'function',
  );
  const edge = toView ?? edges.find(({ waiting, first }) => first.verb === 'alter' && waiting.verb !== 'drop');
  if (!edge) {
    const names = cycle.map(({ verb, object }) => `${verb} ${object.kind} ${object.name}`).join(', ');
    throw new LensError(
      'refused',
      `These steps wait for each other: ${names}; make one of them by hand, then try again.`,
    );
  }
  const { waiting, first } = edge;
  waiting.after.delete(first);
  if (!toView) return;
  const known = [...first.after].find(({ verb }) => verb === 'placeholder');
  const placeholder = known ?? {
    ...newAction('placeholder', first.object),
    section: waiting.section,
    restoredBy: first,
  };
  for (const need of known || first.verb === 'drop' ? [] : first.after) {
    if (need.verb === 'drop' || !/^(function|aggregate|operator|view|materialized view)$/.test(need.object.kind))
      placeholder.after.add(need);
  }
  waiting.after.add(placeholder);
  first.after.add(placeholder);
}

/** Gives the sorted actions, or a cycle. */
function attempt(roots: Action[]): { sorted: Action[] } | { cycle: Action[] } {
  const done = new Set<Action>();
  const owed: Action[] = [];
  const visit = (root: Action): Action[] | undefined => {
    const frame = (action: Action): { action: Action; waits: Action[] } => ({
      action,
      waits: [...action.after].sort(byPriority).reverse(),
    });
    const stack = done.has(root) ? [] : [frame(root)];
    const open = new Set([root]);
    for (let top = stack.at(-1); top; top = stack.at(-1)) {
      const next = top.waits.pop();
      if (!next) {
        stack.pop();
        open.delete(top.action);
        done.add(top.action);
        if (top.action.restoredBy) owed.push(top.action.restoredBy);
      } else if (open.has(next)) {
        return stack.slice(stack.findIndex(({ action }) => action === next)).map(({ action }) => action);
      } else if (!done.has(next)) {
        open.add(next);
        stack.push(frame(next));
      }
    }
    return undefined;
  };
  for (const root of roots) {
    for (let next: Action | undefined = root; next; next = owed.pop()) {
      const cycle = visit(next);
      if (cycle) return { cycle };
    }
  }
  return { sorted: [...done] };
}

export function sortActions(actions: Action[]): Action[] {
  const roots = actions.toSorted(byPriority);
  for (;;) {
    const result = attempt(roots);
    if ('sorted' in result) return result.sorted;
    breakCycle(result.cycle);
  }
}
