import type { Server as NetServer } from "node:net";
import type { Milliseconds } from "../support/options.js";

/** A step of the shutdown. `signal` aborts when its time is up. */
export type ShutdownHook = (context: { signal: AbortSignal }) => unknown;

/** A `Server` of `@grpc/grpc-js`. */
export interface GrpcServer {
  tryShutdown(callback: (error?: Error) => void): void;
  forceShutdown(): void;
}

/** A `WebSocketServer` of `ws`. */
export interface WebSocketServer {
  shouldHandle(request: never): unknown;
  close(): void;
}

/** A `Server` of `socket.io`. */
export interface SocketIoServer {
  readonly engine: { close(): unknown };
  of(name: string): unknown;
}

/** An HTTP, HTTPS or HTTP/2 server, or one of grpc-js, ws or socket.io. */
export type DrainableServer = NetServer | GrpcServer | WebSocketServer | SocketIoServer;

/** Options of `gracefulShutdown()`. */
export interface ShutdownOptions {
  /** How long to serve on while routers learn that the pod is going. Default 5000 in a pod, 2000 if readiness is being polled, otherwise 0. */
  drainDelayMs?: Milliseconds;
  /**
   * The delay starts again with each request that is no probe, and ends at this time at the latest. Default: a given
   * `drainDelayMs`; otherwise three fifths of `timeoutMs` in a pod, and 7000 if readiness is being polled.
   */
  maxDrainDelayMs?: Milliseconds;
  /** How long an idle connection may still be used. Default 5000 after a delay, otherwise 0. */
  idleGraceMs?: Milliseconds;
  /** Bounds the whole stop. Default 25000, or a little less than `KUBE_HEALTHZ_GRACE`. */
  timeoutMs?: Milliseconds;
  /** Start together as the drain begins: deregister here. */
  onDrain?: ShutdownHook | readonly ShutdownHook[] | undefined;
  /** Start together once the servers take no new connection: answer long polls here. */
  onStopListening?: ShutdownHook | readonly ShutdownHook[] | undefined;
  /** Run in order once the connections are closed: end pools here. */
  onClose?: ShutdownHook | readonly ShutdownHook[] | undefined;
  /** Default SIGTERM and SIGINT. */
  signals?: NodeJS.Signals | readonly NodeJS.Signals[] | undefined;
  /** On an uncaught exception or unhandled rejection: log it, run the sequence and exit with 1. Default false. */
  drainOnCrash?: boolean | undefined;
  /**
   * Which callers are asked to connect again while readiness fails: `true` for all, `false` for none. By default,
   * those that have had five failures and no success.
   */
  shedWhenUnready?: boolean | undefined;
}

/** Options of `adopt()`. */
export interface AdoptOptions extends ShutdownOptions {
  /** Servers that close in a way of their own: those of grpc-js, ws and socket.io. */
  servers?: DrainableServer | readonly DrainableServer[] | undefined;
}

/** What `gracefulShutdown()` and `adopt()` return. */
export interface ShutdownController {
  /** Runs the sequence, once. It never rejects, and never exits the process. */
  readonly shutdown: () => Promise<void>;
  /** Resolves when the sequence has ended, whatever began it. It is clean if nothing was lost and no hook failed. */
  readonly finished: Promise<{ readonly clean: boolean }>;
  /** Removes every listener from the process and the servers. */
  readonly uninstall: () => void;
}
