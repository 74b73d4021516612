import type { Server } from "node:http";
import type { ProtocolServer } from "../connections/protocol-servers.js";
import type { GivenServer } from "../connections/recognise.js";
import { ServerDrain } from "../connections/server-drain.js";
import { Hooks } from "./hooks.js";
import type { Mode, Options } from "./options.js";
import type { Plan } from "./plan.js";
import type { Cause, StopLog } from "./stop-log.js";
import type { Moments } from "./times.js";

/** The promises that were given to `health.track`. A stop waits for them as for requests. */
export class TrackedWork {
  /** Each hears when the first promise is added, and when any settles. */
  readonly observers = new Set<() => void>();
  #count = 0;

  /** How many have not settled. */
  get count(): number {
    return this.#count;
  }

  /** Returns a new promise, so that a rejection which the caller ignores is still reported as unhandled. */
  track<T>(work: PromiseLike<T>): Promise<T> {
    if (++this.#count === 1) this.#tell();
    return Promise.resolve(work).finally(() => {
      this.#count--;
      this.#tell();
    });
  }

  #tell(): void {
    for (const observer of this.observers) observer();
  }
}

/** What a stop needs of a `createHealth`. */
export interface StoppingHealth {
  readonly work: TrackedWork;
  /** Fails readiness, and aborts `drainSignal`. */
  beginDrain(): void;
  /** Stops the background checks, and lets the probes' own servers keep the process alive no longer. */
  stopInBackground(): void;
  close(): Promise<void>;
  /** Made anew for each stop, since a Eureka client may have registered meanwhile. */
  planFor(options: Options, mode: Mode, cause: Cause): Plan;
  /** The member has begun to follow an HTTP server. */
  follow(drain: ServerDrain): void;
}

/** One health's part in a stop: what one call of `gracefulShutdown` or `adopt`, or the preload, has installed. */
export class Member {
  readonly health: StoppingHealth;
  readonly mode: Mode;
  readonly options: Options;
  readonly log: StopLog;
  readonly hooks: Hooks;
  /** The HTTP servers that it was given. */
  readonly drains = new Set<ServerDrain>();
  readonly protocolServers: ProtocolServer[] = [];
  readonly finished: Promise<{ clean: boolean }>;
  /** Whether the service has called `shutdown()`, and so is waiting for the end of the stop. */
  isAwaited = false;
  hasBegun = false;

  #hasFinished = false;
  #announce = (_result: { clean: boolean }) => {};

  constructor(health: StoppingHealth, mode: Mode, options: Options, log: StopLog) {
    this.health = health;
    this.mode = mode;
    this.options = options;
    this.log = log;
    this.hooks = new Hooks(options, log);
    this.finished = new Promise((resolve) => {
      this.#announce = resolve;
    });
  }

  /** A member whose `shutdown()` is running already has a delay of its own. */
  planFor(cause: Cause): Plan {
    const plan = this.health.planFor(this.options, this.mode, cause);
    return this.hasBegun ? { ...plan, drainDelayMs: 0, maxDrainDelayMs: 0 } : plan;
  }

  take(servers: readonly GivenServer[]): void {
    const drainHttp = (server: Server) => {
      const drain = ServerDrain.of(server, this);
      this.drains.add(drain);
      this.health.follow(drain);
      return drain;
    };
    this.protocolServers.push(...servers.flatMap(({ follow }) => follow?.(drainHttp) ?? []));
  }

  begin(cause: Cause, plan: Plan): void {
    if (this.hasBegun) return;
    this.hasBegun = true;
    this.log.started(cause, plan);
    this.health.beginDrain();
  }

  /** Writes the last line of the log, once. */
  finish(moments: Moments): void {
    if (!this.#hasFinished) this.log.finished(moments);
    this.#hasFinished = true;
  }

  /** Resolves `finished`. */
  announce(): void {
    this.#announce({ clean: this.log.isClean });
  }

  release(): void {
    for (const server of this.protocolServers.splice(0)) server.uninstall();
    for (const drain of this.drains) drain.release(this);
    this.drains.clear();
  }
}
