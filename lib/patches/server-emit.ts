// Patches `server.emit`, to see some events before the server's listeners do. A listener would not do: it cannot
// hide an event from the others, socket.io removes it, and one for "upgrade" changes how Node treats such a request.
import type { EventEmitter } from "node:events";
import type { IncomingMessage, ServerResponse } from "node:http";
import { sharedOn } from "../support/process.js";

/** If one returns true, nothing behind it sees the event. */
interface Interceptors {
  request: (req: IncomingMessage, res: ServerResponse) => boolean;
  upgrade: (req: IncomingMessage) => boolean;
  /** Not an event: a listener for "request" has thrown, and the error is about to be an uncaught one. */
  threw: (req: IncomingMessage, res: ServerResponse) => boolean;
}

type Interceptor = (first: unknown, second: unknown) => boolean;
type Emit = (this: EventEmitter, ...args: [string | symbol, ...unknown[]]) => boolean;

/** Lists are replaced and never changed, so an interceptor may add or remove one. */
type Wrapper = Record<keyof Interceptors, readonly Interceptor[]> & { innerEmit: () => Emit };

const wrapperOf = (server: EventEmitter) => sharedOn(server, "emit-wrapper", () => wrapEmit(server));

/** The order in which interceptors see an event. To an adoption, another health's `attach` is the service's own route. */
export const RANK = { drain: 0, adoption: 1, attachment: 2 };

/** Returns a function that takes the interceptor away. */
export function intercept<Kind extends keyof Interceptors>(
  server: EventEmitter,
  kind: Kind,
  rank: number,
  interceptor: Interceptors[Kind],
): () => void {
  const wrapper = wrapperOf(server);
  const added = Object.assign(interceptor as Interceptor, { rank });
  const rankOf = (each: Interceptor) => (each as typeof added).rank;
  wrapper[kind] = [...wrapper[kind], added].sort((a, b) => rankOf(a) - rankOf(b));
  return () => {
    wrapper[kind] = wrapper[kind].filter((each) => each !== added);
  };
}

/** Gives a request to whatever stands behind an interceptor. Returns whether anything listens there. */
export function passBehind(
  server: EventEmitter,
  interceptor: Interceptors["request"],
  req: IncomingMessage,
  res: ServerResponse,
): boolean {
  const { request, innerEmit } = wrapperOf(server);
  const behind = request.slice(request.indexOf(interceptor as Interceptor) + 1);
  return behind.some((each) => each(req, res)) || innerEmit().call(server, "request", req, res);
}

// The wrapper stays for good, because another library may have wrapped it in turn.
function wrapEmit(server: EventEmitter): Wrapper {
  // oxlint-disable-next-line typescript/unbound-method -- it is called with `apply`
  const ownEmit = Object.hasOwn(server, "emit") ? server.emit : undefined;
  // Looked up each time, since tracing may patch the prototype later.
  // oxlint-disable-next-line typescript/unbound-method -- it is called with `apply`
  const innerEmit = () => (ownEmit ?? (Object.getPrototypeOf(server) as EventEmitter).emit) as Emit;
  const wrapper: Wrapper = { request: [], upgrade: [], threw: [], innerEmit };
  const emitRequest = (emitter: EventEmitter, event: string, req: unknown, res: unknown) => {
    for (const interceptor of wrapper.request) if (interceptor(req, res)) return true;
    let hasThrown = true;
    // No `catch`: Node would then print our line, and not the service's, above the stack of a crash.
    try {
      const hasListeners = innerEmit().call(emitter, event, req, res);
      hasThrown = false;
      return hasListeners;
    } finally {
      if (hasThrown) for (const interceptor of wrapper.threw) interceptor(req, res);
    }
  };
  const emit: Emit = function (...args) {
    const event = args[0];
    // A request with an Expect header arrives as one of the last two, if the server listens for them.
    if (event === "request" || event === "checkContinue" || event === "checkExpectation")
      return emitRequest(this, event, args[1], args[2]);
    if (event === "upgrade" || event === "connect")
      for (const interceptor of wrapper.upgrade) interceptor(args[1], args[2]);
    return innerEmit().apply(this, args);
  };
  server.emit = emit;
  return wrapper;
}
