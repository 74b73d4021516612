import type { Server } from "node:http";
import type { ServerHttp2Session } from "node:http2";
import { onListening } from "./discovery.js";
import type { ProtocolServer } from "./protocol-server.js";
import type { ServerDrain } from "./server-drain.js";

/** grpc-js has no public way to its HTTP/2 servers. Without this field we shed nobody, and the delay is fixed. */
export interface GrpcInternals {
  tryShutdown(callback: (error?: Error) => void): void;
  forceShutdown(): void;
  http2Servers?: Map<Server, { sessions?: Iterable<ServerHttp2Session> }>;
}

/** Has `drainPort` drain each of its HTTP/2 servers like any other. */
export function drainGrpc(server: GrpcInternals, drainPort: (port: Server) => ServerDrain): ProtocolServer {
  let isInstalled = true;
  let isEmpty = false;
  const findPorts = () => {
    for (const [port, { sessions = [] }] of server.http2Servers ?? []) {
      const drain = Object.assign(drainPort(port), { closesItself: true });
      for (const session of sessions) if (!session.destroyed) drain.sessionOf(session);
    }
  };
  // grpc-js lists a port a moment after it listens.
  const stopLooking = onListening(() => setImmediate(() => isInstalled && findPorts()));
  findPorts();

  return {
    whileClosing: { kind: "grpcServer" },
    async close() {
      await new Promise((resolve) => server.tryShutdown(resolve));
      isEmpty = true;
    },
    cutOff() {
      if (!isEmpty) server.forceShutdown();
    },
    uninstall() {
      isInstalled = false;
      stopLooking();
    },
  };
}
