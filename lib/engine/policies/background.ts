/** Calls `tick` at once and at each interval, keeping no process alive. Returns a function that stops it. */
export function repeatInBackground(intervalMs: number, tick: () => void): () => void {
  let stopped = false;
  const timer = setInterval(tick, intervalMs).unref();
  // Not synchronously: the caller may have yet to define what the check uses.
  queueMicrotask(() => stopped || tick());
  return () => {
    stopped = true;
    clearInterval(timer);
  };
}
