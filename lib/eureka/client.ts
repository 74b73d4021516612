import { asChecker, registrationsOf } from "../engine/marks.js";
import type { Checker, Health } from "../index.js";
import { Log, loggerRule } from "../log/log.js";
import { withDeadline } from "../support/deadline.js";
import { Events } from "../support/events.js";
import { boolean, hasMethods, milliseconds, optional, rule, shape } from "../support/options.js";
import { detached } from "../support/process.js";
import { Cluster, serviceUrlsRule, transportRules } from "./cluster.js";
import { appRule, instanceRule, toDocument } from "./instance.js";
import { listByApp } from "./protocol.js";
import { Registration } from "./registration.js";
import {
  echoError,
  type HealthCheckHandler,
  type InstanceStatus,
  plainStatus,
  statusOfReport,
} from "./status.js";
import type { EurekaClientEvents, EurekaClientOptions, RegisteredInstance } from "./types.js";

const MAX_START_WAIT_MS = 1000;
// A smaller number was surely meant as seconds, which is how Spring gives it.
const MIN_HEARTBEAT_MS = 100;

const healthRule = rule<HealthCheckHandler | Health>(
  "an object with getStatus(), such as new EurekaHealthCheckHandler(health.readiness), or the result of createHealth()",
  (value) => hasMethods(value, "getStatus") || hasMethods(value, "gracefulShutdown", "track"),
);

const optionsRule = shape({
  serviceUrls: serviceUrlsRule,
  instance: instanceRule,
  health: optional(healthRule, { getStatus: async () => "UP" }),
  heartbeatMs: optional(milliseconds(MIN_HEARTBEAT_MS), 30_000),
  healthCheckMs: optional(milliseconds(), 10_000),
  ...transportRules,
  shuffle: optional(boolean, false),
  logger: loggerRule,
});

/**
 * Registers this instance with Eureka, and keeps its status there in step with its health.
 *
 * @example
 * const eureka = new EurekaClient({
 *   serviceUrls: "http://eureka:8761/eureka/",
 *   instance: { app: "orders", port: 3000 },
 *   health,
 * });
 * await eureka.start();
 */
export class EurekaClient extends Events<EurekaClientEvents> {
  readonly #health: HealthCheckHandler | Health;
  readonly #healthCheckMs: number;
  readonly #timeoutMs: number;
  readonly #instanceId: string;
  readonly #log: Log;
  readonly #cluster: Cluster;
  readonly #registration: Registration;
  readonly #stopping = new AbortController();
  #status: InstanceStatus | undefined;
  #healthTimer: NodeJS.Timeout | undefined;
  #started: Promise<void> | undefined;
  #stopped: Promise<void> | undefined;

  constructor(options: EurekaClientOptions) {
    const given = optionsRule(options, "EurekaClient options");
    const log = new Log(given.logger);
    super(["override"], log);
    const { health, heartbeatMs } = given;
    const instance = toDocument(
      given.instance,
      heartbeatMs,
      "getStatus" in health ? undefined : health.paths,
    );
    this.#health = health;
    this.#healthCheckMs = given.healthCheckMs;
    this.#timeoutMs = given.timeoutMs;
    this.#instanceId = instance.instanceId;
    this.#log = log;
    this.#cluster = new Cluster(given.serviceUrls, given);
    this.#registration = new Registration(instance, {
      cluster: this.#cluster,
      heartbeatMs,
      events: this,
      log,
    });
  }

  /** What this instance claims: STARTING, UP or DOWN. An operator's override does not show here. */
  get status(): InstanceStatus {
    return this.#status ?? "STARTING";
  }

  /** Resolves after the first attempt to register, or after 1 s if that is sooner. It never rejects. */
  start(): Promise<void> {
    const { signal } = this.#stopping;
    const begin = () => {
      if (!("getStatus" in this.#health)) this.#follow(this.#health);
      return detached(() => this.#pollHealth());
    };
    this.#started ??= withDeadline(MAX_START_WAIT_MS, begin, { signal, countsStalls: true }).catch(() => {});
    return this.#started;
  }

  /** Goes DOWN and deregisters, for good, within three times `timeoutMs`. It runs once, and never rejects. */
  stop(): Promise<void> {
    this.#stopping.abort();
    clearTimeout(this.#healthTimer);
    this.#status = "DOWN";
    this.#stopped ??= this.#registration.end();
    return this.#stopped;
  }

  /** The instances of an application, in any status. Rejects if no node answers. */
  async instances(app: string): Promise<RegisteredInstance[]> {
    return this.#cluster.request(listByApp(appRule(app, "instances(): the app")));
  }

  /** A check that passes while the registry has accepted this instance as UP. It does no I/O. */
  checker(): Checker {
    return asChecker(() => {
      const { failure } = this.#registration;
      if (failure) return echoError(failure.message);
      return this.status === "UP" || echoError(`the instance is ${this.status}`);
    });
  }

  /** A `createHealth` result is polled like any other source, but it also tells of changes and of its drain. */
  #follow(health: Health): void {
    const { readiness, drainSignal } = health;
    const { signal } = this.#stopping;
    // Until its checks have been run once, a change in one of them does not tell the whole status.
    const publish = () => !signal.aborted && this.#status && void this.#publish(lastKnownStatus(health));
    // A microtask later, so that a drain, which fails readiness first, is published by `draining` alone.
    const changed = () => queueMicrotask(publish);
    // Not the "status" event: a move from STARTING to DOWN, say, is "fail" on both sides.
    readiness.on("change", changed).on("remove", changed);

    // Eureka's callers hear of a stop late, so until the client stops, a stop has the delay that it has in a pod.
    registrationsOf(drainSignal).add(this);

    const draining = () => void health.track(this.stop());
    if (drainSignal.aborted) draining();
    else drainSignal.addEventListener("abort", draining, { once: true });
    signal.addEventListener("abort", () => {
      registrationsOf(drainSignal).delete(this);
      readiness.off("change", changed).off("remove", changed);
      // Only once the client has deregistered: a drain that begins sooner still waits for that.
      queueMicrotask(() => void this.stop().then(() => drainSignal.removeEventListener("abort", draining)));
    });
  }

  async #pollHealth(): Promise<void> {
    const health = this.#health;
    const { signal } = this.#stopping;
    // At first "current" is the status that there would be with no handler. A CallbackBridge never leaves STARTING.
    const ask = () =>
      "getStatus" in health
        ? health.getStatus(this.#status ?? "UP")
        : // Not the run's own report: while it waited for one check, a probe may have brought news of another.
          health.readiness.run().then(() => lastKnownStatus(health));
    const { status, err } = await withDeadline(this.#timeoutMs, ask, { signal }).then(
      (answer) => ({ status: answer ?? this.status, err: undefined }),
      (error: unknown) => ({ status: "DOWN" as const, err: error }),
    );
    if (signal.aborted) return;
    this.#healthTimer = setTimeout(() => void this.#pollHealth(), this.#healthCheckMs).unref();
    await this.#publish(status, err);
  }

  async #publish(answer: InstanceStatus, err?: unknown): Promise<void> {
    // The server would ignore a move to or from OUT_OF_SERVICE, and refuse the heartbeats of UNKNOWN.
    const status = (["UP", "STARTING"] as const).find((each) => each === plainStatus(answer)) ?? "DOWN";
    if (status === this.#status) return;
    const fields = { instanceId: this.#instanceId, status, previous: this.#status };
    if (err) this.#log.warn({ ...fields, err }, "eureka status changed");
    else this.#log.info(fields, "eureka status changed");
    this.#status = status;
    await this.#registration.publish(status);
  }
}

function lastKnownStatus({ readiness }: Health): InstanceStatus {
  const snapshot = readiness.snapshot();
  const awaitsFirstResult =
    snapshot.status === "fail" && snapshot.checks.every(({ status }) => status !== "fail");
  return awaitsFirstResult ? "STARTING" : statusOfReport(snapshot);
}
