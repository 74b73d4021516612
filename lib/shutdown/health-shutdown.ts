import type { Server } from "node:http";
import { type GivenServer, serversRule } from "../connections/recognise.js";
import type { ServerDrain } from "../connections/server-drain.js";
import type { Shed, Shedder } from "../connections/shedding.js";
import { DELAY, type Environment, GRACE } from "../environment.js";
import type { Log } from "../log/log.js";
import type { TerminationLog } from "../log/termination-log.js";
import { connectionCountOf } from "../patches/node-internals.js";
import type { Children } from "../preload/activation.js";
import { hasOtherVersion } from "../preload/other-versions.js";
import { noteAddress } from "../serve/reachability.js";
import { withMethods } from "../support/options.js";
import { warnOfDeafShell } from "./deaf-shell.js";
import { Member, type StoppingHealth, TrackedWork } from "./member.js";
import {
  ADOPT,
  adoptOptionsRule,
  GRACEFUL_SHUTDOWN,
  type Mode,
  type Options,
  PRELOAD,
  shutdownOptionsRule,
} from "./options.js";
import { processOwner } from "./owner.js";
import { type Plan, planOf } from "./plan.js";
import { Stop } from "./stop.js";
import { type Cause, StopLog } from "./stop-log.js";
import type { ShutdownController } from "./types.js";

const promiseRule = withMethods<PromiseLike<never>>("a promise, such as the result of runJob()", "then");

/** What the shutdown needs of the rest of a `createHealth`. */
export interface ServedHealth {
  readonly log: Log;
  readonly terminationLog: TerminationLog | undefined;
  readonly environment: Environment;
  readonly readiness: { readonly isPaused: boolean; readonly isFailing: boolean; readonly isPolled: boolean };
  isRegistered(): boolean;
  readonly probeServers: {
    /** Serves the probes on a server, until `unadopt`. */
    adopt(server: Server): void;
    unadopt(server: Server): void;
    /** Of the servers from `health.listen`, only these keep the process alive. */
    unrefAllExcept(servers: readonly unknown[]): void;
    refAll(): void;
  };
  /** Fails readiness, and aborts `drainSignal`. */
  beginDrain(): void;
  stopInBackground(): void;
  close(): Promise<void>;
}

/** The shutdown of one `createHealth`: the three modes in which it joins the process's stop. */
export class HealthShutdown implements StoppingHealth, Shedder {
  readonly work = new TrackedWork();
  sheds: Shed = "nobody";

  readonly #health: ServedHealth;
  readonly #owner = processOwner();
  #installed: Member | undefined;
  #preload: Member | undefined;
  #hasToldOfShedding = false;
  #hasToldOfRuntime = false;

  constructor(health: ServedHealth) {
    this.#health = health;
  }

  gracefulShutdown(servers: unknown, options: unknown): ShutdownController {
    const given = shutdownOptionsRule(options, "gracefulShutdown options");
    return this.#install(GRACEFUL_SHUTDOWN, given, serversRule(servers, "gracefulShutdown servers"));
  }

  adopt(options: unknown): ShutdownController {
    const { servers, ...given } = adoptOptionsRule(options, "adopt options");
    return this.#install(ADOPT, given, servers);
  }

  /** `onFirstServer` runs when the process shows that it is a service, and not npm or a build step. */
  joinAsPreload(children: Children, onFirstServer: () => void): void {
    const { servers } = this.#owner;
    const member = this.#newMember(PRELOAD, shutdownOptionsRule(undefined, "the preload"));
    const greet = () => {
      servers.observers.delete(greet);
      onFirstServer();
      warnOfDeafShell(this.#health.log);
      const { isDelayShortened, drainDelayMs, timeoutMs } = this.#planOf(member.options, PRELOAD);
      const message = `${DELAY} does not fit in the time that a stop may take, and was shortened; raise ${GRACE}`;
      if (isDelayShortened && !this.#installed) this.#health.log.warn({ drainDelayMs, timeoutMs }, message);
    };
    this.#preload = member;
    this.#health.probeServers.unrefAllExcept([]);
    servers.observers.add(greet).add(this.#adoptServer);
    this.#owner.addPreload(member, children);
  }

  track<T>(work: PromiseLike<T>): Promise<T> {
    return this.work.track<T>(promiseRule(work, "track(): the work"));
  }

  /** Sends callers away, or stops that, as readiness now stands. */
  followReadiness(): void {
    const sheds = this.#whomToShed();
    if (sheds === this.sheds) return;
    this.sheds = sheds;
    this.#hasToldOfShedding = false;
    const drains = this.#drains;
    for (const drain of drains) drain.shedFor(this);
    if (sheds === "everyone" && drains.length > 0) this.sentOneAway();
  }

  sentOneAway(): void {
    if (this.#hasToldOfShedding) return;
    this.#hasToldOfShedding = true;
    const because = this.#health.readiness.isPaused ? "paused" : "unready";
    this.#health.log.info({ because }, "asking callers to connect elsewhere");
  }

  follow(drain: ServerDrain): void {
    const { log } = this.#health;
    drain.shedFor(this);
    noteAddress(drain.server, log);
    // Another version's stop would not know to undo it.
    if (!hasOtherVersion()) drain.lengthenKeepAlive();
    if (connectionCountOf(drain.server) === undefined && !this.#hasToldOfRuntime) {
      this.#hasToldOfRuntime = true;
      log.warn(
        {},
        "this runtime does not show a server's connections, so a stop may not wait for the requests in flight",
      );
    }
  }

  planFor(options: Options, mode: Mode, cause: Cause): Plan {
    const plan = this.#planOf(options, mode, cause);
    // Nobody routes requests to a worker, or to a cluster's primary.
    const needsNoDelay = mode === PRELOAD && this.#owner.servers.drains.length === 0;
    return needsNoDelay ? { ...plan, drainDelayMs: 0, maxDrainDelayMs: 0, delayFrom: "no server" } : plan;
  }

  beginDrain(): void {
    for (const drain of this.#drains) drain.restoreKeepAlive();
    this.#health.beginDrain();
  }

  stopInBackground(): void {
    this.#health.stopInBackground();
  }

  close(): Promise<void> {
    return this.#health.close();
  }

  get #drains(): ServerDrain[] {
    const adopts = this.#preload !== undefined || this.#installed?.mode.adopts;
    return [...(this.#installed?.drains ?? []), ...(adopts ? this.#owner.servers.drains : [])];
  }

  #whomToShed(): Shed {
    const { isPaused, isFailing } = this.#health.readiness;
    const options = (this.#installed ?? this.#preload)?.options;
    if (!options) return "nobody";
    if (isPaused) return "everyone";
    if (!isFailing || options.shedWhenUnready === false) return "nobody";
    return options.shedWhenUnready ? "everyone" : "failed";
  }

  #planOf(options: Options, mode: Mode, { signal }: Cause = {}): Plan {
    const { environment, readiness } = this.#health;
    // Under a preload the service's listener may have a delay of its own, and two in a row would outlast Docker's 10 s.
    const mayHaveOwnDelay = mode.isPreload && this.#owner.hasListenersFor("SIGTERM");
    const hasTerminal = () => [0, 1].some((fd) => process.getBuiltinModule("node:tty").isatty(fd));
    return planOf(options, mode, {
      environment,
      isRegistered: this.#health.isRegistered(),
      isPolled: signal === "SIGTERM" && readiness.isPolled && !mayHaveOwnDelay,
      isCtrlC: signal === "SIGINT" && !environment.isInPod && hasTerminal(),
    });
  }

  #newMember(mode: Mode, options: Options): Member {
    return new Member(this, mode, options, new StopLog(this.#health.log, this.#health.terminationLog));
  }

  readonly #adoptServer = (drain?: ServerDrain): void => {
    if (!drain) return;
    this.#health.probeServers.adopt(drain.server);
    this.follow(drain);
  };

  #install(mode: Mode, options: Options, given: readonly GivenServer[]): ShutdownController {
    const owner = this.#owner;
    const earlier = this.#installed?.mode.name;
    if (earlier)
      throw new Error(`${earlier} is already installed on this health; make one call, with all the servers`);
    // Throws now, and not at the signal, if the times do not fit.
    this.#planOf(options, mode);
    if (options.signals.length > 0) {
      owner.claimSignals();
      warnOfDeafShell(this.#health.log);
    }
    const member = this.#newMember(mode, options);
    this.#installed = member;
    this.#health.probeServers.unrefAllExcept(given.map(({ server }) => server));
    member.take(given);
    owner.join(member);
    if (mode.adopts) {
      owner.servers.observers.add(this.#adoptServer);
      for (const drain of owner.servers.drains) this.#adoptServer(drain);
      for (const { server } of member.drains) owner.servers.add(server);
    }
    this.followReadiness();

    const shutdown = async () => {
      member.isAwaited = true;
      if (!member.hasBegun) void this.#stopAlone(member);
      await member.finished;
    };
    return { shutdown, finished: member.finished, uninstall: () => this.#uninstall(member) };
  }

  async #stopAlone(member: Member): Promise<void> {
    const stop = new Stop([member], this.#owner.servers, {});
    await stop.run();
    if (!this.#owner.isEndingProcess) {
      stop.release();
      this.#uninstall(member);
    }
    member.announce();
  }

  #uninstall(member: Member): void {
    if (this.#installed !== member) return;
    const owner = this.#owner;
    const drains = this.#drains;
    // Under the preload, `adopt` has only given options to the adoption that was there. So that ends with it.
    const preload = member.mode.adopts ? this.#preload : undefined;
    this.#installed = undefined;
    if (preload) this.#preload = undefined;
    if (this.#preload) this.#health.probeServers.unrefAllExcept([]);
    else {
      this.#health.probeServers.refAll();
      for (const drain of drains) {
        drain.forgetShedder(this);
        this.#health.probeServers.unadopt(drain.server);
      }
      owner.servers.observers.delete(this.#adoptServer);
    }
    if (preload) owner.leave(preload);
    owner.leave(member);
    member.release();
    this.followReadiness();
  }
}
