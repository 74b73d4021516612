import type { Checker } from "../index.js";

/**
 * A checker for work on libuv's thread pool, which nothing can cancel. It rejects when `signal`
 * aborts, and starts no more until that work ends: the pool has only four threads.
 */
export function uncancellable(what: string, work: () => Promise<void>): Checker {
  let abandoned = 0;
  return ({ signal }) =>
    new Promise<void>((resolve, reject) => {
      signal.throwIfAborted();
      if (abandoned > 0) throw new Error(`an earlier ${what} has not returned`);
      const abandon = () => {
        abandoned++;
        reject(signal.reason);
      };
      signal.addEventListener("abort", abandon);
      const release = () => {
        signal.removeEventListener("abort", abandon);
        if (signal.aborted) abandoned--;
      };
      work().finally(release).then(resolve, reject);
    });
}
