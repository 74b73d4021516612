// What belongs to the process as a whole, and to no request or copy of this package.
import { VERSION } from "./version.js";

const { AsyncResource } = process.getBuiltinModule("node:async_hooks");
// It is only a context to run in. Marked as ended, it is not taken for an open handle, as by Jest.
const contextAtLoad = new AsyncResource("kube-healthz");
contextAtLoad.emitDestroy();

/**
 * Calls `start` outside the caller's `AsyncLocalStorage` context. A timer keeps the context in which
 * it was set, so one that repeats would otherwise carry some request's trace and data for ever.
 */
export function detached<T>(start: () => T): T {
  return contextAtLoad.runInAsyncScope(start);
}

/** Undefined if there is no such signal. */
export function numberOfSignal(name: string): number | undefined {
  const { signals } = process.getBuiltinModule("node:os").constants;
  return Object.hasOwn(signals, name) ? signals[name as keyof typeof signals] : undefined;
}

/** It holds the version, since another version's objects may be of other classes. */
export const ownKey = (name: string): symbol => Symbol.for(`kube-healthz.${name}@${VERSION}`);

/**
 * The one value of this name on `owner`, made on first use. The ESM and CommonJS copies of the
 * package can both be loaded, and each has its own module variables, but they share this.
 */
export function sharedOn<T>(owner: object, name: string, create: () => T): T {
  const key = ownKey(name);
  if (!Object.hasOwn(owner, key)) Object.defineProperty(owner, key, { value: create() });
  return (owner as Record<symbol, T>)[key] as T;
}
