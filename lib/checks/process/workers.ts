import { asChecker } from "../../engine/marks.js";
import type { Checker } from "../../index.js";
import { callable, hasMethods, type Milliseconds, milliseconds, shape } from "../../support/options.js";

const optionsRule = shape({ maxAgeMs: milliseconds() });

/** A checker, and the function that keeps it passing. */
export type HeartbeatChecker = Checker & { readonly beat: () => void };

/**
 * Fails when a worker loop has stopped calling `beat()`. Its creation counts as the first beat.
 *
 * @example
 * const consumer = heartbeatCheck({ maxAgeMs: 60_000 });
 * queue.on("poll", consumer.beat);
 */
export function heartbeatCheck(options: { maxAgeMs: Milliseconds }): HeartbeatChecker {
  const { maxAgeMs } = optionsRule(options, "heartbeatCheck options");
  let lastBeatAt = performance.now();
  const check = () => {
    const ageMs = performance.now() - lastBeatAt;
    if (ageMs > maxAgeMs)
      throw new Error(`the last beat was ${Math.ceil(ageMs)} ms ago; the limit is ${maxAgeMs} ms`);
  };
  const beat = () => {
    lastBeatAt = performance.now();
  };
  return asChecker(Object.assign(check, { beat }));
}

/** A checker, and the function that gives it something to watch. */
export type StuckChecker = Checker & {
  /** Returns a function that does what `fn` does, and whose calls the check follows. */
  readonly watch: <Fn extends (...args: never[]) => unknown>(fn: Fn) => Fn;
};

/**
 * Fails while a call of a watched function has been running for longer than `maxAgeMs`. An idle consumer passes.
 *
 * @example
 * const stuck = stuckCheck({ maxAgeMs: 60_000 });
 * await consumer.run({ eachMessage: stuck.watch(handle) });
 */
export function stuckCheck(options: { maxAgeMs: Milliseconds }): StuckChecker {
  const { maxAgeMs } = optionsRule(options, "stuckCheck options");
  /** The oldest comes first. */
  const running = new Set<{ startedAt: number }>();

  const check = () => {
    const [oldest] = running;
    const ageMs = oldest ? performance.now() - oldest.startedAt : 0;
    if (ageMs > maxAgeMs)
      throw new Error(`a call has been running for ${Math.ceil(ageMs)} ms; the limit is ${maxAgeMs} ms`);
  };
  const apply = (fn: (...args: never[]) => unknown, self: unknown, args: unknown[]) => {
    const result: unknown = Reflect.apply(fn, self, args);
    // No probe can see a call that has returned already.
    if (!hasMethods(result, "then")) return result;
    const call = { startedAt: performance.now() };
    running.add(call);
    // A new promise, so that a rejection which the caller ignores is still reported as unhandled.
    return Promise.resolve(result).finally(() => running.delete(call));
  };
  // A proxy keeps the function's `length` too, by which BullMQ decides what to pass.
  const watch: StuckChecker["watch"] = (fn) =>
    new Proxy<typeof fn>(callable<typeof fn>()(fn, "watch(): the job"), { apply });
  return asChecker(Object.assign(check, { watch }));
}
