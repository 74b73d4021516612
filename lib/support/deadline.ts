// A timer that fires later than this was held up by a blocked event loop.
export const STALL_MS = 50;
const SLICES = 10;
const MIN_SLICE_MS = 10;

class TimeoutError extends Error {}
TimeoutError.prototype.name = "TimeoutError";

export function isTimeout(error: Error): boolean {
  return error.name === "TimeoutError";
}

export function timeoutError(ms: number): Error {
  return new TimeoutError(`timed out after ${Math.round(ms)} ms`);
}

export interface DeadlineOptions {
  /** Count the time for which the event loop was blocked too, as a clock outside the process would. */
  readonly countsStalls?: boolean;
  /** Let the process exit while the deadline runs. */
  readonly unref?: boolean;
}

/**
 * Calls `expire` after `ms`, and returns a function that cancels it.
 *
 * While our event loop is blocked, the other side cannot get on with its work, so that time is not
 * counted. To notice a block, the wait is cut into slices: one that ends late counts only as planned.
 */
export function setDeadline(ms: number, expire: () => void, options?: DeadlineOptions): () => void {
  const sliceMs = options?.countsStalls ? ms : Math.max(ms / SLICES, MIN_SLICE_MS);
  let timer: NodeJS.Timeout | undefined;
  let lastPoll: NodeJS.Immediate | undefined;

  const wait = (remainingMs: number) => {
    const plannedMs = Math.max(0, Math.ceil(Math.min(sliceMs, remainingMs)));
    const startedAt = performance.now();
    timer = setTimeout(() => {
      const tookMs = performance.now() - startedAt;
      const countedMs = tookMs > plannedMs + STALL_MS ? plannedMs : Math.max(tookMs, plannedMs);
      if (countedMs < remainingMs) wait(remainingMs - countedMs);
      // Node runs timers before it reads sockets. An answer that has already arrived must win.
      else lastPoll = setImmediate(expire);
    }, plannedMs);
    if (options?.unref) timer.unref();
  };
  wait(ms);

  return () => {
    clearTimeout(timer);
    clearImmediate(lastPoll);
  };
}

/** Settles as `work` does, unless `ms` pass or `signal` aborts first: then it rejects and aborts `work`'s signal. */
export function withDeadline<T>(
  ms: number,
  work: (signal: AbortSignal) => T | PromiseLike<T>,
  options?: DeadlineOptions & { readonly signal?: AbortSignal | undefined },
): Promise<T> {
  return new Promise((resolve, reject) => {
    const parent = options?.signal;
    parent?.throwIfAborted();
    const controller = new AbortController();
    const release = () => {
      cancel();
      parent?.removeEventListener("abort", follow);
    };
    const abort = (reason: unknown) => {
      release();
      reject(reason);
      controller.abort(reason);
    };
    const follow = () => abort(parent?.reason);
    const cancel = setDeadline(ms, () => abort(timeoutError(ms)), options);
    parent?.addEventListener("abort", follow);
    (async () => work(controller.signal))().finally(release).then(resolve, reject);
  });
}

/** Settles as `work` does, or rejects when `signal` aborts. The work itself goes on. */
export function unlessAborted<T>(work: PromiseLike<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    if (signal.aborted) abort();
    else signal.addEventListener("abort", abort);
    Promise.resolve(work)
      .finally(() => signal.removeEventListener("abort", abort))
      .then(resolve, reject);
  });
}

/** Whether `work` settled, either way, within `ms`. */
export function settlesWithin(ms: number, work: PromiseLike<unknown>): Promise<boolean> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, ms, false);
    const settled = () => {
      clearTimeout(timer);
      resolve(true);
    };
    work.then(settled, settled);
  });
}

/** For what the kernel or a caller must do in real time, which a test's fake timers do not speed up. */
export function realSleep(ms: number, options?: { signal?: AbortSignal; ref: boolean }): Promise<void> {
  return process.getBuiltinModule("node:timers/promises").setTimeout(ms, undefined, options);
}

/** Resolves after the event loop has turned once. */
export const nextTurn = () => new Promise<void>((resolve) => setImmediate(resolve));
