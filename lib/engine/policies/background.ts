import { detached } from "../../support/process.js";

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
