import type { Server } from "node:http";
import { listenFirst } from "../support/listen.js";

const NODE_DEFAULT_MS = 5000;
// Above the 60 s for which most balancers keep an idle connection.
const BEHIND_BALANCER_MS = 65_000;

/**
 * A balancer that uses a connection just as Node closes it answers 502. So this has Node wait longer, unless the
 * service has chosen a time, or idle connections would use up its `maxConnections`. Returns a function that undoes it.
 */
export function lengthenKeepAlive(server: Server): () => void {
  if (server.keepAliveTimeout !== NODE_DEFAULT_MS || server.maxConnections) return () => {};
  const undo = () => {
    stopListening();
    if (server.keepAliveTimeout === BEHIND_BALANCER_MS) server.keepAliveTimeout = NODE_DEFAULT_MS;
  };
  // The service may set its limit after `listen`.
  const stopListening = listenFirst(server, "connection", () => server.maxConnections && undo());
  server.keepAliveTimeout = BEHIND_BALANCER_MS;
  return undo;
}
