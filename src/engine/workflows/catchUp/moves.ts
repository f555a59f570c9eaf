import { oidArray, parseName, qualify, quoteLiteral } from '../../../core/names';
import type { Session } from '../../connection/session';
import type { SchemaDiff } from '../../schema/diff';
import type { Schema } from '../../schema/model';
import { type Move, namesBeside } from '../../schema/move';
import { parentLinks, tableOf } from '../../schema/tables';
import type { Shape } from '../../stepping/backlog';
import { type LinkView, refreshDelta } from '../../topology/link';

/** A subscribed table that the publisher has renamed, or moved to another schema. */
export interface MovedTable extends Move {
  /** The publisher's. */
  oid: number;
}

/** What outlasts a move: the name in another schema, the place in a partitioned table, and the names of the indexes. */
function traits(schema: Schema, table: string): string[] {
  return [
    ...namesBeside(table, schema.on(table)).map((name) => parseName(name)[1] ?? ''),
    ...parentLinks(schema, table).flatMap(({ facts, props }) => (props.bound ? `${facts.parent} ${props.bound}` : [])),
  ];
}

/**
 * The backlog proves a move where one OID has rows under both names. Otherwise the table must at least be older than
 * the backlog, which its system columns show, since no ALTER TABLE touches them. Its rows are verified afterwards.
 */
export async function findMoves(
  publisher: Session,
  view: LinkView,
  { reading }: SchemaDiff,
  shapes: readonly Shape[],
): Promise<MovedTable[]> {
  const { unsubscribed, unpublished } = refreshDelta(view);
  const gone = unpublished.filter((name) => !tableOf(reading.publisher, name));
  const come = unsubscribed.filter(
    (table) => tableOf(reading.publisher, qualify(table)) && !tableOf(reading.subscriber, qualify(table)),
  );
  if (!gone.length || !come.length) return [];
  const old = await publisher.read<{ oid: number }>(`SELECT attrelid AS oid FROM pg_attribute a
    WHERE attnum = -1 AND attrelid = ANY (${oidArray(come.map(({ oid }) => oid))}) AND age(a.xmin) >
      (SELECT age(catalog_xmin) FROM pg_replication_slots WHERE slot_name = ${quoteLiteral(view.subscription.slotName ?? '')})`);
  const oids = new Map(shapes.map(({ table, relation }) => [table, relation.oid]));
  const moves = come.flatMap((table) => {
    const [to, { oid }] = [qualify(table), table];
    const own = old.some((each) => each.oid === oid) ? traits(reading.publisher, to) : [];
    const isSource = (from: string): boolean =>
      oids.has(from) ? oids.get(from) === oid : traits(reading.subscriber, from).some((trait) => own.includes(trait));
    return gone.filter(isSource).map((from) => ({ from, to, oid }));
  });
  return moves.filter(
    (move) => !moves.some((other) => other !== move && (other.from === move.from || other.to === move.to)),
  );
}
