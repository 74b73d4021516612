const ORIGINS = ["uncaughtException", "unhandledRejection"] as const;
const MAX_LOGGED = 100;
const STARVED_AFTER_MS = 1000;

export interface CrashHandler {
  /** `isLogged` is false once there have been so many that more lines would tell nothing. */
  crashed(origin: string, error: unknown, isLogged: boolean): void;
  /** Errors keep coming and the event loop does not turn, so no drain can run. */
  starved(): void;
}

/** Listens for uncaught errors, for `drainOnCrash`. Returns a function that stops that. */
export function catchCrashes(handler: CrashHandler): () => void {
  let count = 0;
  /** When the first crash of this turn of the event loop came. */
  let turnCrashedAt: number | undefined;
  const turned = () => {
    turnCrashedAt = undefined;
  };
  const listeners = ORIGINS.map((origin) => {
    const listener = (error: unknown) => {
      if (turnCrashedAt === undefined) {
        turnCrashedAt = performance.now();
        // A stop needs timers, immediates and promises. A loop that throws can starve any one of them.
        setTimeout(() => setImmediate(() => queueMicrotask(turned)));
      }
      handler.crashed(origin, error, ++count <= MAX_LOGGED);
      if (count > MAX_LOGGED && performance.now() - turnCrashedAt > STARVED_AFTER_MS) handler.starved();
    };
    process.on(origin, listener);
    return () => process.off(origin, listener);
  });
  return () => {
    for (const stop of listeners) stop();
  };
}
