import type { Lsn } from '../../core/lsn';

export interface Sample {
  time: number;
  appliedLsn: Lsn;
  lagBytes: number;
}

const MOST_SAMPLES = 900;
const RATE_WINDOW = 15_000;

/** A subscription's recent lag. */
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
}
