import { closure, groupBy } from '../../../core/collections';
import { required } from '../../../core/error';
import type { Section, Verb } from '../kind';
import { kindOf } from '../kinds';
import type { SchemaObject } from '../model';
import type { Changes } from './changes';

export interface Action {
  /** `retire` drops a type that stepped aside; `placeholder` stands in for a view to break a cycle. */
  verb: Verb | 'retire' | 'placeholder';
  object: SchemaObject;
  /** Actions whose work this one's statement does too. */
  carried: Action[];
  /** Must come before. */
  after: Set<Action>;
  section: Section;
  /** For a drop: what puts things right again. The two share a transaction, so that a failure loses nothing. */
  restoredBy?: Action;
}

export function newAction(verb: Action['verb'], object: SchemaObject): Action {
  return { verb, object, carried: [], after: new Set(), section: 'pre-data' };
}

class Graph {
  readonly drops = new Map<string, Action>();
  /** Creations and alterations. */
  readonly makes = new Map<string, Action>();
  readonly retirements = new Map<string, Action>();
  private readonly carriers = new Map<Action, Action>();

  constructor(private readonly changes: Changes) {
    const { current, target } = changes;
    for (const key of changes.dropped) {
      const object = required(current.get(key), key);
      this.drops.set(key, newAction('drop', object));
      if (kindOf(object).asideAs && target.has(key)) this.retirements.set(key, newAction('retire', object));
    }
    for (const key of changes.created) this.makes.set(key, newAction('create', required(target.get(key), key)));
    for (const key of changes.altered) this.makes.set(key, newAction('alter', required(target.get(key), key)));
    for (const action of [...this.drops.values(), ...this.makes.values()]) {
      const carrier = this.findCarrier(action);
      if (carrier) this.carriers.set(action, carrier);
    }
    for (const action of this.carriers.keys()) this.root(action).carried.push(action);
  }

  private findCarrier(action: Action): Action | undefined {
    const { object } = action;
    const verb = action.verb as Verb;
    const actions = verb === 'drop' ? this.drops : this.makes;
    const key = kindOf(object).carrier?.(object, verb, this.changes);
    if (key === object.key) return undefined;
    const named = actions.get(key ?? '');
    if (named?.verb === verb) return named;
    if (verb !== 'drop') return undefined;
    // A part that ties its table to something else which also goes is dropped first, or the two might wait for each other.
    const ties = object.needs.some(
      (need) =>
        need !== object.parent &&
        this.changes.dropping(need) &&
        !need.startsWith('schema ') &&
        (!object.relation || this.changes.current.get(need)?.relation !== object.relation),
    );
    return ties && (object.facts as { local?: boolean }).local !== false
      ? undefined
      : this.drops.get(object.parent ?? '');
  }

  root(action: Action): Action {
    const carrier = this.carriers.get(action);
    return carrier ? this.root(carrier) : action;
  }

  order(first: Action | undefined, then: Action | undefined): void {
    if (first && then && this.root(first) !== this.root(then)) this.root(then).after.add(this.root(first));
  }

  all(): Action[] {
    return [...this.drops.values(), ...this.makes.values(), ...this.retirements.values()];
  }
}

const areOverloads = (a: string, b: string): boolean => a !== b && a.split('(')[0] === b.split('(')[0];

function addEdges(graph: Graph, changes: Changes): void {
  const { drops, makes, retirements } = graph;
  const conversion = (key: string): Action | undefined => (changes.converted.has(key) ? makes.get(key) : undefined);
  const removal = (key: string): Action | undefined =>
    changes.target.has(key) ? retirements.get(key) : drops.get(key);
  const slotHolders = groupBy(
    [...drops.values()].flatMap((action) => (action.object.slots ?? []).map((slot) => ({ slot, action }))),
    ({ slot }) => slot,
  );
  for (const action of graph.all()) {
    const { verb, object } = action;
    const order = verb === 'retire' || verb === 'placeholder' ? {} : kindOf(object).order?.(object, verb, changes);
    const { afterCreating = [], afterDropping = [], beforeCreating = [] } = order ?? {};
    if (verb === 'drop') {
      for (const need of object.needs) {
        graph.order(action, drops.get(need));
        graph.order(action, conversion(need));
      }
    } else if (verb === 'retire') {
      graph.order(makes.get(object.key), action);
      for (const need of object.needs) graph.order(action, removal(need));
    } else {
      for (const need of object.needs) if (!beforeCreating.includes(need)) graph.order(makes.get(need), action);
      graph.order(drops.get(object.key), action);
      for (const holder of (object.slots ?? []).flatMap((slot) => slotHolders.get(slot) ?? []))
        graph.order(holder.action, action);
      // Made again while the function that it called is still there, it might find that one in place of its successor.
      for (const need of verb === 'create' ? (changes.current.get(object.key)?.needs ?? []) : [])
        if (need.startsWith('function ') && object.needs.some((other) => areOverloads(need, other)))
          graph.order(drops.get(need), action);
      for (const need of verb === 'alter' ? (changes.current.get(object.key)?.needs ?? []) : []) {
        graph.order(action, removal(need));
        // A column that stops being generated must do so before what it was made from changes.
        if (!object.needs.includes(need)) graph.order(action, conversion(need));
      }
    }
    for (const key of afterCreating) graph.order(makes.get(key), action);
    for (const key of afterDropping) graph.order(drops.get(key), action);
    for (const key of beforeCreating) graph.order(action, makes.get(key));
  }
}

function sectionOf({ object }: Action, changes: Changes): Section | 'needed' {
  const { section } = kindOf(object);
  return typeof section === 'function' ? section(object, changes) : section;
}

function pairDrops(graph: Graph, changes: Changes): void {
  const successors = new Map(
    [...graph.makes.values()].flatMap((action) => (action.object.slots ?? []).map((slot) => [slot, action] as const)),
  );
  for (const [key, drop] of graph.drops) {
    const successor =
      graph.retirements.get(key) ??
      graph.makes.get(key) ??
      drop.object.slots?.map((slot) => successors.get(slot)).find(Boolean);
    if (!successor || graph.root(drop) !== drop) continue;
    // An index or check that changes can be absent for a while, which lets the new one be built without stalling apply.
    const canWait =
      /^(index|constraint|domain constraint)$/.test(drop.object.kind) &&
      !changes.collateral.has(key) &&
      sectionOf(successor, changes) !== 'needed';
    if (!canWait) drop.restoredBy = graph.root(successor);
  }
}

/** Pre-data takes what copy and apply need, with all that this needs. Post-data takes its own, with all that waits for it. */
function assignSections(actions: Action[], changes: Changes): void {
  const partners = groupBy(
    actions.flatMap(
      (action) =>
        (action.restoredBy
          ? [
              [action, action.restoredBy],
              [action.restoredBy, action],
            ]
          : []) as [Action, Action][],
    ),
    ([one]) => one,
  );
  const followers = groupBy(
    actions.flatMap((action) => [...action.after].map((first) => [first, action] as const)),
    ([first]) => first,
  );
  const linked = (groups: Map<Action, (readonly [Action, Action])[]>, action: Action): Action[] =>
    (groups.get(action) ?? []).map(([, other]) => other);
  const preferred = (action: Action): Section | 'needed' => {
    if (action.verb !== 'drop') return sectionOf(action, changes);
    return action.restoredBy || kindOf(action.object).restricts?.(action.object) ? 'pre-data' : 'post-data';
  };
  const needed = closure(
    actions.filter((action) => preferred(action) === 'needed'),
    (action) => [...action.after, ...linked(partners, action)],
  );
  const late = actions.filter((action) => !needed.has(action) && preferred(action) === 'post-data');
  for (const action of closure(late, (each) => [...linked(followers, each), ...linked(partners, each)]))
    action.section = 'post-data';
}

/** The actions that make statements, each knowing what must come before it and its section. */
export function buildGraph(changes: Changes): Action[] {
  const graph = new Graph(changes);
  addEdges(graph, changes);
  pairDrops(graph, changes);
  const actions = graph.all().filter((action) => graph.root(action) === action);
  assignSections(actions, changes);
  return actions;
}
