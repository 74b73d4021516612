import type { IncomingMessage, Server, ServerResponse } from "node:http";
import { Server as NetServer, type Socket } from "node:net";
import { type Rule, refuse } from "../../support/options.js";
import { Connection } from "./connection.js";

const NODE_KEEP_ALIVE_MS = 5000;

export const serverRule: Rule<Server> = (server, label) => {
  if (server instanceof NetServer && "updateSettings" in server) {
    throw new TypeError(
      `${label} is an HTTP/2 server, which cannot be drained; close its sessions in an onDrain hook`,
    );
  }
  if (server instanceof NetServer && "closeAllConnections" in server) return server as Server;
  return refuse(label, "an HTTP or HTTPS server, such as the result of app.listen()", server);
};

/** What was still open at the deadline. */
export interface CutOff {
  requests: number;
  /** Upgraded sockets, and those with half a request. */
  otherConnections: number;
}

/** Empties one server of its connections without failing a request. */
export class Drain {
  readonly #server: Server;
  readonly #connections = new Map<Socket, Connection>();
  /** Under TLS, each connection has a TCP socket beneath it, which is all there is until the handshake ends. */
  readonly #tcpSockets = new Set<Socket>();
  readonly #listeners: [string, (...args: never[]) => void][];
  #begun = false;
  #graceMs: number | undefined;

  constructor(server: Server) {
    const isTls = "setSecureContext" in server;
    this.#server = server;
    this.#listeners = [
      ["request", this.#onRequest],
      [isTls ? "secureConnection" : "connection", this.#track],
    ];
    if (isTls) this.#listeners.push(["connection", this.#trackTcp]);
    for (const [event, listener] of this.#listeners) server.prependListener(event, listener as () => void);
  }

  uninstall(): void {
    for (const [event, listener] of this.#listeners) this.#server.off(event, listener as () => void);
  }

  /** Every response from now on closes its connection. */
  begin(): void {
    this.#begun = true;
    for (const connection of this.#connections.values()) connection.askToClose();
  }

  /** Stops listening, and resolves when the last connection is gone. */
  async close(graceMs = this.#server.keepAliveTimeout || NODE_KEEP_ALIVE_MS): Promise<void> {
    this.#graceMs = graceMs;
    for (const connection of this.#connections.values()) connection.closeWhenIdle(graceMs);
    const sweep = setInterval(() => this.#closeUntracked(), Math.max(graceMs, 50)).unref();
    // `http.Server#close` would destroy idle sockets that a client is writing to at this moment.
    // The callback also comes, with an error of no interest, for a server that is not listening.
    await new Promise((resolve) => NetServer.prototype.close.call(this.#server, resolve));
    clearInterval(sweep);
  }

  /** Destroys what is left. Idle connections lose nothing, and are not counted. */
  cutOff(count: CutOff): void {
    for (const connection of this.#connections.values()) {
      if (connection.isResponding) count.requests++;
      else if (!connection.isIdle) count.otherConnections++;
      connection.socket.destroy();
    }
    for (const socket of this.#tcpSockets) socket.destroy();
    this.#server.closeAllConnections();
  }

  /** Unfinished handshakes, and idle connections that are older than this object. */
  #closeUntracked(): void {
    if (this.#connections.size > 0) return;
    this.#server.closeIdleConnections();
    for (const socket of this.#tcpSockets) socket.destroy();
  }

  readonly #track = (socket: Socket): Connection => {
    const connection = new Connection(socket);
    this.#connections.set(socket, connection);
    socket.once("close", () => this.#connections.delete(socket));
    if (this.#graceMs !== undefined) connection.closeWhenIdle(this.#graceMs);
    return connection;
  };

  readonly #trackTcp = (socket: Socket): void => {
    this.#tcpSockets.add(socket);
    socket.once("close", () => this.#tcpSockets.delete(socket));
  };

  readonly #onRequest = ({ socket }: IncomingMessage, response: ServerResponse): void => {
    const connection = this.#connections.get(socket) ?? this.#track(socket);
    connection.serve(response);
    if (this.#begun) connection.askToClose();
  };
}
