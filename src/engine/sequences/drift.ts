import { groupBy, unique } from '../../core/collections';
import type { Lsn } from '../../core/lsn';
import { qualify } from '../../core/names';
import { count } from '../../core/units';
import { publicationsOf } from '../catalog/publications';
import { currentLsn } from '../catalog/read';
import { RELATION_STATES, SubscribedRelation } from '../catalog/snapshot';
import type { Sessions } from '../connection/sessions';
import { type LinkView, tablesReceived } from '../topology/link';
import { readSequences, type Sequence, type Use } from './catalog';
import { type Furthest, nextOf, readFurthest, readValues, type Value } from './values';

export type DriftState =
  | 'in step'
  | 'behind'
  | 'ahead'
  /** It wraps around and the two differ, so neither is further. */
  | 'cycling'
  | 'opposite'
  | 'out of range'
  | 'missing'
  | 'unknown';

/** One of the publisher's sequences, and the one that stands for it on the subscriber. */
export interface Drift {
  name: string;
  state: DriftState;
  source: Sequence & { value?: Value };
  target?: Sequence & { value?: Value };
  /** Why it cannot simply be moved. */
  problem?: string;
  /** A value in the subscriber's rows that neither sequence has reached. */
  passedBy?: Furthest;
  /** Its state in pg_subscription_rel, where the server itself can copy it. */
  native?: SubscribedRelation['state'];
}

export interface Drifts {
  /** The values cover every row that was committed up to here. */
  lsn: Lsn;
  sequences: Drift[];
  /** Something called nextval on the subscriber's natively subscribed sequences during the reading. */
  busy: boolean;
}

export interface DriftRequest {
  /** Also those that no table uses, where both sides have them. */
  all?: boolean;
  /** Also those of tables that are not published. */
  unpublished?: boolean;
  /** Leaves the tables unread. */
  valuesOnly?: boolean;
}

const useKey = ({ table, column }: Use): string => JSON.stringify([table, column]);

/** By column first, since a sequence keeps its name when its table is renamed. */
function pair(
  sources: Sequence[],
  targets: Sequence[],
  view: LinkView,
  { all, unpublished }: DriftRequest,
): [Sequence, Sequence | undefined][] {
  const received = new Set(
    tablesReceived(view.subscription, view.publisher).flatMap(({ oid, ancestors }) => [oid, ...ancestors]),
  );
  const publications = publicationsOf(view);
  const native = new Set(view.subscription.relations.filter(({ sequence }) => sequence).map(qualify));
  const byName = new Map(targets.map((target) => [qualify(target), target]));
  const byUse = groupBy(
    targets.flatMap((target) => target.uses.filter(({ column }) => column).map((use) => ({ use, target }))),
    ({ use }) => useKey(use),
  );
  return sources.flatMap((source): [Sequence, Sequence | undefined][] => {
    const namesake = byName.get(qualify(source));
    const uses = source.uses.filter(({ tableOid }) => received.has(tableOid));
    if (!uses.length) {
      const comesAlong = publications.some(({ allTables, schemas }) => allTables || schemas.includes(source.schema));
      const wanted =
        Boolean(unpublished) || native.has(qualify(source)) || (!source.uses.length && (Boolean(all) || comesAlong));
      return wanted && namesake ? [[source, namesake]] : [];
    }
    const found = unique(
      uses.flatMap((use) => {
        const own = byUse.get(useKey(use))?.map(({ target }) => target) ?? [];
        return namesake && own.includes(namesake) ? [namesake] : own;
      }),
    );
    return (found.length ? found : [namesake]).map((target) => [source, target]);
  });
}

export function judge({ source, target }: Pick<Drift, 'source' | 'target'>): Pick<Drift, 'state' | 'problem'> {
  if (!target) return { state: 'missing', problem: 'the subscriber has no such sequence; diff the schemas' };
  if (!source.value || !target.value) {
    const [side, { lacks }] = source.value ? ['subscriber', target] : ['publisher', source];
    return {
      state: 'unknown',
      problem: lacks ? `not permitted; run ${lacks} on the ${side}` : `locked on the ${side}`,
    };
  }
  if (source.increment * target.increment < 0n)
    return { state: 'opposite', problem: 'the two count in opposite directions; diff the schemas' };
  const lead = (nextOf(source.value, source) - nextOf(target.value, target)) * source.increment;
  if (lead === 0n) return { state: 'in step' };
  if (source.cycle || target.cycle)
    return { state: 'cycling', problem: 'it wraps around, so it is only copied when that is asked for' };
  if (lead < 0n) return { state: 'ahead' };
  const { last } = source.value;
  return last < target.min || last > target.max
    ? { state: 'out of range', problem: `${last} is outside the subscriber's ${target.min} to ${target.max}; widen it` }
    : { state: 'behind' };
}

export async function readDrifts(sessions: Sessions, view: LinkView, request: DriftRequest = {}): Promise<Drifts> {
  const { publisher, subscriber } = sessions;
  const [sources, targets] = await Promise.all([readSequences(publisher), readSequences(subscriber)]);
  const pairs = pair(sources, targets, view, request);
  const paired = unique(pairs.flatMap(([, target]) => target ?? []));
  const states = new Map(view.subscription.relations.map(({ oid, state }) => [oid, state]));
  // The rows first and the publisher last, so that no row that arrives meanwhile seems to be past its sequence.
  const furthest = await readFurthest(subscriber, request.valuesOnly ? [] : paired.filter(({ cycle }) => !cycle));
  const earlier = await readValues(
    subscriber,
    paired.filter(({ oid }) => states.has(oid)),
  );
  const own = await readValues(subscriber, paired);
  const lsn = await currentLsn(publisher);
  const sent = await readValues(publisher, unique(pairs.map(([source]) => source)));
  const sequences = pairs.map(([from, to]): Drift => {
    const source = { ...from, value: sent.get(from.oid) };
    const target = to && { ...to, value: own.get(to.oid) };
    const row = furthest.get(to?.oid ?? 0);
    const passed = [source, target].every(
      (side) => row && side?.value && (row.value - nextOf(side.value, side)) * side.increment >= 0n,
    );
    const drift = { name: qualify(to ?? from), source, target };
    return { ...drift, ...judge(drift), passedBy: passed ? row : undefined, native: states.get(to?.oid ?? 0) };
  });
  return { lsn, sequences, busy: [...earlier].some(([oid, { last }]) => own.get(oid)?.last !== last) };
}

export const hasDrifted = ({ state, passedBy }: Drift): boolean =>
  passedBy !== undefined || (state !== 'in step' && state !== 'ahead');

/** As where two publishers take the odd and the even numbers. */
export const isInterleaved = ({ source, target }: Drift): boolean =>
  target !== undefined &&
  (source.increment !== target.increment || (source.start - target.start) % target.increment !== 0n);

export function describeDrift(drift: Drift): string {
  const { state, source, target, problem, passedBy, native } = drift;
  const [sent, own] = [source, target].map((side) => side?.value && nextOf(side.value, side));
  const gap = sent === undefined || own === undefined ? 0n : sent > own ? sent - own : own - sent;
  return [
    problem
      ? `${state}: ${problem}`
      : gap
        ? `${state} by ${gap} (next ${own}, publisher ${sent})`
        : `${state} (next ${own})`,
    passedBy && `${passedBy.column} already holds ${passedBy.value}, so inserts will collide`,
    state !== 'opposite' &&
      isInterleaved(drift) &&
      'the two differ in start or increment, and each keeps its own steps',
    native && `published, ${RELATION_STATES[native]}`,
  ]
    .filter(Boolean)
    .join('; ');
}

export function summariseDrifts({ sequences }: Drifts): string {
  const states = [...groupBy(sequences, ({ state }) => state)].map(([state, { length }]) => `${length} ${state}`);
  return sequences.length ? states.join(', ') : count(0, 'sequence');
}
