import type { Server } from "node:http";
import { isProbeServer } from "../support/callers.js";
import { onListening, onRequestStart, type RequestMessage } from "./discovery.js";
import { ServerDrain } from "./server-drain.js";

/** The HTTP servers of the process that are open. One that listened before we looked shows itself at its next request. */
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

  look(isOn: boolean): void {
    if (isOn === this.#stoppers.length > 0) return;
    for (const stop of this.#stoppers.splice(0)) stop();
    for (const { forget } of this.#servers.values()) forget();
    if (isOn) this.#stoppers = [onListening((server) => this.add(server)), onRequestStart(this.#onRequest)];
  }

  add(server: Server): ServerDrain | undefined {
    if (this.#servers.has(server)) return undefined;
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
    return drain;
  }

  readonly #onRequest = (message: RequestMessage): void => {
    const { server } = message;
    if (!this.#servers.has(server) && server.listening) this.add(server)?.requestStarted(message);
  };
}
