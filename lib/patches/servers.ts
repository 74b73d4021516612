// Patches a server's keep-alive while it listens, and the server itself as its port closes.
import type { Server } from "node:http";
import { listenFirst } from "../support/events.js";

/** Node's own, private view of a listening port. */
interface WithHandle {
  _handle?: { close?(): void } | null;
}

/** Unlike `server.close`, this leaves idle connections open, since a client may be writing to one just now. */
export function closePort(server: Server, onEmpty?: () => void): void {
  // oxlint-disable-next-line typescript/unbound-method -- it is only put back
  const { closeIdleConnections } = server;
  server.closeIdleConnections = () => {};
  try {
    server.close(onEmpty);
  } finally {
    server.closeIdleConnections = closeIdleConnections;
  }
}

/**
 * Closes the port, but leaves the server for its owner to close. A framework may skip its clean-up if
 * `close` fails, or run it at the "close" event. Node takes a server for open while it has a handle,
 * so it gets one with no port behind it. Replacing `server.close` would miss a copy that was bound earlier.
 *
 * Returns a function that closes the server, if its owner has not.
 */
export function closePortUnseen(server: Server): () => void {
  const inner = server as WithHandle;
  if (!inner._handle) return () => {};
  if (!inner._handle.close) return closePortOnBun(server);
  const address = server.address();
  const getsockname = (out: object) => {
    Object.assign(out, address);
    return 0;
  };
  const standIn = { close() {}, ref() {}, unref() {}, ...(typeof address === "object" && { getsockname }) };
  inner._handle.close();
  inner._handle = standIn;
  return () => {
    if (inner._handle === standIn) closePort(server);
  };
}

/** Bun's handle cannot be closed apart from its server. So the server closes now, and the owner's `close` only waits for that. */
function closePortOnBun(server: Server): () => void {
  const closed = new Promise<void>((resolve) => closePort(server, () => resolve()));
  server.close = (callback) => {
    void closed.then(() => callback?.());
    return server;
  };
  return () => {};
}

const NODE_DEFAULT_MS = 5000;
// Above the 60 s for which most balancers keep an idle connection.
const BEHIND_BALANCER_MS = 65_000;

/**
 * A balancer that uses a connection just as Node closes it answers 502. So this has Node wait longer, unless the
 * service has chosen a time, or idle connections would use up its `maxConnections`. Returns a function that undoes it.
 */
export function lengthenKeepAlive(server: Server): () => void {
  if (server.keepAliveTimeout !== NODE_DEFAULT_MS) return () => {};
  // Not a getter on the server: V8 would then look up each of its fields the slow way, for every request.
  let oursMs = NODE_DEFAULT_MS;
  const setTo = (ms: number) => {
    if (server.keepAliveTimeout === oursMs) server.keepAliveTimeout = oursMs = ms;
  };
  const lengthen = () => setTo(server.maxConnections ? NODE_DEFAULT_MS : BEHIND_BALANCER_MS);
  lengthen();
  // Again at each connection, since the service may set its limit after `listen`, or listen anew after a close.
  const stopListening = listenFirst(server, "connection", lengthen);
  // Every `close()` calls this. From then on, an idle connection would only hold up its callback.
  const closeIdleConnections = server.closeIdleConnections?.bind(server);
  server.closeIdleConnections = () => {
    setTo(NODE_DEFAULT_MS);
    closeIdleConnections?.();
  };
  return () => {
    stopListening();
    setTo(NODE_DEFAULT_MS);
  };
}
