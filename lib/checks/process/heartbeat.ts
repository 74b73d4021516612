import { asChecker } from "../../engine/marks.js";
import type { Checker } from "../../index.js";
import { type Milliseconds, milliseconds, shape } from "../../support/options.js";

/** A checker, and the function that keeps it passing. */
export type HeartbeatChecker = Checker & { readonly beat: () => void };

const optionsRule = shape({ maxAgeMs: milliseconds() });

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
