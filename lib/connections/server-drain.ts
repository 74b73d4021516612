import type { IncomingMessage, Server, ServerResponse } from "node:http";
import type {
  Http2ServerResponse,
  IncomingHttpHeaders,
  ServerHttp2Session,
  ServerHttp2Stream,
} from "node:http2";
import type { AddressInfo, Socket } from "node:net";
import { connectionCountOf, responseOn, socketsOf } from "../patches/node-internals.js";
import { intercept, RANK } from "../patches/server-emit.js";
import { closePort, closePortUnseen, lengthenKeepAlive } from "../patches/servers.js";
import { TRIAL_SOCKET } from "../serve/callers.js";
import { FIRST_REQUEST_MS, POLL_MS } from "../shutdown/times.js";
import { listenFirst } from "../support/events.js";
import { sharedOn } from "../support/process.js";
import { Connection } from "./connection.js";
import type { Undelivered } from "./kernel.js";
import { type Observer, ServerState } from "./server-state.js";
import { Session } from "./session.js";
import type { Shedder } from "./shedding.js";
import { IDLE, type Unfinished } from "./unfinished.js";

const slotOf = (server: Server) => sharedOn<{ drain?: ServerDrain }>(server, "drain", () => ({}));
const peerOf = ({ remoteAddress, remotePort }: Socket) => `${remoteAddress} ${remotePort}`;

/**
 * Knows the connections of one HTTP, HTTPS or HTTP/2 server, and empties it. Every health that drains it shares this.
 * It sleeps while the server serves, and then does nothing for an HTTP/1 request.
 */
export class ServerDrain {
  readonly server: Server;
  readonly state: ServerState;
  /** Set for the server inside a grpc-js server, whose `tryShutdown` closes the port. */
  closesItself = false;
  hasClosedPort = false;
  /** Known once a stop has begun, and kept, since a closed server has no address. */
  port: number | undefined;
  /** Closes a server that was left for its owner to close, if the owner has not. */
  closeIfLeftOpen = (): void => {};

  readonly #isHttp2: boolean;
  readonly #users = new Set<object>();
  /** The stops whose delay runs on this server. The port closes when the last has ended. */
  readonly #delays = new Set<object>();
  readonly #connections = new Map<Socket, Connection>();
  readonly #sessions = new Map<ServerHttp2Session, Session>();
  /** The sockets beneath TLS that have not finished their handshake, by their peer. */
  readonly #handshakes = new Map<string, Socket>();
  readonly #uninstallers: (() => void)[] = [];
  #restoreKeepAlive: (() => void) | undefined;
  #idleGraceMs = 0;
  #lastThrower: ServerResponse | undefined;

  /** The drain lasts until each `user` has released it. */
  static of(server: Server, user: object): ServerDrain {
    const slot = slotOf(server);
    slot.drain ??= new ServerDrain(server);
    return slot.drain.usedBy(user);
  }

  private constructor(server: Server) {
    this.server = server;
    this.state = new ServerState(server, () => this.#wake());
    this.#isHttp2 = "updateSettings" in server;
    this.#uninstallers.push(
      intercept(server, "upgrade", RANK.drain, (req) => {
        // Over HTTP/2 a CONNECT is a stream like any other.
        if (req.httpVersionMajor < 2) this.#connectionOf(req.socket).upgraded(req);
        return false;
      }),
      intercept(server, "threw", RANK.drain, (_req, res) => {
        this.#lastThrower = res;
        return false;
      }),
    );
    for (const socket of socketsOf(server)) this.#connectionOf(socket);
    if ("setSecureContext" in server) this.#followHandshakes();
    else if (!this.#isHttp2) this.#onSocket("connection", (socket) => this.#connectionOf(socket));
    if (this.#isHttp2) this.#followSessions();
  }

  /** Whether the port takes connections. A server that is left for its owner to close still says that it listens. */
  get isListening(): boolean {
    return this.server.listening && !this.hasClosedPort;
  }

  get isInDelay(): boolean {
    return this.#delays.size > 0;
  }

  get connectionCount(): number {
    return this.#connections.size + this.#sessions.size;
  }

  /** Not private, since `of` may belong to the package's other copy, ESM or CommonJS, and so to another class. */
  usedBy(user: object): this {
    this.#users.add(user);
    return this;
  }

  release(user: object): void {
    if (!this.#users.delete(user) || this.#users.size > 0) return;
    delete slotOf(this.server).drain;
    this.state.sleepForGood();
    this.restoreKeepAlive();
    for (const uninstall of this.#uninstallers.splice(0)) uninstall();
  }

  lengthenKeepAlive(): void {
    this.#restoreKeepAlive ??= lengthenKeepAlive(this.server);
  }

  /** At the signal. A service that closes its own server would otherwise wait that long for an idle connection. */
  restoreKeepAlive(): void {
    this.#restoreKeepAlive?.();
    this.#restoreKeepAlive = () => {};
  }

  /** Follows what `shedder` says now. */
  shedFor(shedder: Shedder): void {
    this.state.shedding.shedders.add(shedder);
    this.#followShedding();
  }

  forgetShedder(shedder: Shedder): void {
    this.state.shedding.shedders.delete(shedder);
    this.#followShedding();
  }

  /** A stop begins to wait for this server. Returns a function that ends that. */
  observe(observer: Observer): () => void {
    this.#users.add(observer);
    this.port ??= (this.server.address() as AddressInfo | null)?.port;
    this.state.observers.add(observer);
    this.state.keepAwake(observer);
    return () => {
      this.state.observers.delete(observer);
      this.closeIfLeftOpen();
      this.release(observer);
    };
  }

  /** From now on, every HTTP/1 reply closes its connection. */
  beginDelay(stop: object): void {
    this.#delays.add(stop);
    this.state.moment ??= "started";
    this.state.shedding.end();
    for (const connection of this.#connections.values()) connection.askToClose();
  }

  endDelay(stop: object): void {
    this.#delays.delete(stop);
    this.state.changed();
  }

  sendGoAway(): void {
    for (const session of this.#sessions.values()) session.goAway();
  }

  /** From now on, each connection is closed once it has been idle for `idleGraceMs`. */
  beginEmptying(idleGraceMs: number): void {
    if (this.state.moment === "closing") return;
    this.state.moment = "closing";
    this.#idleGraceMs = idleGraceMs;
    for (const connection of this.#connections.values()) {
      connection.askToClose();
      connection.closeWhenIdle(idleGraceMs);
    }
    this.sendGoAway();
    const dropHandshakes = () => {
      const isInUse =
        this.isListening ||
        [...this.#connections.values()].some(({ unfinished }) => unfinished.kind === "request");
      if (!isInUse) for (const socket of this.#handshakes.values()) socket.destroy();
    };
    const sweep = setInterval(
      () => this.#handshakes.size > 0 && dropHandshakes(),
      Math.max(idleGraceMs, POLL_MS),
    ).unref();
    this.#uninstallers.push(() => clearInterval(sweep));
  }

  closePort({ isLeftToOwner }: { isLeftToOwner: boolean }): void {
    if (this.hasClosedPort) return;
    this.hasClosedPort = true;
    const stopListening = () => {
      if (isLeftToOwner) this.closeIfLeftOpen = closePortUnseen(this.server);
      else closePort(this.server, this.state.changed);
    };
    stopListening();
    // A `listen()` may still be on its way. Close after its callbacks have run, and before it accepts anyone.
    this.#listen("listening", () => queueMicrotask(() => process.nextTick(stopListening)));
  }

  /** The connections, sessions and streams that are open now. */
  openNow({ includesIdle }: { includesIdle: boolean }): WeakSet<object> {
    const connections = [...this.#connections.values()].filter(({ isIdle }) => includesIdle || !isIdle);
    const sessions = [...this.#sessions.values()].flatMap((session) => [session, ...session.streams]);
    return new WeakSet([...connections, ...sessions]);
  }

  /** Makes the next reply of each of these connections its last. */
  askToLeave(present: WeakSet<object>): void {
    for (const connection of this.#connections.values()) {
      if (!present.has(connection)) continue;
      connection.leave();
      // Nobody else would close it, since its server is not being drained.
      if (this.state.moment === undefined) connection.closeWhenIdle(0);
    }
  }

  /** With `present`, from `openNow`, it leaves out what has come since, apart from streams that we can end. */
  *unfinished(present?: WeakSet<object>): Generator<Unfinished> {
    for (const connection of this.#connections.values()) {
      const item = connection.unfinished;
      if (!present || present.has(connection) || item.end) yield item;
    }
    for (const session of this.#sessions.values()) yield* session.unfinished(present);
    // Handshakes, and HTTP/2 sessions that were opened before we came.
    const hasUnknown = (connectionCountOf(this.server) ?? 0) > this.connectionCount;
    if (hasUnknown && this.state.moment === "closing" && !present) yield IDLE;
  }

  /** Whether one of these is the end of a finished reply. An open stream is never done, and other processes may share the port. */
  isDelivering(undelivered: readonly Undelivered[]): boolean {
    const ours = undelivered.filter(({ localPort }) => localPort === this.port);
    if (ours.length === 0 || ours.some(({ isClosed }) => isClosed)) return ours.length > 0;
    const peers = new Set<number | undefined>(ours.map(({ remotePort }) => remotePort));
    return (
      [...this.#connections].some(([socket, { hasReplied }]) => hasReplied && peers.has(socket.remotePort)) ||
      [...this.#sessions.values()].some(
        ({ socket, hasReplied }) => hasReplied && peers.has(socket.remotePort),
      )
    );
  }

  /** After a crash, nobody will answer the request whose handler threw. */
  failLastThrower(): void {
    const response = this.#lastThrower;
    this.#lastThrower = undefined;
    if (!response || response.writableEnded) return;
    if (response.headersSent) return void response.destroy();
    for (const name of response.getHeaderNames()) response.removeHeader(name);
    response.statusCode = 500;
    response.end();
  }

  /** Destroys every connection. */
  cutOff(): void {
    for (const session of this.#sessions.values()) session.destroy();
    for (const socket of [...this.#connections.keys(), ...this.#handshakes.values()]) socket.destroy();
  }

  /** A session that was opened before we came shows itself by its next stream. */
  sessionOf(http2Session: ServerHttp2Session): Session {
    const known = this.#sessions.get(http2Session);
    if (known) return known;
    const session = new Session(http2Session, this.state);
    this.#keepUntilClosed(this.#sessions, http2Session, session, session.socket);
    return session;
  }

  /** Returns the function that puts the drain to sleep again. */
  #wake(): () => void {
    for (const connection of this.#connections.values()) connection.wake();
    const refuses = (request: IncomingMessage, response: ServerResponse) => {
      // Other code may emit a request that no connection has brought.
      const { socket, httpVersionMajor } = request;
      if (httpVersionMajor > 1 || !socket || !responseOn(socket) || TRIAL_SOCKET in socket) return false;
      if (this.#connectionOf(socket).started(response)) return false;
      request.resume();
      return true;
    };
    const stopIntercepting = intercept(this.server, "request", RANK.drain, refuses);
    // In case a library has put back the server's first `emit`. An HTTP/2 server changes its ways for such a listener.
    const stopListening = this.#isHttp2 ? () => {} : listenFirst(this.server, "request", refuses);
    return () => {
      stopIntercepting();
      stopListening();
    };
  }

  #followShedding(): void {
    const { shedding } = this.state;
    const nowShedsEveryone = shedding.update();
    if (shedding.whom === "nobody") this.state.letSleep(shedding);
    else this.state.keepAwake(shedding);
    if (!nowShedsEveryone) return;
    for (const connection of this.#connections.values()) connection.askToClose();
    for (const session of this.#sessions.values()) session.shed();
  }

  #connectionOf(socket: Socket): Connection {
    const known = this.#connections.get(socket);
    if (known) return known;
    const connection = new Connection(socket, this.state);
    this.#keepUntilClosed(this.#connections, socket, connection, socket);
    if (this.state.moment === "closing")
      connection.closeWhenIdle(Math.max(this.#idleGraceMs, FIRST_REQUEST_MS));
    return connection;
  }

  #keepUntilClosed<Key, Value extends Connection | Session>(
    map: Map<Key, Value>,
    key: Key,
    value: Value,
    socket: Socket,
  ): void {
    // It may be gone already, if a library has held its request back. Then no "close" would ever remove it.
    if (socket.destroyed) return;
    map.set(key, value);
    socket.once("close", () => {
      map.delete(key);
      value.closed();
      this.state.changed();
    });
  }

  /** Node keeps nothing of an HTTP/2 request once it has emitted it, so streams are noted as they come. */
  #followSessions(): void {
    const noteResponse = (request: IncomingMessage, response: ServerResponse) => {
      const { stream } = response as unknown as Http2ServerResponse;
      if (request.httpVersionMajor > 1)
        this.#sessions.get(stream.session as ServerHttp2Session)?.answeredThrough(stream, response);
      return false;
    };
    this.#uninstallers.push(intercept(this.server, "request", RANK.drain, noteResponse));
    this.#listen("session", (session: ServerHttp2Session) => this.sessionOf(session));
    this.#listen("stream", (stream: ServerHttp2Stream, headers: IncomingHttpHeaders) =>
      this.sessionOf(stream.session as ServerHttp2Session).started(stream, headers),
    );
  }

  #followHandshakes(): void {
    this.#onSocket("connection", (socket) => {
      const peer = peerOf(socket);
      this.#handshakes.set(peer, socket);
      socket.once("close", () => {
        this.#handshakes.delete(peer);
        this.state.changed();
      });
    });
    this.#onSocket("secureConnection", (socket: Socket & { alpnProtocol?: unknown }) => {
      this.#handshakes.delete(peerOf(socket));
      if (socket.alpnProtocol !== "h2") this.#connectionOf(socket);
    });
  }

  #onSocket(event: string, listener: (socket: Socket) => unknown): void {
    this.#listen(event, (socket: Socket) => TRIAL_SOCKET in socket || listener(socket));
  }

  #listen(event: string, listener: (...args: never[]) => unknown): void {
    this.#uninstallers.push(listenFirst(this.server, event, listener));
  }
}
