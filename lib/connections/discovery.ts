// Finds servers and their requests through Node's public diagnostics channels.
import type { IncomingMessage, Server, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { subscribe } from "../support/listen.js";
import { hasMethods } from "../support/options.js";

export interface RequestMessage {
  readonly server: Server;
  readonly socket: Socket;
  readonly request: IncomingMessage;
  readonly response: ServerResponse;
}

/** By what a server can do, and not by its class, which may come from another realm. */
export const isHttpServer = (server: unknown): server is Server =>
  ["closeAllConnections", "updateSettings"].some((method) => hasMethods(server, "listen", "close", method));

/** Tells of each HTTP, HTTPS or HTTP/2 server as it begins to listen. Returns a function that stops it. */
export function onListening(found: (server: Server) => void): () => void {
  return subscribe<{ server: unknown }>("tracing:net.server.listen:asyncEnd", ({ server }) => {
    if (isHttpServer(server)) found(server);
  });
}

/** Tells of each HTTP/1 request in the process, just before its server emits it. */
export const onRequestStart = (listener: (message: RequestMessage) => void) =>
  subscribe("http.server.request.start", listener);

/** Tells of each HTTP/1 response that the kernel has taken whole, just before Node closes or reuses its connection. */
export const onResponseFinish = (listener: (message: RequestMessage) => void) =>
  subscribe("http.server.response.finish", listener);
