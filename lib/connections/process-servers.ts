import type { Server } from "node:http";
import { activeHandles } from "../patches/node-internals.js";
import { isProbeServer } from "../serve/callers.js";
import { isHttpServer, onConnection, onListening } from "./discovery.js";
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
