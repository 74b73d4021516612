import { asChecker } from "../../engine/marks.js";
import type { Checker } from "../../index.js";
import { type Milliseconds, milliseconds, optional, shape } from "../../support/options.js";
import { detached } from "../../support/process.js";

/** Options of `eventLoopCheck()`. */
export interface EventLoopCheckOptions {
  /** Default 1000. */
  maxDelayMs?: Milliseconds;
  /** How long a delay is held against the process. Default 10000. */
  windowMs?: Milliseconds;
}

const { nodeTiming } = process.getBuiltinModule("node:perf_hooks").performance;

const optionsRule = shape({
  maxDelayMs: optional(milliseconds(), 1000),
  windowMs: optional(milliseconds(), 10_000),
});

/** Remembers the last time that a timer was too late. `monitorEventLoopDelay` cannot say when that was. */
class Sampler {
  lastStall: { at: number; delayMs: number } | undefined;
  readonly #maxDelayMs: number;
  readonly #everyMs: number;
  #sampledAt = performance.now();
  #idleMs = nodeTiming.idleTime;

  constructor(maxDelayMs: number) {
    this.#maxDelayMs = maxDelayMs;
    // A stall that begins between two samples is measured up to one period too short.
    this.#everyMs = Math.max(maxDelayMs / 10, 5);
    // Held weakly, so the timer ends when the check is dropped.
    const self = new WeakRef(this);
    const tick = () => {
      const sampler = self.deref();
      if (sampler) sampler.sample();
      else clearInterval(timer);
    };
    const everyMs = this.#everyMs;
    const timer = detached(() => setInterval(tick, everyMs).unref());
  }

  sample(): void {
    const now = performance.now();
    const idleMs = nodeTiming.idleTime;
    // A process that is frozen while it waits, as Cloud Run does between requests, was idle and not blocked.
    const delayMs = now - this.#sampledAt - Math.max(this.#everyMs, idleMs - this.#idleMs);
    this.#sampledAt = now;
    this.#idleMs = idleMs;
    if (delayMs > this.#maxDelayMs) this.lastStall = { at: now, delayMs };
  }
}

/**
 * Fails for `windowMs` after the event loop was blocked for more than `maxDelayMs`.
 *
 * @example
 * eventLoopCheck({ maxDelayMs: 500 });
 */
export function eventLoopCheck(options?: EventLoopCheckOptions): Checker {
  const { maxDelayMs, windowMs } = optionsRule(options, "eventLoopCheck options");
  const sampler = new Sampler(maxDelayMs);
  return asChecker(() => {
    // A probe can be served after a stall and before the timer.
    sampler.sample();
    const { lastStall } = sampler;
    if (lastStall && performance.now() - lastStall.at <= windowMs) {
      throw new Error(
        `the event loop was delayed by ${Math.round(lastStall.delayMs)} ms; the limit is ${maxDelayMs} ms`,
      );
    }
  });
}
