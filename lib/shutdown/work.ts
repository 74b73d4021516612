/** The promises that were given to `health.track`. A stop waits for them as for requests. */
export class TrackedWork {
  /** Each hears when the first promise is added, and when any settles. */
  readonly observers = new Set<() => void>();
  #count = 0;

  /** How many have not settled. */
  get count(): number {
    return this.#count;
  }

  /** Returns a new promise, so that a rejection which the caller ignores is still reported as unhandled. */
  track<T>(work: PromiseLike<T>): Promise<T> {
    if (++this.#count === 1) this.#tell();
    return Promise.resolve(work).finally(() => {
      this.#count--;
      this.#tell();
    });
  }

  #tell(): void {
    for (const observer of this.observers) observer();
  }
}
