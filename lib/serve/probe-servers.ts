import { once } from "node:events";
import { createServer, type RequestListener, type Server } from "node:http";
import { integer, optional, text } from "../support/options.js";

const portRule = integer(0, 65535);
const hostRule = optional(text("a host name or an IP address", /^\S+$/));

/** The servers that hold nothing but probes. They outlive the drain, so that liveness does. */
export class ProbeServers {
  readonly #servers = new Set<Server>();

  has(server: Server): boolean {
    return this.#servers.has(server);
  }

  async listen(listener: RequestListener, port: unknown, host: unknown): Promise<Server> {
    const server = createServer(listener);
    await once(
      server.listen(portRule(port, "listen(): the port"), hostRule(host, "listen(): the host")),
      "listening",
    );
    this.#servers.add(server);
    return server;
  }

  async close(): Promise<void> {
    const closing = Array.from(
      this.#servers,
      (server) => new Promise((done) => server.close(done).closeAllConnections()),
    );
    this.#servers.clear();
    await Promise.all(closing);
  }
}
