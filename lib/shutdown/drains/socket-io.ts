import type { EventEmitter } from "node:events";
import type { Drain } from "./drain.js";

export interface SocketIo {
  readonly engine: EventEmitter & { close(): unknown };
  readonly httpServer?: unknown;
}

/**
 * Closes the transports, which makes clients connect again. After `socket.disconnect()` they would
 * stay away, and `io.close()` would destroy the HTTP server's idle connections.
 */
export function drainSocketIo({ engine }: SocketIo): Drain {
  // A client can still arrive over a connection that was kept alive. Let it have its handshake first.
  const sendAwayLatecomer = () => setImmediate(() => engine.close());
  return {
    async close() {
      engine.on("connection", sendAwayLatecomer);
      engine.close();
    },
    // The HTTP server's drain holds the connections.
    cutOff() {},
    uninstall: () => engine.off("connection", sendAwayLatecomer),
  };
}
