// Patches `server.emit`, to see some events before the server's listeners do. A listener would not do: it cannot
// hide an event from the others, socket.io removes it, and one for "upgrade" changes how Node treats such a request.
import type { EventEmitter } from "node:events";
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { sharedOn } from "../support/process.js";

/** If one returns true, nothing behind it sees the event. */
interface Interceptors {
  request: (req: IncomingMessage, res: ServerResponse) => boolean;
  upgrade: (req: IncomingMessage) => boolean;
  timeout: (socket: Socket) => boolean;
  /** Not an event: a listener for "request" has thrown, and the error is about to be an uncaught one. */
  threw: (req: IncomingMessage, res: ServerResponse) => boolean;
}

type Interceptor = (first: unknown, second: unknown) => boolean;
type Emit = (this: EventEmitter, ...args: [string | symbol, ...unknown[]]) => boolean;

/** Lists are replaced and never changed, so an interceptor may add or remove one. */
type Wrapper = Record<keyof Interceptors, readonly Interceptor[]> & { innerEmit: () => Emit };

const wrapperOf = (server: EventEmitter) => sharedOn(server, "emit-wrapper", () => wrapEmit(server));

/** Returns a function that takes the interceptor away. A lower `rank` sees an event sooner. */
export function intercept<Kind extends keyof Interceptors>(
  server: EventEmitter,
  kind: Kind,
  interceptor: Interceptors[Kind],
  rank = 0,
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
  const wrapper: Wrapper = { request: [], upgrade: [], timeout: [], threw: [], innerEmit };
  const interceptorsFor = (event: string | symbol) => {
    // A request with an Expect header arrives as one of the last two, if the server listens for them.
    if (event === "request" || event === "checkContinue" || event === "checkExpectation")
      return wrapper.request;
    if (event === "upgrade" || event === "connect") return wrapper.upgrade;
    return event === "timeout" ? wrapper.timeout : undefined;
  };
  const emit: Emit = function (...args) {
    const interceptors = interceptorsFor(args[0]);
    if (interceptors) for (const interceptor of interceptors) if (interceptor(args[1], args[2])) return true;
    let hasThrown = true;
    // No `catch`: Node would then print our line, and not the service's, above the stack of a crash.
    try {
      const hasListeners = innerEmit().apply(this, args);
      hasThrown = false;
      return hasListeners;
    } finally {
      if (hasThrown && interceptors === wrapper.request) wrapper.threw.some((each) => each(args[1], args[2]));
    }
  };
  server.emit = emit;
  return wrapper;
}
