// Patches `process.emit`, for as long as some work is contained. A listener for "uncaughtException" would
// not do: it could not keep an error from the service's own listeners, which usually exit.
import type { AsyncLocalStorage } from "node:async_hooks";
import type { EventEmitter } from "node:events";
import { sharedOn } from "../support/process.js";

const CRASH_EVENTS: unknown[] = ["uncaughtException", "uncaughtExceptionMonitor", "unhandledRejection"];

const emitter: EventEmitter = process;

const inThisProcess = () =>
  sharedOn(process, "contained-work", () => ({
    context: new (process.getBuiltinModule("node:async_hooks").AsyncLocalStorage)() as AsyncLocalStorage<
      () => void
    >,
    /** The `onThrow` of each piece of work that is contained now. */
    open: new Set<() => void>(),
    unwrap: () => {},
  }));

/**
 * Runs `start`. What it throws, at once or later from a callback or a promise, goes to `onThrow` and crashes
 * nothing. Returns a function that ends this protection.
 */
export function containErrors(start: () => void, onThrow: () => void): () => void {
  const all = inThisProcess();
  if (all.open.size === 0) {
    all.unwrap = wrapEmit(() => {
      const thrower = all.context.getStore();
      if (!thrower || !all.open.has(thrower)) return false;
      thrower();
      return true;
    });
  }
  all.open.add(onThrow);
  try {
    all.context.run(onThrow, start);
  } catch {
    onThrow();
  }
  return () => {
    if (!all.open.delete(onThrow) || all.open.size > 0) return;
    all.unwrap();
    // While it is on, Node 20 slows every promise in the process.
    all.context.disable();
  };
}

function wrapEmit(takesError: () => boolean): () => void {
  const own = Object.getOwnPropertyDescriptor(emitter, "emit");
  // oxlint-disable-next-line typescript/unbound-method -- it is called with `call`
  const inner = emitter.emit;
  const wrapper: typeof inner = (event, ...rest) =>
    (CRASH_EVENTS.includes(event) && takesError()) || inner.call(emitter, event, ...rest);
  emitter.emit = wrapper;
  return () => {
    // If another library has wrapped it in turn, it has to stay. It then takes no more errors.
    if (emitter.emit !== wrapper) return;
    if (own) Object.defineProperty(emitter, "emit", own);
    else Reflect.deleteProperty(emitter, "emit");
  };
}
