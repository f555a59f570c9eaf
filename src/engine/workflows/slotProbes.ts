import { LensError, throwIfCancelled } from '../../core/error';
import type { Lsn } from '../../core/lsn';
import { isLost } from '../catalog/slots';
import { closing, Session } from '../connection/session';
import { LITTLE, mayBeHeld, type Probe } from '../diagnose/slotFlow';
import { Backlog } from '../stepping/backlog';
import { firstCommitTime } from '../stepping/peek';
import type { SlotTrack } from '../topology/graph';

// Dates the oldest change that waits in a slot. Decoding gives the exact time, but needs REPLICATION and a free slot,
// and is cut short, since the server may be in trouble already. The WAL files give a lower bound to pg_monitor.

const [DECODING_LIMIT, ALL_LIMIT] = [5000, 10_000];
/** Between two probes of a slot it rests for this many times as long as the last one took. */
const REST = 20;
const [SHORTEST_REST, REST_AFTER_FAILURE] = [10_000, 60_000];

const WAL_FILES = `SELECT name, 1000 * extract(epoch FROM clock_timestamp() - modification)::float8 AS age,
  pg_size_bytes(current_setting('wal_segment_size'))::float8 AS size FROM pg_ls_waldir() WHERE name ~ '^[0-9A-F]{24}$' ORDER BY name`;

async function readWalFiles(session: Session, end: Lsn): Promise<Probe['writtenBy']> {
  const files = await session.read<{ name: string; age: number; size: number }>(WAL_FILES);
  const [now, size] = [Date.now(), BigInt(files[0]?.size ?? 1)];
  const numberOf = (name: string): bigint =>
    (BigInt(`0x${name.slice(8, 16)}`) << 32n) / size + BigInt(`0x${name.slice(16)}`);
  // A file's time is cut to the second.
  const times = new Map(files.map(({ name, age }) => [numberOf(name), now - age + 1000]));
  return (lsn) => (lsn < end ? times.get(lsn / size) : undefined);
}

async function readFirst(
  publisher: Session,
  { slot, link, database }: SlotTrack,
  position: Lsn,
): Promise<Probe['first']> {
  const { publications, server } = database.snapshot;
  const skew =
    Date.now() - ((await publisher.value<number>('SELECT 1000 * extract(epoch FROM clock_timestamp())::float8')) ?? 0);
  let time: number | null | undefined;
  if (slot.plugin === 'pgoutput') {
    // Nothing says which publications another consumer asks for.
    const { publications: names = publications.map(({ name }) => name), origin = 'any' } =
      link?.view.subscription ?? {};
    const backlog = new Backlog({ slotName: slot.name, publications: names, origin }, position);
    if (names.length) await backlog.extend({ publisher }, server.lsn, () => backlog.transactions.length > 0);
    time = backlog.transactions[0]?.commitTime ?? null;
  } else time = await firstCommitTime(publisher, slot.name, server.lsn);
  return time === undefined ? undefined : { position, committedAt: time && time + skew };
}

/** What cannot be found out stays unknown. */
const unlessRefused = (error: unknown): undefined => {
  if (error instanceof LensError) return undefined;
  throw error;
};

function mayDecode({ slot, link, database: { snapshot } }: SlotTrack): boolean {
  const { max, used } = snapshot.server.capacity.slots;
  const isCopy = slot.synced && snapshot.server.inRecovery;
  return slot.database === snapshot.server.database && !isCopy && max - used > 1 && !link?.view.subscription.claimed;
}

/** A subscription that streams with little lag needs no probe to show that. */
export const isBehind = ({ link, history, ...track }: SlotTrack): boolean =>
  !link ||
  mayBeHeld(track) ||
  !['streaming', 'checking', 'starting'].includes(link.health.state) ||
  (history.samples.at(-1)?.lagBytes ?? 0) >= LITTLE;

const keyOf = ({ slot, database }: SlotTrack): string => `${slot.name} ${database.name}`;

type Taken = Probe & { upTo: Lsn; nextAt: number };

export class SlotProbes {
  private probes = new Map<string, Taken>();

  of(track: SlotTrack): Taken | undefined {
    return this.probes.get(keyOf(track));
  }

  keepOnly(tracks: readonly SlotTrack[]): void {
    const keys = new Set(tracks.map(keyOf));
    this.probes = new Map([...this.probes].filter(([key]) => keys.has(key)));
  }

  private isDue(track: SlotTrack, isLast: boolean): boolean {
    const [last, known] = [track.history.samples.at(-1), this.of(track)];
    if (!last || !(last.lagBytes || mayBeHeld(track)) || isLost(track.slot) || track.database.error) return false;
    if (known?.first?.position !== last.appliedLsn)
      return !known || (isLast && known.first !== undefined) || Date.now() >= known.nextAt;
    // A change that was found waits for as long as the position stands.
    return (
      known.first.committedAt === null && known.upTo < track.database.snapshot.server.lsn && Date.now() >= known.nextAt
    );
  }

  /** Gives whether it probed any. For the last look, a probe that the consumer has overtaken is repeated at once. */
  async probe(tracks: readonly SlotTrack[], signal?: AbortSignal, isLast = false): Promise<boolean> {
    const due = tracks
      .filter((track) => this.isDue(track, isLast))
      .sort((a, b) => (this.of(a)?.nextAt ?? 0) - (this.of(b)?.nextAt ?? 0));
    const deadline = Date.now() + ALL_LIMIT;
    const files = new Map<string, Probe['writtenBy']>();
    for (const track of due) {
      const { name, endpoint, snapshot } = track.database;
      const startedAt = Date.now();
      const listed =
        files.get(name) ??
        (snapshot.server.canMonitor
          ? await closing(Session.open(endpoint, signal), (session) =>
              readWalFiles(session, snapshot.server.lsn),
            ).catch(unlessRefused)
          : undefined);
      const writtenBy = listed ?? ((): undefined => undefined);
      files.set(name, writtenBy);
      const { appliedLsn: position = 0n, lagBytes } = track.history.samples.at(-1) ?? {};
      const limit = AbortSignal.any([AbortSignal.timeout(DECODING_LIMIT), ...(signal ? [signal] : [])]);
      const first =
        lagBytes && mayDecode(track) && Date.now() < deadline
          ? await closing(Session.openDirect(endpoint, limit), (session) => readFirst(session, track, position)).catch(
              unlessRefused,
            )
          : undefined;
      throwIfCancelled(signal);
      const rest = Math.max(first || !lagBytes ? SHORTEST_REST : REST_AFTER_FAILURE, REST * (Date.now() - startedAt));
      this.probes.set(keyOf(track), { writtenBy, first, upTo: snapshot.server.lsn, nextAt: Date.now() + rest });
    }
    return due.length > 0;
  }
}
