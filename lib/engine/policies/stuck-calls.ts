const MAX_ABANDONED = 2;
const FIRST_PAUSE_MS = 5_000;
const MAX_PAUSE_MS = 60_000;

/** Spaces out the calls of a hung check. Many drivers ignore `signal`, so each call may hold a pooled connection. */
export class StuckCalls {
  /** Calls that timed out and have not settled since. */
  #abandoned = 0;
  #pauseMs = 0;
  #retryAt = 0;

  get isStuck(): boolean {
    return this.#pauseMs > 0;
  }

  get isPaused(): boolean {
    return this.isStuck && performance.now() < this.#retryAt;
  }

  /** Any answer ends the pause. Abandoned calls stay counted, as they still hold what they took. */
  callEnded(timedOut: boolean): void {
    if (!timedOut) {
      this.#pauseMs = 0;
    } else if (++this.#abandoned >= MAX_ABANDONED) {
      this.#pauseMs = Math.min(this.#pauseMs * 2 || FIRST_PAUSE_MS, MAX_PAUSE_MS);
      this.#retryAt = performance.now() + this.#pauseMs;
    }
  }

  abandonedCallSettled(): void {
    this.#abandoned--;
    this.#pauseMs = 0;
  }
}
