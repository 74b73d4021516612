import { nextTurn } from "../support/deadline.js";
import { MAX_PAUSE_BETWEEN_LOOKS_MS, POLL_MS } from "./times.js";

// A look at this many connections takes under a tenth of the pause that follows it.
const CONNECTIONS_PER_MS_OF_PAUSE = 40;
// With no word of a change, a look is seldom of use.
const PAUSES_PER_POLL = 8;

/** Waits for conditions. It tests them again when it is told of a change, so a stop also ends under a test's fake timers. */
export class Waiter {
  readonly #tests = new Set<() => void>();
  readonly #countConnections: () => number;
  #isScheduled = false;
  #pausedUntil = 0;
  #keepsAlive = true;

  constructor(countConnections: () => number) {
    this.#countConnections = countConnections;
  }

  /** Tests a turn later: the code that awaited one piece of work may be about to begin the next. */
  readonly changed = (): void => {
    if (this.#isScheduled || this.#tests.size === 0) return;
    this.#isScheduled = true;
    const pauseMs = this.#pausedUntil - performance.now();
    if (pauseMs >= 1) setTimeout(this.#testAll, pauseMs);
    else setImmediate(this.#testAll);
  };

  /** Whether the waits that begin from now on keep the process alive. */
  keepAlive(isOn: boolean): void {
    this.#keepsAlive = isOn;
  }

  /** Resolves to true when `condition` holds, or to false at `deadline`, a reading of `performance.now()`. */
  until(condition: () => boolean, deadline = Infinity): Promise<boolean> {
    return new Promise((resolve) => {
      const end = (isMet: boolean) => {
        clearInterval(interval);
        clearTimeout(timer);
        this.#tests.delete(test);
        resolve(isMet);
      };
      const test = () => condition() && end(true);
      const interval = setInterval(this.changed, Math.max(POLL_MS, PAUSES_PER_POLL * this.#pauseMs)).unref();
      const leftMs = Math.max(0, deadline - performance.now());
      const timer = leftMs < Infinity ? setTimeout(() => end(condition()), leftMs) : undefined;
      if (!this.#keepsAlive) timer?.unref();
      this.#tests.add(test);
      this.changed();
    });
  }

  get #pauseMs(): number {
    return Math.min(
      Math.floor(this.#countConnections() / CONNECTIONS_PER_MS_OF_PAUSE),
      MAX_PAUSE_BETWEEN_LOOKS_MS,
    );
  }

  readonly #testAll = (): void => {
    this.#isScheduled = false;
    this.#pausedUntil = performance.now() + this.#pauseMs;
    for (const test of this.#tests) test();
  };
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
