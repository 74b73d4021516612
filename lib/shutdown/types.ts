import type { Server } from "node:http";
import type { Server as NetServer } from "node:net";
import type { Checks } from "../engine/types.js";
import type { Handler } from "../handler.js";
import type { FetchHandler, HandlerOptions, Middleware } from "../serve/types.js";

/** Options of `createHealth()`. Here `exposeErrors` defaults to false. */
export interface HealthOptions extends Omit<HandlerOptions, "checks" | "name"> {
  /** What a restart would cure. */
  liveness?: Checks;
  /** What this instance needs in order to serve. */
  readiness?: Checks;
  /** What must pass once before it serves. */
  startup?: Checks;
}

/** A step of the shutdown. `signal` aborts when its time is up. */
export type ShutdownHook = (context: { signal: AbortSignal }) => unknown;

/** Options of `gracefulShutdown()`. */
export interface ShutdownOptions {
  /** How long to serve on while routers learn that the pod is going. Default 5000 under Kubernetes, otherwise 0. */
  drainDelayMs?: number;
  /** How long an idle connection may still be used. Default: `keepAliveTimeout` after a delay, otherwise 0. */
  idleGraceMs?: number;
  /** Bounds the whole sequence. Default 25000. */
  timeoutMs?: number;
  /** Start together as the drain begins: deregister here. */
  onDrain?: ShutdownHook | readonly ShutdownHook[];
  /** Run in order once the connections are closed: end pools here. */
  onClose?: ShutdownHook | readonly ShutdownHook[];
  /** Default SIGTERM and SIGINT. */
  signals?: readonly NodeJS.Signals[];
}

/** What `gracefulShutdown()` returns. */
export interface ShutdownController {
  /** Runs the sequence, once. It never rejects, and never exits the process. */
  readonly shutdown: () => Promise<void>;
  /** Removes every listener from the process and the servers. */
  readonly uninstall: () => void;
}

/** A service's probes and its shutdown. */
export interface Health {
  /** Serves `/healthz` and `/livez`. */
  readonly liveness: Handler;
  /** Serves `/readyz`. */
  readonly readiness: Handler;
  /** Serves `/startupz`. */
  readonly startup: Handler;
  /** Serves the four paths. Other URLs go to `next`, or get 404. */
  middleware(): Middleware;
  /** Serves the four paths. Other URLs get 404. */
  fetchHandler(): FetchHandler;
  /** Serves the four paths on a port of their own, by default on every interface. */
  listen(port: number, host?: string): Promise<Server>;
  /** Stops the background checks and the servers from `listen`. */
  close(): Promise<void>;
  /** Drains these HTTP or HTTPS servers on a signal, then exits. Call it as soon as they exist. */
  gracefulShutdown(servers: NetServer | readonly NetServer[], options?: ShutdownOptions): ShutdownController;
}
