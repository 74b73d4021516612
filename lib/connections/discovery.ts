// Finds the servers of the process through Node's public diagnostics channels.
import type { Server } from "node:http";
import { subscribe } from "../support/listen.js";
import { hasMethods } from "../support/options.js";

/** By what a server can do, and not by its class, which may come from another realm. */
export const isHttpServer = (server: unknown): server is Server =>
  ["closeAllConnections", "updateSettings"].some((method) => hasMethods(server, "listen", "close", method));

/** Tells of each HTTP, HTTPS or HTTP/2 server as it begins to listen. Returns a function that stops it. */
export function onListening(found: (server: Server) => void): () => void {
  return subscribe<{ server: unknown }>("tracing:net.server.listen:asyncEnd", ({ server }) => {
    if (isHttpServer(server)) found(server);
  });
}

/** Tells of each connection that a server of the process has accepted. */
export const onConnection = (accepted: (socket: { server?: unknown }) => void) =>
  subscribe<{ socket: object }>("net.server.socket", ({ socket }) => accepted(socket));
