import { nextTurn } from "../support/listen.js";

// Some changes have no event, such as a reply that turns out to be an event stream.
const LOOK_EVERY_MS = 50;

/** Waits for conditions. It looks again when it is told of a change, so a stop also ends under a test's fake timers. */
export class Waiter {
  readonly #lookers = new Set<() => void>();
  #isScheduled = false;

  /** Looks a turn later: the code that awaited one piece of work may be about to begin the next. */
  readonly changed = (): void => {
    if (this.#isScheduled || this.#lookers.size === 0) return;
    this.#isScheduled = true;
    setImmediate(() => {
      this.#isScheduled = false;
      for (const look of this.#lookers) look();
    });
  };

  /** Resolves to true when `condition` holds, or to false at `deadline`, a reading of `performance.now()`. */
  until(condition: () => boolean, deadline: number): Promise<boolean> {
    return this.#wait(condition, deadline, true);
  }

  /** The same, but it keeps no process alive. */
  inBackgroundUntil(condition: () => boolean, deadline: number): Promise<boolean> {
    return this.#wait(condition, deadline, false);
  }

  #wait(condition: () => boolean, deadline: number, keepsAlive: boolean): Promise<boolean> {
    return new Promise((resolve) => {
      const end = (isMet: boolean) => {
        clearInterval(interval);
        clearTimeout(timer);
        this.#lookers.delete(look);
        resolve(isMet);
      };
      const look = () => condition() && end(true);
      const interval = setInterval(this.changed, LOOK_EVERY_MS);
      const leftMs = Math.max(0, deadline - performance.now());
      const timer = leftMs < Infinity ? setTimeout(() => end(condition()), leftMs) : undefined;
      if (!keepsAlive) {
        interval.unref();
        timer?.unref();
      }
      this.#lookers.add(look);
      this.changed();
    });
  }
}

/** Resolves at `deadline`, or sooner if the process has nothing else left to do. */
export async function sleepWhileBusy(deadline: number): Promise<void> {
  // Node emits "beforeExit" again only if the loop has turned since the last one.
  await nextTurn();
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      process.off("beforeExit", end);
      resolve();
    };
    const timer = setTimeout(end, deadline - performance.now()).unref();
    process.on("beforeExit", end);
  });
}
