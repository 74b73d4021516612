import type { Log } from "../support/log.js";

/** Exits after `shutDown` on the first signal, and at once on the second. Returns a function that stops listening. */
export function exitOnSignals(
  signals: readonly NodeJS.Signals[],
  shutDown: (signal: string) => Promise<boolean>,
  log: Log,
): () => void {
  const distinct = new Set(signals);
  let signalled = false;
  const onSignal = (signal: string) => {
    if (signalled) log.warn({ signal }, "shutdown cut short by a second signal");
    const outcome = signalled ? log.flush().then(() => false) : shutDown(signal);
    signalled = true;
    void outcome.then((clean) => process.exit(clean ? 0 : 1));
  };
  for (const signal of distinct) process.on(signal, onSignal);
  return () => {
    for (const signal of distinct) process.off(signal, onSignal);
  };
}
