import type { Server } from "node:http";
import type { Server as NetServer } from "node:net";
import type { Checks } from "./engine/types.js";
import type { Handler } from "./handler.js";
import type { FetchHandler, HandlerOptions, Middleware } from "./serve/types.js";
import type { AdoptOptions, DrainableServer, ShutdownController, ShutdownOptions } from "./shutdown/types.js";

type PathName = "liveness" | "readiness" | "startup" | "actuator";

/**
 * Options of `createHealth()`. Here `exposeErrors` defaults to false. A Handler that is given for a group keeps its mounts, and
 * the options that it was given.
 */
export interface HealthOptions extends Omit<HandlerOptions, "checks" | "name"> {
  /** What a restart would cure. */
  liveness?: Checks | Handler | undefined;
  /** What this instance needs in order to serve. */
  readiness?: Checks | Handler | undefined;
  /** What must pass once before it serves. */
  startup?: Checks | Handler | undefined;
  /** Each replaces its default: `/healthz` and `/livez`, `/readyz`, `/startupz`. `actuator` has none. */
  paths?: { readonly [Name in PathName]?: string | readonly string[] | undefined } | undefined;
  /** The file in which to say why the process is likely to die. Default `/dev/termination-log` under Kubernetes. */
  terminationLog?: string | false | undefined;
}

/** A service's probes and its shutdown. */
export interface Health {
  /** By default serves `/healthz` and `/livez`. */
  readonly liveness: Handler;
  /** By default serves `/readyz`. */
  readonly readiness: Handler;
  /** By default serves `/startupz`. */
  readonly startup: Handler;
  /** The paths in use. */
  readonly paths: { readonly [Name in PathName]: readonly string[] };
  /** The file whose text `kubectl describe pod` shows for the last container, or false. */
  readonly terminationLog: string | false;
  /** Serves the paths. Other URLs go to `next`, or get 404. */
  middleware(): Middleware;
  /** Serves the paths. Other URLs get 404. */
  fetchHandler(): FetchHandler;
  /** Serves the paths on a port of their own, by default on every interface. */
  listen(port: number | string, host?: string): Promise<Server>;
  /** Serves the paths on this server, ahead of its framework, auth, access log and tracing. */
  attach<S extends NetServer>(server: S): S;
  /** Stops the background checks and the servers from `listen`, and detaches from those of `attach`. */
  close(): Promise<void>;
  /** Fails readiness until `resume`, and asks connected callers to go elsewhere. Liveness is untouched. */
  pause(reason?: string): void;
  resume(): void;
  readonly paused: boolean;
  /** Drains these servers on a signal, then exits. Call it as soon as they exist. */
  gracefulShutdown(
    servers: DrainableServer | readonly DrainableServer[],
    options?: ShutdownOptions,
  ): ShutdownController;
  /**
   * Serves the probes on every HTTP server of the process and drains it, in place of `attach` and `gracefulShutdown`.
   * The process's other listeners, such as a framework's, get the signal once the traffic has gone.
   */
  adopt(options?: AdoptOptions): ShutdownController;
  /** Aborts as the drain begins. It is for queue workers and loops, not for the work of a request. */
  readonly drainSignal: AbortSignal;
  /** Makes the drain wait for `work` as for a request. The result settles as `work` does. */
  track<T>(work: PromiseLike<T>): Promise<T>;
}
