import { isDeepStrictEqual } from 'node:util';
import { unique } from '../../core/collections';
import { LensError } from '../../core/error';
import { dollarQuote, listSome } from '../../core/names';
import type { Session } from '../connection/session';
import type { Sequence } from './catalog';
import { type Drift, type Drifts, judge } from './drift';
import { goalOf, move, type SyncRequest } from './plan';
import { inParts, readValuesQuickly, type Value } from './values';

interface Move {
  name: string;
  target: Sequence;
  goal: Value;
  forwardOnly: boolean;
}

const setAll = (moves: Move[]): string => {
  const column = (of: (move: Move) => unknown): string => `'{${moves.map(of).join()}}'`;
  const direction = ({ target, forwardOnly }: Move): number => (forwardOnly ? Math.sign(Number(target.increment)) : 0);
  return `SELECT count(pg_catalog.setval(oid, last, called))
    FROM unnest(${column(({ target }) => target.oid)}::oid[], ${column(({ goal }) => goal.last)}::int8[], ${column(({ goal }) => goal.called)}::bool[], ${column(direction)}::int[]) s(oid, last, called, direction)
    WHERE direction = 0 OR (direction * (last::numeric - pg_sequence_last_value(oid)) > 0) IS NOT FALSE`;
};

/**
 * Moves the sequences of a subscriber that takes no writes yet. The catalogs and the tables were read beforehand, so a
 * round costs one read and one write, and after the first it writes only those that the publisher has used since.
 */
export class Handover {
  private drifts: Drift[];
  private hasMoved = false;

  constructor(
    { sequences }: Drifts,
    private readonly request: SyncRequest,
  ) {
    this.drifts = sequences;
  }

  read(publisher: Session): Promise<Map<number, Value>> {
    return readValuesQuickly(publisher, unique(this.drifts.flatMap(({ source }) => (source.value ? source : []))));
  }

  /** They are on disk with the session's next commit. */
  async write(subscriber: Session, values: ReadonlyMap<number, Value>): Promise<void> {
    const moves: Move[] = [];
    const left: string[] = [];
    this.drifts = this.drifts.map((before) => {
      const source = { ...before.source, value: values.get(before.source.oid) };
      if (this.hasMoved && isDeepStrictEqual(source.value, before.source.value)) return before;
      const drift = { ...before, source, problem: undefined, ...judge({ source, target: before.target }) };
      const { name, target, state } = drift;
      const goal = goalOf(drift, this.request);
      if (typeof goal === 'string') left.push(`${name} (${goal})`);
      if (typeof goal !== 'object' || !target) return drift;
      moves.push({ name, target, goal, forwardOnly: state !== 'cycling' });
      return { ...drift, target: { ...target, value: goal } };
    });
    if (left.length) throw new LensError('refused', `${listSome(left)} could not be moved.`);
    this.hasMoved = true;
    if (!moves.length) return;
    await subscriber.rollingBack(() =>
      subscriber.batch(
        inParts(
          moves.filter(({ target }) => !target.cached),
          setAll,
        ),
      ),
    );
    const cached = moves
      .filter(({ target }) => target.cached)
      .map(
        ({ name, target, goal, forwardOnly }) =>
          `SET LOCAL synchronous_commit = off; ${move(name, target, goal, forwardOnly)}`,
      );
    if (cached.length) await subscriber.query(`DO ${dollarQuote(`BEGIN ${cached.join('\n')} END`)}`);
  }
}
