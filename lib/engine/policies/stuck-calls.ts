const MAX_ABANDONED = 2;
const FIRST_PAUSE_MS = 5_000;
const MAX_PAUSE_MS = 60_000;

/** Spaces out the calls of a hung check. Many drivers ignore `signal`, so each call may hold a pooled connection. */
export class StuckCalls {
  #abandoned = 0;
  #pauseMs = 0;
  #retryAt = 0;

  get isStuck(): boolean {
    return this.#pauseMs > 0;
  }

  get isPaused(): boolean {
    return this.isStuck && performance.now() < this.#retryAt;
  }

  abandoned(): void {
    if (++this.#abandoned < MAX_ABANDONED) return;
    this.#pauseMs = Math.min(this.#pauseMs * 2 || FIRST_PAUSE_MS, MAX_PAUSE_MS);
    this.#retryAt = performance.now() + this.#pauseMs;
  }

  /** Any answer ends the pause. Calls that are still out stay counted, as they still hold what they took. */
  settled(wasAbandoned: boolean): void {
    if (wasAbandoned) this.#abandoned--;
    this.#pauseMs = 0;
  }
}
