import type { Lsn } from '../../core/lsn';

export interface Sample {
  time: number;
  appliedLsn: Lsn;
  lagBytes: number;
  retainedBytes?: number;
  /** How much of the tables' first copies is done, from 0 to 1. */
  copied?: number;
  /** Of the slot's walsender. */
  sender?: { pid?: number; sentLsn?: Lsn; spillBytes?: number; repliedAt?: string; waitsForStandby?: boolean };
}

const MOST_SAMPLES = 900;
const RATE_WINDOW = 15_000;
/** It spans several of a consumer's confirmations, even if they come once a minute. */
const PACE_WINDOW = 150_000;
const SHORTEST_SPAN = 1000;

export const writtenLsn = ({ appliedLsn, lagBytes }: Sample): Lsn => appliedLsn + BigInt(lagBytes);

/** The recent lag of a slot's consumer. */
export class History {
  readonly samples: Sample[] = [];

  add(sample: Sample): void {
    if (this.samples.push(sample) > MOST_SAMPLES) this.samples.shift();
  }

  private within(milliseconds: number): Sample[] {
    const now = this.samples.at(-1)?.time ?? 0;
    return this.samples.filter(({ time }) => now - time <= milliseconds);
  }

  /** WAL bytes applied per second, and milliseconds until the lag is gone if it is shrinking. */
  trend(): { rate?: number; timeLeft?: number } {
    const [[first], last, gain = 0] = [this.within(RATE_WINDOW), this.samples.at(-1), this.gain()];
    if (!last || !first || first === last) return {};
    return {
      rate: (1000 * Number(last.appliedLsn - first.appliedLsn)) / (last.time - first.time),
      timeLeft: last.lagBytes === 0 ? 0 : gain > 0 ? (1000 * last.lagBytes) / gain : undefined,
    };
  }

  /** WAL bytes that the publisher writes per second. */
  walRate(): number | undefined {
    const [[first], last] = [this.within(4 * RATE_WINDOW), this.samples.at(-1)];
    if (!first || !last || last.time - first.time < SHORTEST_SPAN) return undefined;
    return Math.max(0, (1000 * Number(writtenLsn(last) - writtenLsn(first))) / (last.time - first.time));
  }

  /** The recent samples at which the position had moved. */
  advances(): Sample[] {
    return this.within(PACE_WINDOW).filter(
      ({ appliedLsn }, i, all) => appliedLsn > (all[i - 1]?.appliedLsn ?? appliedLsn),
    );
  }

  /** By how many bytes a second the lag shrinks. Consumers confirm in jumps, so it is measured from one jump to another. */
  gain(): number | undefined {
    const advances = this.advances();
    const last = advances.at(-1);
    if (!last) return undefined;
    const first = advances.findLast(({ time }) => last.time - time >= RATE_WINDOW) ?? advances[0] ?? last;
    const span = last.time - first.time;
    const isRecent = (this.samples.at(-1)?.time ?? 0) - last.time <= Math.max(RATE_WINDOW, span);
    return span >= SHORTEST_SPAN && isRecent ? (1000 * (first.lagBytes - last.lagBytes)) / span : undefined;
  }

  /** The samples since the position last moved. */
  standstill(): Sample[] {
    const position = this.samples.at(-1)?.appliedLsn;
    return this.samples.slice(this.samples.findLastIndex(({ appliedLsn }) => appliedLsn !== position) + 1);
  }

  /**
   * For how many milliseconds the oldest WAL that is not applied has been seen on the publisher. Where it was there before
   * the first sample, the true figure is larger.
   */
  delay(): { milliseconds: number; isAtLeast: boolean } | undefined {
    const last = this.samples.at(-1);
    if (!last) return undefined;
    const first = this.samples.find((sample) => writtenLsn(sample) > last.appliedLsn);
    return { milliseconds: last.time - (first ?? last).time, isAtLeast: first === this.samples[0] };
  }

  /** Milliseconds until the copies are done, at their pace so far. */
  copyTimeLeft(): number | undefined {
    const { time = 0, copied } = this.samples.at(-1) ?? {};
    const first = this.samples[this.samples.findLastIndex((each) => each.copied === undefined) + 1];
    const gained = (copied ?? 0) - (first?.copied ?? 0);
    return first && gained > 0 ? ((1 - (copied ?? 0)) * (time - first.time)) / gained : undefined;
  }
}
