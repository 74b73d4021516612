import { detached } from "../support/process.js";
import { Thresholds } from "../support/thresholds.js";
import type { Verdict } from "./verdict.js";

const MAX_ABANDONED = 2;
const FIRST_PAUSE_MS = 5_000;
const MAX_PAUSE_MS = 60_000;

/** Calls `tick` at once and at each interval, keeping no process alive. Returns a function that stops it. */
export function repeatInBackground(intervalMs: number, tick: () => void): () => void {
  let stopped = false;
  const timer = detached(() => {
    // Not synchronously: the code that adds a check may go on to define what the check uses.
    queueMicrotask(() => stopped || tick());
    return setInterval(tick, intervalMs).unref();
  });
  return () => {
    stopped = true;
    clearInterval(timer);
  };
}

/** Applies `failureThreshold` and `successThreshold`: takes each verdict, and gives the one that stands now. */
export function damping(toFail: number, toPass: number): (verdict: Verdict) => Verdict {
  const passing = new Thresholds(toFail, toPass);
  // Counted separately, so that one failure of a degraded check does not fail it at once.
  const notFailing = new Thresholds(toFail, toPass);
  let lastError: Error | undefined;
  return ({ status, error, details }) => {
    const isNotFailing = notFailing.record(status !== "fail");
    // Until a check has passed often enough, it keeps its last error.
    lastError = passing.record(status === "pass") ? undefined : (error ?? lastError);
    if (!lastError) return { status: "pass", details };
    return { status: isNotFailing ? "warn" : "fail", error: lastError, details };
  };
}

/** Spaces out the calls of a hung check. Many drivers ignore `signal`, so each call may hold a pooled connection. */
export class StuckCalls {
  /** Calls that timed out and have not settled since. */
  #abandoned = 0;
  #pauseMs = 0;
  #retryAt = 0;

  /** While a retry is out, only the probe that started it waits for it. */
  turnsAway(isCallOut: boolean): boolean {
    return this.#pauseMs > 0 && (isCallOut || performance.now() < this.#retryAt);
  }

  timedOut(): void {
    if (++this.#abandoned < MAX_ABANDONED) return;
    this.#pauseMs = Math.min(this.#pauseMs * 2 || FIRST_PAUSE_MS, MAX_PAUSE_MS);
    this.#retryAt = performance.now() + this.#pauseMs;
  }

  /** Any answer ends the pause. The other abandoned calls stay counted, as they still hold what they took. */
  answered({ wasAbandoned }: { wasAbandoned: boolean }): void {
    if (wasAbandoned) this.#abandoned--;
    this.#pauseMs = 0;
  }
}
