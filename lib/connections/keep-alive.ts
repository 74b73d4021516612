import type { Server } from "node:http";

const NODE_DEFAULT_MS = 5000;
// Above the 60 s for which most balancers keep an idle connection.
const BEHIND_BALANCER_MS = 65_000;

/**
 * A balancer that uses a connection just as Node closes it answers 502. So this has Node wait longer, unless the
 * service has chosen a time, or idle connections would use up its `maxConnections`. Returns a function that undoes it.
 */
export function lengthenKeepAlive(server: Server): () => void {
  if (server.keepAliveTimeout !== NODE_DEFAULT_MS) return () => {};
  const setTo = (value: number) =>
    Object.defineProperty(server, "keepAliveTimeout", { value, writable: true });
  // Node asks as each reply ends. After the service's own `close()`, an idle connection would only hold up its callback.
  const get = () => (server.listening && !server.maxConnections ? BEHIND_BALANCER_MS : NODE_DEFAULT_MS);
  Object.defineProperty(server, "keepAliveTimeout", { get, set: setTo, configurable: true });
  return () => {
    if (Object.getOwnPropertyDescriptor(server, "keepAliveTimeout")?.get === get) setTo(NODE_DEFAULT_MS);
  };
}
