// Some handlers never end their response once the caller has gone, so the wait for one is short.
const HANG_UP_WAIT_MS = 3000;

/** The work that outlives its connection, or never had one. A drain waits for it. */
export class Work {
  readonly #tracked = new Set<Promise<unknown>>();
  readonly #handlers = new Set<Promise<unknown>>();

  /** How many tracked promises have not settled. */
  get trackedCount(): number {
    return this.#tracked.size;
  }

  /** Returns a new promise, so that a rejection which the caller ignores is still reported as unhandled. */
  track<T>(work: PromiseLike<T>): Promise<T> {
    const promise = Promise.resolve(work);
    keepUntilSettled(this.#tracked, promise);
    return promise.then((value) => value);
  }

  /** The caller of this response has hung up, but its handler may still be using the pools that `onClose` ends. */
  awaitHandler(response: { end(...args: never[]): unknown }): void {
    const { setTimeout: sleep } = process.getBuiltinModule("node:timers/promises");
    const ended = new AbortController();
    const end = response.end.bind(response);
    // On a closed connection `end` emits no event.
    response.end = (...args) => {
      ended.abort();
      return end(...args);
    };
    keepUntilSettled(this.#handlers, sleep(HANG_UP_WAIT_MS, undefined, { signal: ended.signal, ref: false }));
  }

  /** Resolves when there is no work left, including any that is added meanwhile. */
  async finished(): Promise<void> {
    do {
      await Promise.allSettled([...this.#tracked, ...this.#handlers]);
      // The code that awaited one piece of work may be about to track the next.
      await new Promise((resolve) => setImmediate(resolve));
    } while (this.#tracked.size + this.#handlers.size > 0);
  }
}

function keepUntilSettled(set: Set<Promise<unknown>>, promise: Promise<unknown>): void {
  const forget = () => set.delete(promise);
  set.add(promise);
  promise.then(forget, forget);
}
