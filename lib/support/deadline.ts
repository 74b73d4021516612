const TIMEOUT = "TimeoutError";

export function isTimeout(error: Error): boolean {
  return error.name === TIMEOUT;
}

export function timeoutError(ms: number): Error {
  return Object.assign(new Error(`timed out after ${Math.round(ms)} ms`), { name: TIMEOUT });
}

/**
 * Calls `expire` after `ms`, and returns a function that cancels it. After a stall Node runs timers
 * before it reads sockets, so expiry waits one more poll for an answer that is already there.
 */
export function setDeadline(ms: number, expire: () => void, keepsProcessAlive = true): () => void {
  let lastPoll: NodeJS.Immediate | undefined;
  const timer = setTimeout(
    () => {
      lastPoll = setImmediate(expire);
    },
    Math.max(0, Math.ceil(ms)),
  );
  if (!keepsProcessAlive) timer.unref();
  return () => {
    clearTimeout(timer);
    clearImmediate(lastPoll);
  };
}

/** Settles as `work` does, unless `ms` pass or `parent` aborts first: then it rejects and aborts `work`'s signal. */
export function withDeadline<T>(
  ms: number,
  work: (signal: AbortSignal) => T | PromiseLike<T>,
  parent?: AbortSignal,
): Promise<T> {
  return new Promise((resolve, reject) => {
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
    const cancel = setDeadline(ms, () => abort(timeoutError(ms)));
    parent?.addEventListener("abort", follow);
    (async () => work(controller.signal))().finally(release).then(resolve, reject);
  });
}
