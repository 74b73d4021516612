import type { EventEmitter } from "node:events";
import type { Server } from "node:http";
import { intercept } from "../support/intercept.js";
import { hostToBind, portToBind, withMethods } from "../support/options.js";
import { answerProbes, nodeMiddleware } from "./node-adapter.js";
import type { Route } from "./routes.js";

const serverRule = withMethods<EventEmitter>(
  "an HTTP, HTTPS or HTTP/2 server, such as the result of app.listen()",
  "emit",
  "listen",
  "address",
);

/** The servers that answer probes with no middleware: those that we start, and those that we attach to. */
export class ProbeServers {
  readonly #routes: readonly Route[];
  /** Each with a promise that settles once it listens or has failed to. */
  readonly #own = new Map<Server, Promise<unknown>>();
  readonly #detachers = new Map<EventEmitter, () => void>();

  constructor(routes: readonly Route[]) {
    this.#routes = routes;
  }

  /** Our own servers are not drained: they outlive the drain, so that liveness does. */
  isOwn(server: unknown): boolean {
    return this.#own.has(server as Server);
  }

  async listen(port: unknown, host: unknown): Promise<Server> {
    const server = process.getBuiltinModule("node:http").createServer(nodeMiddleware(this.#routes));
    server.listen(portToBind(port, "listen(): the port"), hostToBind(host, "listen(): the host"));
    const listening = process.getBuiltinModule("node:events").once(server, "listening");
    this.#own.set(
      server,
      listening.catch(() => this.#own.delete(server)),
    );
    await listening;
    return server;
  }

  attach(given: unknown): void {
    const server = serverRule(given, "attach(): the server");
    // Last, so that a drain has seen the request before it is answered here.
    if (!this.#detachers.has(server))
      this.#detachers.set(server, intercept(server, answerProbes(this.#routes), "last"));
  }

  async close(): Promise<void> {
    for (const detach of this.#detachers.values()) detach();
    this.#detachers.clear();
    const closing = Array.from(this.#own, async ([server, listening]) => {
      if (!server.listening) await listening;
      await new Promise((done) => server.close(done).closeAllConnections());
    });
    this.#own.clear();
    await Promise.all(closing);
  }
}
