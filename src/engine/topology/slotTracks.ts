import { bytesBetween } from '../../core/lsn';
import { syncSlotOf } from '../catalog/slots';
import { slotOf, type Snapshot } from '../catalog/snapshot';
import { copyProgress } from './copyProgress';
import { type Database, isOneDatabase, isReachable, type Link, type SlotTrack } from './graph';
import { History } from './history';

/** Follows every lasting logical slot from one reading to the next, whoever consumes it. */
export class SlotTracker {
  private tracks = new Map<string, Map<string, SlotTrack & { sampled?: Snapshot }>>();

  forget(database: string): void {
    this.tracks.delete(database);
  }

  observe(databases: readonly Database[], links: readonly Link[]): SlotTrack[] {
    return databases.flatMap((database) => {
      const { name, snapshot } = database;
      if (!snapshot) return [];
      const fed = links.filter(
        ({ view, publisher, subscriber }) =>
          view.publisher &&
          isOneDatabase(publisher, database) &&
          isReachable(subscriber) &&
          !view.subscriber.server.inRecovery,
      );
      const readers = new Map(fed.toReversed().map((link) => [slotOf(link.view.subscription, snapshot), link]));
      const tracks = snapshot.slots
        .filter((slot) => slot.type === 'logical' && !slot.temporary && !syncSlotOf(slot))
        .map((slot) => {
          const link = readers.get(slot);
          const before = this.tracks.get(name)?.get(slot.name);
          // A subscription knows its position sooner than its slot does.
          const sampled = link?.view.subscriber ?? snapshot;
          const appliedLsn = link ? link.health.appliedLsn : slot.confirmedFlushLsn;
          const lagBytes = link ? link.health.lagBytes : bytesBetween(appliedLsn, snapshot.server.lsn);
          const isAnew = (appliedLsn ?? 0n) < (before?.history.samples.at(-1)?.appliedLsn ?? 0n);
          const history = (!isAnew && before?.history) || new History();
          const { activePid: pid, sentLsn, spillBytes, consumer: { repliedAt, waitsForStandby } = {} } = slot;
          if (sampled !== before?.sampled && appliedLsn !== undefined && lagBytes !== undefined)
            history.add({
              ...{ time: sampled.takenAt, appliedLsn, lagBytes },
              retainedBytes: bytesBetween(slot.restartLsn, snapshot.server.lsn),
              copied: link && copyProgress(link.view)?.share,
              sender: { pid, sentLsn, spillBytes, repliedAt, waitsForStandby },
            });
          return { database: { ...database, snapshot }, slot, link, history, sampled };
        });
      this.tracks.set(name, new Map(tracks.map((track) => [track.slot.name, track])));
      return tracks;
    });
  }
}
