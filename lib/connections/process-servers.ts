import type { Server } from "node:http";
import { activeHandles } from "../patches/node-internals.js";
import { isProbeServer } from "../serve/callers.js";
import { subscribe } from "../support/events.js";
import { hasMethods } from "../support/options.js";
import { ServerDrain } from "./server-drain.js";

/** The HTTP servers of the process that are open. One that listened before we looked shows itself by a handle, or at its next connection. */
export class ProcessServers {
  /** Each hears of every server that is found, and with no argument of one that has closed. */
  readonly observers = new Set<(found?: ServerDrain) => void>();

  /** A server of `health.listen` has no drain, since it answers liveness to the very end. */
  readonly #servers = new Map<Server, { drain: ServerDrain | undefined; forget: () => void }>();
  #stoppers: (() => void)[] = [];

  get isEmpty(): boolean {
    return this.#servers.size === 0;
  }

  get drains(): ServerDrain[] {
    return [...this.#servers.values()].flatMap(({ drain }) => drain ?? []);
  }

  watch(isOn: boolean): void {
    if (isOn === this.#stoppers.length > 0) return;
    for (const stop of this.#stoppers.splice(0)) stop();
    for (const { forget } of this.#servers.values()) forget();
    if (!isOn) return;
    this.#stoppers = [onListening((server) => this.add(server)), onConnection(this.#addServerOf)];
    for (const handle of activeHandles()) this.#addServerOf(handle);
  }

  add(server: Server): void {
    if (this.#servers.has(server)) return;
    const drain = isProbeServer(server) ? undefined : ServerDrain.of(server, this);
    const forget = () => {
      server.off("close", closed);
      this.#servers.delete(server);
      drain?.release(this);
    };
    const closed = () => {
      if (server.listening) return;
      forget();
      for (const observer of this.observers) observer();
    };
    server.on("close", closed);
    this.#servers.set(server, { drain, forget });
    for (const observer of this.observers) observer(drain);
  }

  /** `handle` is a server, or a socket that one has accepted. */
  readonly #addServerOf = (handle: { server?: unknown }): void => {
    const server = (handle.server ?? handle) as Server;
    if (!this.#servers.has(server) && isHttpServer(server) && server.listening) this.add(server);
  };
}

// Finds the servers of the process through Node's public diagnostics channels.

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
const onConnection = (accepted: (socket: { server?: unknown }) => void) =>
  subscribe<{ socket: object }>("net.server.socket", ({ socket }) => accepted(socket));
