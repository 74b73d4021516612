import type { IntervalBounds } from "./options.js";
import type { Kind } from "./outcome.js";

const float = Math.fround;

/** Nacos's adaptive interval: a quick target is probed often, and a troubled one is left in peace. */
export class Interval {
  readonly #bounds: IntervalBounds;
  ms: number;

  constructor(bounds: IntervalBounds) {
    this.#bounds = bounds;
    // Nacos's first interval: 2 to 7 s, mostly at the low end. It also spreads the targets out.
    this.ms = this.#clamp(2000 + Math.random() * Math.random() * 5000);
  }

  adapt(kind: Exclude<Kind, "local">, elapsedMs = 0): void {
    const { maxMs } = this.#bounds;
    const sampleMs = { ok: Math.trunc(elapsedMs), busy: 2 * this.ms, error: maxMs, down: maxMs }[kind];
    // In 32-bit floats, as in Java, to give the same values to the millisecond.
    const factor = float(this.#bounds.factor);
    this.ms = this.#clamp(float(float(factor * this.ms) + float(float(1 - factor) * sampleMs)));
  }

  #clamp(ms: number): number {
    return Math.min(Math.max(Math.trunc(ms), this.#bounds.minMs), this.#bounds.maxMs);
  }
}
