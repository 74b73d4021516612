import type { Checker } from "../index.js";
import { unlessAborted } from "../support/abort.js";

// With two, one that hangs on a dead connection does not keep the next from finding a live one.
const MAX_OUT = 2;

/**
 * A checker that has at most two round trips to a database out, however long an outage lasts.
 *
 * It always rejects at its deadline, so the Handler never pauses it as stuck, and the first probe
 * after an outage can pass. `roundTrip` must settle only when it has given back what it took.
 */
export function limitRoundTrips(roundTrip: (signal: AbortSignal) => Promise<unknown>): Checker {
  let out = 0;
  const waiting = new Set<() => void>();
  const oneEnded = () => {
    out--;
    for (const wake of waiting) wake();
  };
  const untilOneEnds = (signal: AbortSignal) => {
    let wake = () => {};
    const ended = new Promise<void>((resolve) => {
      wake = resolve;
    });
    waiting.add(wake);
    return unlessAborted(ended, signal).finally(() => waiting.delete(wake));
  };

  return async ({ signal }) => {
    signal.throwIfAborted();
    while (out >= MAX_OUT) await untilOneEnds(signal);
    out++;
    await unlessAborted(roundTrip(signal).finally(oneEnded), signal);
  };
}
