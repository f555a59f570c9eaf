import type { Lsn } from '../../core/lsn';

export interface Sample {
  time: number;
  appliedLsn: Lsn;
  lagBytes: number;
  retainedBytes?: number;
  /** How much of the tables' first copies is done, from 0 to 1. */
  copied?: number;
}

const MOST_SAMPLES = 900;
const RATE_WINDOW = 15_000;

/** The recent lag of a subscription, or of another consumer's slot. */
export class History {
  readonly samples: Sample[] = [];

  add(sample: Sample): void {
    if (this.samples.push(sample) > MOST_SAMPLES) this.samples.shift();
  }

  /** WAL bytes applied per second, and milliseconds until the lag is gone if it is shrinking. */
  trend(): { rate?: number; timeLeft?: number } {
    const last = this.samples.at(-1);
    const first = last && this.samples.find(({ time }) => last.time - time <= RATE_WINDOW);
    if (!last || !first || first === last) return {};
    const elapsed = last.time - first.time;
    const gained = first.lagBytes - last.lagBytes;
    return {
      rate: (1000 * Number(last.appliedLsn - first.appliedLsn)) / elapsed,
      timeLeft: last.lagBytes === 0 ? 0 : gained > 0 ? (last.lagBytes * elapsed) / gained : undefined,
    };
  }

  /**
   * For how many milliseconds the oldest WAL that is not applied has been seen on the publisher. Where it was there before
   * the first sample, the true figure is larger.
   */
  delay(): { milliseconds: number; isAtLeast: boolean } | undefined {
    const last = this.samples.at(-1);
    if (!last) return undefined;
    const first = this.samples.find(({ appliedLsn, lagBytes }) => appliedLsn + BigInt(lagBytes) > last.appliedLsn);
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
