import { unique } from '../../../core/collections';
import { hasCode, LensError } from '../../../core/error';
import { quoteIdent, quoteLiteral, textArray } from '../../../core/names';
import type { MadeEntry } from '../../catalog/journal';
import { PEEK_SLOTS } from '../../catalog/slots';
import type { Session } from '../../connection/session';
import { joinClaim } from '../../plan/claim';
import type { SlotToMake } from './consumers';

// Making a slot waits for every open transaction of the cluster, so it must not happen while writes are stopped. A
// temporary one is made beforehand and moved along, and at the switch it is copied. An advanced position is not written
// to disk until the next checkpoint, but a copy's is.

const PATIENCE = '30s';

/** The slots that must begin on the new primary where the old one ends. */
export class NewSlots {
  private constructor(
    readonly session: Session,
    private readonly slots: readonly SlotToMake[],
  ) {}

  private get staged(): string {
    return `${PEEK_SLOTS}switch_${this.session.pid}`;
  }

  /** The session must be its own, since any error there drops the slot. */
  static async stage(session: Session, subscription: string, slots: readonly SlotToMake[]): Promise<NewSlots> {
    const made = new NewSlots(session, slots);
    await joinClaim(session, subscription);
    await session.query(`SET lock_timeout = '${PATIENCE}'`);
    await session
      .query(`SELECT pg_create_logical_replication_slot('${made.staged}', 'pgoutput', true)`)
      .catch((error: unknown) => {
        throw hasCode(error, 'locked')
          ? new LensError('refused', `A new slot waits for every open transaction that has written. ${error.message}`)
          : error;
      });
    // A plugin that the new server lacks shows now.
    for (const plugin of unique(slots.map((slot) => slot.plugin)))
      await session.query(
        `SELECT pg_drop_replication_slot(slot_name) FROM pg_copy_logical_replication_slot('${made.staged}', '${made.staged}_try', true, ${quoteLiteral(plugin)})`,
      );
    return made;
  }

  /** Past all that is on disk. */
  async advance(): Promise<void> {
    await this.session.query(`SELECT pg_replication_slot_advance('${this.staged}', pg_current_wal_flush_lsn())`);
  }

  async make(): Promise<void> {
    await this.advance();
    await this.session.batch(
      this.slots.map(
        ({ name, plugin }) =>
          `SELECT pg_copy_logical_replication_slot('${this.staged}', '${name}', false, ${quoteLiteral(plugin)})`,
      ),
    );
  }
}

/** Takes back what a cutover has made on the subscriber. */
export function unmake({ slots, publications }: MadeEntry): string[] {
  return [
    ...(slots.length
      ? [
          `SELECT pg_catalog.pg_drop_replication_slot(slot_name) FROM pg_catalog.pg_replication_slots WHERE slot_name = ANY (${textArray(slots)}) AND database = current_database()`,
        ]
      : []),
    ...publications.map((name) => `DROP PUBLICATION IF EXISTS ${quoteIdent(name)}`),
  ];
}
