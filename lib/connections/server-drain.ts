import type { IncomingMessage, Server, ServerResponse } from "node:http";
import type {
  Http2ServerResponse,
  IncomingHttpHeaders,
  ServerHttp2Session,
  ServerHttp2Stream,
} from "node:http2";
import type { Socket } from "node:net";
import { closePort, closePortUnseen } from "../patches/ports.js";
import { intercept } from "../patches/server-emit.js";
import { listenFirst } from "../support/listen.js";
import { sharedOn } from "../support/process.js";
import { Connection } from "./connection.js";
import { onRequestStart, onResponseFinish, type RequestMessage } from "./discovery.js";
import { ServerState } from "./server-state.js";
import { Session } from "./session.js";
import type { Shedder } from "./shedding.js";
import { IDLE, type Unfinished } from "./unfinished.js";

const NODE_KEEP_ALIVE_MS = 5000;
const MIN_SWEEP_MS = 50;

const slotOf = (server: Server) => sharedOn<{ drain?: ServerDrain }>(server, "drain", () => ({}));
const peerOf = ({ remoteAddress, remotePort }: Socket) => `${remoteAddress} ${remotePort}`;

/** Follows the connections of one HTTP, HTTPS or HTTP/2 server, and empties it. Every health that drains it shares this. */
export class ServerDrain {
  readonly server: Server;
  readonly state = new ServerState();
  /** Set for the server inside a grpc-js server, whose `tryShutdown` closes the port. */
  closesItself = false;
  /** Closes a server that was left for its owner to close, if the owner has not. */
  closeIfLeftOpen = (): void => {};

  readonly #users = new Set<object>();
  /** The stops whose delay runs on this server. The port closes when the last has ended. */
  readonly #delays = new Set<object>();
  readonly #connections = new Map<Socket, Connection>();
  readonly #sessions = new Map<ServerHttp2Session, Session>();
  /** The sockets beneath TLS that have not finished their handshake, by their peer. */
  readonly #handshakes = new Map<string, Socket>();
  readonly #uninstallers: (() => void)[] = [];
  #refused: WeakSet<IncomingMessage> | undefined;
  /** Set if the port stays open: what was there when it would have closed. Only this is waited for. */
  #awaited: WeakSet<object> | undefined;
  /** Node's own count, which also holds handshakes, and connections that were opened before we came. */
  #connectionCount: number | undefined;
  #lastThrower: ServerResponse | undefined;

  /** The drain lasts until each `user` has released it. */
  static of(server: Server, user: object): ServerDrain {
    const slot = slotOf(server);
    slot.drain ??= new ServerDrain(server);
    return slot.drain.retain(user);
  }

  private constructor(server: Server) {
    const [isTls, isHttp2] = ["setSecureContext" in server, "updateSettings" in server];
    this.server = server;
    this.#uninstallers.push(
      onRequestStart((message) => message.server === server && this.requestStarted(message)),
      onResponseFinish(({ server: its, socket, response }) => {
        if (its === server) this.#connections.get(socket)?.finished(response);
      }),
      intercept(server, "upgrade", (req) => {
        // Over HTTP/2 a CONNECT is a stream like any other.
        if (req.httpVersionMajor < 2) this.#connectionOf(req.socket).upgraded(req);
        return false;
      }),
      intercept(server, "timeout", (socket) => {
        return server.listenerCount("timeout") === 0 && (this.#connections.get(socket)?.timedOut() ?? false);
      }),
      intercept(server, "threw", (_req, res) => {
        this.#lastThrower = res;
        return false;
      }),
    );
    if (isTls) this.#followHandshakes();
    else if (!isHttp2) this.#listen("connection", (socket: Socket) => this.#connectionOf(socket));
    if (isHttp2) {
      this.#uninstallers.push(intercept(server, "request", (req, res) => this.#noteHttp2Response(req, res)));
      this.#listen("session", (session: ServerHttp2Session) => this.sessionOf(session));
      this.#listen("stream", (stream: ServerHttp2Stream, headers: IncomingHttpHeaders) =>
        this.sessionOf(stream.session as ServerHttp2Session).started(stream, headers),
      );
    }
  }

  /** Whether the port takes connections. After `close`, an adopted server still says that it listens. */
  get isListening(): boolean {
    return this.server.listening && this.state.phase !== "closed";
  }

  get isInDelay(): boolean {
    return this.#delays.size > 0;
  }

  retain(user: object): this {
    this.#users.add(user);
    return this;
  }

  release(user: object): void {
    if (!this.#users.delete(user) || this.#users.size > 0) return;
    delete slotOf(this.server).drain;
    this.state.shedding.end();
    for (const uninstall of this.#uninstallers.splice(0)) uninstall();
  }

  /** Follows what `shedder` says now. */
  shedFor(shedder: Shedder, isOn = true): void {
    const { shedding } = this.state;
    if (isOn) shedding.shedders.add(shedder);
    else shedding.shedders.delete(shedder);
    if (!shedding.update()) return;
    for (const connection of this.#connections.values()) connection.askToClose();
    for (const session of this.#sessions.values()) session.shed();
  }

  /** From now on, every HTTP/1 reply closes its connection. */
  beginDelay(stop: object): void {
    this.#delays.add(stop);
    if (this.state.phase === "serving") this.state.phase = "delay";
    this.state.shedding.end();
    for (const connection of this.#connections.values()) connection.askToClose();
  }

  /** An undefined grace stands for the server's `keepAliveTimeout`. */
  endDelay(stop: object, idleGraceMs: number | undefined): void {
    const graceMs = idleGraceMs ?? (this.server.keepAliveTimeout || NODE_KEEP_ALIVE_MS);
    this.state.idleGraceMs = Math.max(this.state.idleGraceMs, graceMs);
    this.#delays.delete(stop);
    this.state.changed();
  }

  sendGoAway(): void {
    for (const session of this.#sessions.values()) session.goAway();
  }

  /** Closes the port, and each connection once it is idle. `isUnseen` leaves the server for its owner to close. */
  close(isUnseen: boolean): void {
    const { server, state } = this;
    if (state.phase === "closed") return;
    state.phase = "closed";
    this.#awaited = undefined;
    const stopListening = () => {
      if (isUnseen) this.closeIfLeftOpen = closePortUnseen(server);
      else closePort(server, state.changed);
    };
    stopListening();
    // A `listen()` may still be on its way. Close after its callbacks have run, and before it accepts anyone.
    this.#listen("listening", () => queueMicrotask(() => process.nextTick(stopListening)));
    for (const connection of this.#connections.values()) connection.closeWhenIdle(state.idleGraceMs);
    this.sendGoAway();
    const sweep = setInterval(() => this.#closeUnknown(), Math.max(state.idleGraceMs, MIN_SWEEP_MS)).unref();
    this.#uninstallers.push(() => clearInterval(sweep));
  }

  /** For a port that stays open. From now on `list` leaves out what comes later, or the stop might never end. */
  awaitOnlyPresent(includesIdle: boolean): void {
    const awaited = new WeakSet<object>();
    for (const connection of this.#connections.values()) {
      if (connection.isIdle && !connection.isDelivering && !includesIdle) continue;
      awaited.add(connection);
      connection.leave();
      // Nobody else would close it: its server is not drained, or its caller may still be reading.
      if (this.state.phase === "serving" || connection.isDelivering)
        connection.closeWhenIdle(this.state.idleGraceMs);
    }
    for (const session of this.#sessions.values())
      for (const each of [session, ...session.streams]) awaited.add(each);
    this.#awaited = awaited;
  }

  list(): Unfinished[] {
    const [all, awaited] = [[] as Unfinished[], this.#awaited];
    const latecomers: Unfinished[] = [];
    for (const connection of this.#connections.values())
      connection.list(!awaited || awaited.has(connection) ? all : latecomers);
    for (const session of this.#sessions.values()) session.list(all, awaited);
    for (const _response of this.state.abandoned) all.push({ kind: "code" });
    if (this.state.phase === "closed" && this.#hasUnknownConnections()) all.push(IDLE);
    return all.concat(latecomers.filter(({ end }) => end));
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
    // An HTTP/2 server has no such method.
    this.server.closeAllConnections?.();
  }

  requestStarted({ socket, request, response }: RequestMessage): void {
    if (this.#connectionOf(socket).started(response)) return;
    if (!this.#refused) {
      // Only now, since each interceptor costs every request a little.
      const refused = new WeakSet<IncomingMessage>();
      this.#refused = refused;
      this.#uninstallers.push(intercept(this.server, "request", (req) => refused.has(req)));
    }
    this.#refused.add(request.resume());
  }

  /** A session that was opened before we came shows itself by its next stream. */
  sessionOf(http2Session: ServerHttp2Session): Session {
    const known = this.#sessions.get(http2Session);
    if (known) return known;
    const session = new Session(http2Session, this.state);
    this.#keepUntilClosed(this.#sessions, http2Session, session, session.socket);
    return session;
  }

  #connectionOf(socket: Socket): Connection {
    const known = this.#connections.get(socket);
    if (known) return known;
    const connection = new Connection(socket, this.state);
    this.#keepUntilClosed(this.#connections, socket, connection, socket);
    if (this.state.phase === "closed") connection.closeWhenIdle(this.state.idleGraceMs);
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

  #noteHttp2Response(request: IncomingMessage, response: ServerResponse): false {
    if (request.httpVersionMajor < 2) return false;
    const { stream } = response as unknown as Http2ServerResponse;
    this.#sessions.get(stream.session as ServerHttp2Session)?.answeredThrough(stream, response);
    return false;
  }

  #followHandshakes(): void {
    this.#listen("connection", (socket: Socket) => {
      const peer = peerOf(socket);
      this.#handshakes.set(peer, socket);
      socket.once("close", () => {
        this.#handshakes.delete(peer);
        this.state.changed();
      });
    });
    this.#listen("secureConnection", (socket: Socket & { alpnProtocol?: unknown }) => {
      this.#handshakes.delete(peerOf(socket));
      if (socket.alpnProtocol !== "h2") this.#connectionOf(socket);
    });
  }

  /** Node gives its count a moment later, so this goes by the last one, and tells when a new one differs. */
  #hasUnknownConnections(): boolean {
    this.server.getConnections((_error, count) => {
      if (count === this.#connectionCount) return;
      this.#connectionCount = count;
      this.state.changed();
    });
    return (this.#connectionCount ?? Infinity) > this.#connections.size + this.#sessions.size;
  }

  /** Not while other connections are in use: Node takes one whose caller is still reading for idle. */
  #closeUnknown(): void {
    if (![...this.#connections.values()].every(({ isUpgraded }) => isUpgraded)) return;
    this.server.closeIdleConnections?.();
    for (const socket of this.#handshakes.values()) socket.destroy();
  }

  #listen(event: string, listener: (...args: never[]) => unknown): void {
    this.#uninstallers.push(listenFirst(this.server, event, listener));
  }
}
