import type { EventEmitter } from "node:events";
import type { IncomingMessage, Server } from "node:http";
import type { ServerHttp2Session } from "node:http2";
import { CLOSE_REPLY_WAIT_MS, POLL_MS } from "../shutdown/times.js";
import { listenFirst } from "../support/events.js";
import { onListening } from "./process-servers.js";
import type { ServerDrain } from "./server-drain.js";
import { RecentCallers } from "./server-state.js";
import type { Unfinished } from "./unfinished.js";

/** A server of grpc-js, ws or socket.io. It stands on HTTP servers, and has its own way to send clients away. */
export interface ProtocolServer {
  /** Set if it has a port of its own, whose HTTP server we cannot reach. */
  readonly callers?: RecentCallers;
  beginDelay?(): void;
  /**
   * Stops listening at once, and resolves when its last client has gone. `repliesSent` resolves when no work is
   * known to owe a client a reply, or when there is no more time for that.
   */
  close(repliesSent: Promise<unknown>): Promise<void>;
  /** What it counts as until `close` has resolved. */
  readonly whileClosing: Unfinished;
  /** Destroys what is left. */
  cutOff(): void;
  uninstall(): void;
}

/** grpc-js has no public way to its HTTP/2 servers. Without this field we shed nobody, and the delay is fixed. */
export interface GrpcInternals {
  tryShutdown(callback: (error?: Error) => void): void;
  forceShutdown(): void;
  http2Servers?: Map<Server, { sessions?: Iterable<ServerHttp2Session> }>;
}

/** Has `drainPort` drain each of its HTTP/2 servers like any other. */
export function drainGrpc(server: GrpcInternals, drainPort: (port: Server) => ServerDrain): ProtocolServer {
  let isInstalled = true;
  let isEmpty = false;
  const findPorts = () => {
    for (const [port, { sessions = [] }] of server.http2Servers ?? []) {
      const drain = Object.assign(drainPort(port), { closesItself: true });
      for (const session of sessions) if (!session.destroyed) drain.sessionOf(session);
    }
  };
  // grpc-js lists a port a moment after it listens.
  const stopLooking = onListening(() => setImmediate(() => isInstalled && findPorts()));
  findPorts();

  return {
    whileClosing: { kind: "grpcServer" },
    async close() {
      await new Promise((resolve) => server.tryShutdown(resolve));
      isEmpty = true;
    },
    cutOff() {
      if (!isEmpty) server.forceShutdown();
    },
    uninstall() {
      isInstalled = false;
      stopLooking();
    },
  };
}

interface WsClient {
  readonly bufferedAmount: number;
  close(code: number): void;
  terminate(): void;
}

export interface WsServer extends EventEmitter {
  readonly clients: ReadonlySet<WsClient>;
  readonly options?: { port?: number | string | null };
  close(): void;
}

export interface SocketIo {
  readonly engine: EventEmitter & { readonly clientsCount: number; close(): unknown };
  readonly httpServer?: unknown;
}

const GOING_AWAY = 1001;
const MAX_SOCKET_IO_SWEEPS = 20;

/** Closes each client with 1001, which tells it to connect again. */
export function drainWebSockets(server: WsServer): ProtocolServer {
  const callers = new RecentCallers();
  const lastSendingAt = new WeakMap<WsClient, number>();
  const hasOwnPort = (server.options?.port ?? undefined) !== undefined;
  let timer: NodeJS.Timeout | undefined;
  let stopCounting = () => {};

  const sendAway = (client: WsClient) => {
    const now = performance.now();
    const since = lastSendingAt.get(client);
    if (since === undefined) client.close(GOING_AWAY);
    if (since === undefined || client.bufferedAmount > 0) lastSendingAt.set(client, now);
    else if (now - since > CLOSE_REPLY_WAIT_MS) client.terminate();
  };

  return {
    callers,
    whileClosing: { kind: "partialRequest" },

    beginDelay() {
      // On a shared HTTP server, that server's drain sees the callers.
      const count = (_client: WsClient, request: IncomingMessage) => callers.arrived(request);
      if (hasOwnPort) stopCounting = listenFirst(server, "connection", count);
    },

    async close(repliesSent) {
      // On a shared HTTP server it stays open: closed, it would refuse an upgrade that is on its way.
      if (hasOwnPort) server.close();
      await repliesSent;
      await new Promise<void>((resolve) => {
        // Again and again, since such an upgrade brings a new client with no event that we could rely on.
        const sweep = () => {
          for (const client of server.clients) sendAway(client);
          if (server.clients.size === 0) resolve();
        };
        timer = setInterval(sweep, POLL_MS).unref();
        sweep();
      });
    },

    cutOff() {
      for (const client of server.clients) client.terminate();
    },

    uninstall() {
      stopCounting();
      // Its "close" event is where applications stop their heartbeat timers.
      if (timer && !hasOwnPort) server.close();
      clearInterval(timer);
    },
  };
}

/**
 * Closes the transports, which makes clients connect again. After `socket.disconnect()` they would
 * stay away, and `io.close()` would destroy the HTTP server's idle connections.
 */
export function drainSocketIo({ engine }: SocketIo): ProtocolServer {
  // A client can still arrive over a connection that was kept alive. Let it have its handshake first.
  const sendAwayLatecomer = () => setImmediate(() => engine.close());
  return {
    whileClosing: { kind: "partialRequest" },
    async close(repliesSent) {
      await repliesSent;
      engine.on("connection", sendAwayLatecomer);
      engine.close();
      // It first sends what it has queued.
      for (let sweeps = 0; engine.clientsCount > 0 && sweeps < MAX_SOCKET_IO_SWEEPS; sweeps++)
        await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    },
    // The HTTP server's drain holds the connections.
    cutOff() {},
    uninstall: () => engine.off("connection", sendAwayLatecomer),
  };
}
