// Keeps a check from piling up work behind a dependency that has stopped answering.
import type { CheckContext, Checker } from "../index.js";
import { unlessAborted } from "../support/deadline.js";
import { guarded } from "../support/events.js";

// With two, one that hangs on a dead connection does not keep the next from finding a live one.
export const MAX_OUT = 2;
// A slow connect gets this long to succeed, and to leave a connection that the next call can use.
export const OVERDUE_MS = 8000;

/**
 * A checker that has at most two round trips to a database out, however long an outage lasts.
 *
 * It always rejects at its deadline, so the Handler never pauses it as stuck, and the first probe
 * after an outage can pass. `roundTrip` must settle only when it has given back what it took. Where
 * a driver may wait for ever, it gives `whenOverdue` a function that ends the wait. That is called
 * every 8 s until the trip settles: a trip in a full pool's queue has no socket to end yet.
 */
export function limitRoundTrips<Extra extends unknown[] = []>(
  roundTrip: (
    signal: AbortSignal,
    whenOverdue: (endWait: () => void) => void,
    ...extra: Extra
  ) => Promise<unknown>,
  maxOut = MAX_OUT,
): (context: CheckContext, ...extra: Extra) => Promise<void> {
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

  return async ({ signal }, ...extra) => {
    signal.throwIfAborted();
    while (out >= maxOut) await untilOneEnds(signal);
    out++;
    const overdueAt = performance.now() + OVERDUE_MS;
    let endWait = () => {};
    let timer: NodeJS.Timeout | undefined;
    const endWaitIn = (ms: number) => {
      timer = setTimeout(() => {
        endWaitIn(OVERDUE_MS);
        guarded(endWait);
      }, ms).unref();
    };
    const watch = () => endWaitIn(Math.max(0, overdueAt - performance.now()));
    signal.addEventListener("abort", watch);
    const whenOverdue = (given: () => void) => {
      endWait = given;
    };
    const trip = roundTrip(signal, whenOverdue, ...extra).finally(() => {
      signal.removeEventListener("abort", watch);
      clearTimeout(timer);
      oneEnded();
    });
    await unlessAborted(trip, signal);
  };
}

/**
 * A checker for work on libuv's thread pool, which nothing can cancel. It rejects when `signal`
 * aborts, and starts no more until that work ends: the pool has only four threads.
 */
export function uncancellable(what: string, work: () => Promise<void>): Checker {
  let abandoned = 0;
  return async ({ signal }) => {
    signal.throwIfAborted();
    if (abandoned > 0) throw new Error(`an earlier ${what} has not returned`);
    const abandon = () => abandoned++;
    signal.addEventListener("abort", abandon);
    const release = () => {
      signal.removeEventListener("abort", abandon);
      if (signal.aborted) abandoned--;
    };
    await unlessAborted(work().finally(release), signal);
  };
}
