import type { EventEmitter } from "node:events";
import type { IncomingMessage, ServerResponse } from "node:http";
import { sharedOn } from "./process.js";

/** Sees a request before the server's listeners do. If it returns true, they never see it. */
export type Interceptor = (req: IncomingMessage, res: ServerResponse) => boolean;

/**
 * Puts `interceptor` in front of a server's listeners, and returns a function that takes it away.
 * A listener would not do: it cannot hide a request from the others, and socket.io removes it.
 */
export function intercept(
  server: EventEmitter,
  interceptor: Interceptor,
  place: "first" | "last",
): () => void {
  const chain = sharedOn(server, "interceptors", () => wrapEmit(server));
  chain.list = place === "first" ? [interceptor, ...chain.list] : [...chain.list, interceptor];
  return () => {
    chain.list = chain.list.filter((each) => each !== interceptor);
  };
}

// The wrapper stays for good, because another library may have wrapped it in turn.
function wrapEmit(server: EventEmitter): { list: readonly Interceptor[] } {
  const chain = { list: [] as readonly Interceptor[] };
  // oxlint-disable-next-line typescript/unbound-method -- it is called with `apply`
  const ownEmit = Object.hasOwn(server, "emit") ? server.emit : undefined;
  server.emit = function emit(this: EventEmitter, ...args: [string | symbol, ...unknown[]]) {
    const event = args[0];
    // A request with an Expect header arrives as one of the last two, if the server listens for them.
    if (event === "request" || event === "checkContinue" || event === "checkExpectation") {
      for (const interceptor of chain.list) {
        if (interceptor(args[1] as IncomingMessage, args[2] as ServerResponse)) return true;
      }
    }
    // Looked up each time, since tracing may patch the prototype later.
    return (ownEmit ?? (Object.getPrototypeOf(server) as EventEmitter).emit).apply(this, args);
  };
  return chain;
}
