import type { EventEmitter } from "node:events";
import type { IncomingMessage, Server, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { intercept } from "../../support/intercept.js";
import type { Work } from "../work.js";
import { Connection } from "./connection.js";
import type { CutOff, Drain } from "./drain.js";

const NODE_KEEP_ALIVE_MS = 5000;
const MIN_SWEEP_MS = 50;

/** Drains an HTTP or HTTPS server. */
export class HttpDrain implements Drain {
  protected readonly work: Work;
  readonly #server: Server;
  readonly #connections = new Map<Socket, Connection>();
  /** The sockets beneath TLS and HTTP/2. Until a handshake ends, they are all that there is of a connection. */
  readonly #tcpSockets = new Set<Socket>();
  readonly #uninstallers: (() => void)[] = [];
  #hasBegun = false;
  #graceMs: number | undefined;

  constructor(server: Server, work: Work) {
    const [isTls, isHttp2] = ["setSecureContext" in server, "updateSettings" in server];
    this.work = work;
    this.#server = server;
    // First, so that the probes of `attach` are drained too.
    this.#uninstallers.push(intercept(server, (req, res) => !this.admit(req, res), "first"));

    if (isTls || isHttp2) this.listen("connection", (socket: Socket) => this.#trackTcp(socket));
    if (isTls)
      this.listen("secureConnection", (socket: Socket) => speaksHttp2(socket) || this.#track(socket));
    if (!isTls && !isHttp2) this.listen("connection", (socket: Socket) => this.#track(socket));
    // In case a library puts back the `emit` that it found before ours. On HTTP/2 a listener would change the server.
    if (!isHttp2)
      this.listen("request", (req: IncomingMessage, res: ServerResponse) => this.#serve(req, res));
    // With no listener, Node refuses an unknown Expect header with no event, and we would miss the request.
    this.listen("checkExpectation", (_req: IncomingMessage, res: ServerResponse) => {
      if (server.listenerCount("checkExpectation") === 1) res.writeHead(417).end();
    });
  }

  uninstall(): void {
    for (const uninstall of this.#uninstallers) uninstall();
  }

  isListening(): boolean {
    return this.#server.listening;
  }

  /** Every response from now on closes its connection. */
  begin(): void {
    this.#hasBegun = true;
    for (const connection of this.#connections.values()) connection.askToClose();
  }

  async close(graceMs = this.#server.keepAliveTimeout || NODE_KEEP_ALIVE_MS): Promise<void> {
    this.#graceMs = graceMs;
    for (const connection of this.#connections.values()) connection.closeWhenIdle(graceMs);
    // A `listen()` may still be on its way. Close after its callbacks have run, and before it accepts anyone.
    this.listen("listening", () => queueMicrotask(() => process.nextTick(() => void this.#stopListening())));
    const sweep = setInterval(() => this.#closeUntracked(), Math.max(graceMs, MIN_SWEEP_MS)).unref();
    this.#uninstallers.push(() => clearInterval(sweep));
    await this.#stopListening();
    await allClosed(this.#connections.keys());
    clearInterval(sweep);
  }

  cutOff(count: CutOff): void {
    for (const connection of this.#connections.values()) connection.cutOff(count);
    for (const socket of this.#tcpSockets) socket.destroy();
    // An HTTP/2 server has no such method.
    this.#server.closeAllConnections?.();
  }

  /** Whether a connection that we know of is still open. */
  protected isInUse(): boolean {
    return this.#connections.size > 0;
  }

  /** Returns whether the request may run. */
  protected admit(request: IncomingMessage, response: ServerResponse): boolean {
    if (this.#hasBegun && this.#connections.get(request.socket)?.hasLastResponse) {
      request.resume();
      return false;
    }
    this.#serve(request, response);
    return true;
  }

  protected listen(event: string, listener: (...args: never[]) => unknown): void {
    this.#server.prependListener(event, listener as () => void);
    this.#uninstallers.push(() => this.#server.off(event, listener as () => void));
  }

  /** Resolves when the last connection is gone, and also for a server that was not listening. */
  #stopListening(): Promise<unknown> {
    // `close` destroys idle connections through this method, though a client may be writing to one just now.
    // oxlint-disable-next-line typescript/unbound-method -- it is only put back
    const { closeIdleConnections } = this.#server;
    this.#server.closeIdleConnections = () => {};
    const closed = new Promise((resolve) => this.#server.close(resolve));
    this.#server.closeIdleConnections = closeIdleConnections;
    return closed;
  }

  /** Unfinished handshakes, and idle connections that were opened before `gracefulShutdown` was called. */
  #closeUntracked(): void {
    if (this.isInUse()) return;
    this.#server.closeIdleConnections?.();
    for (const socket of this.#tcpSockets) socket.destroy();
  }

  #serve({ socket }: IncomingMessage, response: ServerResponse): void {
    const connection = this.#connections.get(socket) ?? this.#track(socket);
    connection.serve(response);
    if (this.#hasBegun) connection.askToClose();
  }

  #track(socket: Socket): Connection {
    const connection = new Connection(socket, this.work);
    // It may be gone already, if a library has held its request back. Then no "close" would ever remove it.
    if (socket.destroyed) return connection;
    this.#connections.set(socket, connection);
    socket.once("close", () => this.#connections.delete(socket));
    if (this.#graceMs !== undefined) connection.closeWhenIdle(this.#graceMs);
    return connection;
  }

  #trackTcp(socket: Socket): void {
    this.#tcpSockets.add(socket);
    socket.once("close", () => this.#tcpSockets.delete(socket));
  }
}

function speaksHttp2(socket: Socket): boolean {
  return "alpnProtocol" in socket && socket.alpnProtocol === "h2";
}

/** A server calls back from `close` just before its last sockets and streams say that they have closed. */
export function allClosed(open: Iterable<EventEmitter>): Promise<unknown> {
  return Promise.all(Array.from(open, (each) => new Promise((resolve) => each.once("close", resolve))));
}
