import type { Checker } from "../index.js";
import { withDeadline } from "../support/deadline.js";
import { Log, loggerRule } from "../support/log.js";
import { milliseconds, optional, rule, shape } from "../support/options.js";
import { Cluster, timeoutRule } from "./cluster.js";
import { echoError } from "./health-check-handler.js";
import { appRule, instanceRule, toDocument } from "./instance.js";
import { Lease } from "./lease.js";
import { listInstances } from "./protocol.js";
import { serviceUrlsRule } from "./service-urls.js";
import type { HealthCheckHandler, InstanceStatus } from "./status.js";
import type { EurekaClientOptions, RegisteredInstance } from "./types.js";

const MAX_START_WAIT_MS = 1000;

const healthRule = rule<HealthCheckHandler>(
  "an object with getStatus(), such as new EurekaHealthCheckHandler(health.readiness)",
  (value) => typeof (value as HealthCheckHandler | null)?.getStatus === "function",
);

const optionsRule = shape({
  serviceUrls: serviceUrlsRule,
  instance: instanceRule,
  health: optional(healthRule, { getStatus: async () => "UP" }),
  heartbeatMs: optional(milliseconds(), 30_000),
  healthCheckMs: optional(milliseconds(), 10_000),
  timeoutMs: timeoutRule,
  logger: loggerRule,
});

/**
 * Registers this instance with Eureka, and keeps its status there in step with its health.
 *
 * @example
 * const eureka = new EurekaClient({
 *   serviceUrls: "http://eureka:8761/eureka/",
 *   instance: { app: "orders", port: 3000 },
 *   health: new EurekaHealthCheckHandler(health.readiness),
 * });
 * await eureka.start();
 */
export class EurekaClient {
  readonly #health: HealthCheckHandler;
  readonly #healthCheckMs: number;
  readonly #timeoutMs: number;
  readonly #instanceId: string;
  readonly #log: Log;
  readonly #cluster: Cluster;
  readonly #lease: Lease;
  readonly #stopping = new AbortController();
  #status: InstanceStatus | undefined;
  #healthTimer: NodeJS.Timeout | undefined;
  #started: Promise<void> | undefined;
  #stopped: Promise<void> | undefined;

  constructor(options: EurekaClientOptions) {
    const given = optionsRule(options, "EurekaClient options");
    const instance = toDocument(given.instance, given.heartbeatMs);
    this.#health = given.health;
    this.#healthCheckMs = given.healthCheckMs;
    this.#timeoutMs = given.timeoutMs;
    this.#instanceId = instance.instanceId;
    this.#log = new Log(given.logger);
    this.#cluster = new Cluster(given.serviceUrls, given.timeoutMs);
    this.#lease = new Lease(this.#cluster, instance, given.heartbeatMs, this.#log);
  }

  /** What this instance claims: STARTING, UP or DOWN. An operator's override does not show here. */
  get status(): InstanceStatus {
    return this.#status ?? "STARTING";
  }

  /** Resolves after the first attempt to register, or after 1 s if that is sooner. It never rejects. */
  start(): Promise<void> {
    this.#started ??= withDeadline(MAX_START_WAIT_MS, () => this.#followHealth(), {
      signal: this.#stopping.signal,
    }).catch(() => {});
    return this.#started;
  }

  /** Goes DOWN and deregisters, for good, within three times `timeoutMs`. It runs once, and never rejects. */
  stop(): Promise<void> {
    this.#stopping.abort();
    clearTimeout(this.#healthTimer);
    this.#status = "DOWN";
    this.#stopped ??= this.#lease.end(this.#timeoutMs);
    return this.#stopped;
  }

  /** The instances of an application, in any status. Rejects if no node answers. */
  async instances(app: string): Promise<RegisteredInstance[]> {
    return this.#cluster.request(listInstances(appRule(app, "instances(): the app")));
  }

  /** A check that passes while the registry has accepted this instance as UP. It does no I/O. */
  checker(): Checker {
    return () => {
      const { failure } = this.#lease;
      if (failure) return echoError(failure.message);
      return this.status === "UP" || echoError(`the instance is ${this.status}`);
    };
  }

  async #followHealth(): Promise<void> {
    const { status, err } = await this.#askHealth();
    if (this.#stopping.signal.aborted) return;
    this.#healthTimer = setTimeout(() => void this.#followHealth(), this.#healthCheckMs).unref();
    if (status === this.#status) return;
    const fields = { instanceId: this.#instanceId, status, previous: this.#status };
    if (err) this.#log.warn({ ...fields, err }, "eureka status changed");
    else this.#log.info(fields, "eureka status changed");
    this.#status = status;
    await this.#lease.publish(status);
  }

  async #askHealth(): Promise<{ status: InstanceStatus; err?: unknown }> {
    // At first "current" is the status that there would be with no handler. A CallbackBridge never leaves STARTING.
    const current = this.#status ?? "UP";
    try {
      const ask = () => this.#health.getStatus(current);
      const status =
        (await withDeadline(this.#timeoutMs, ask, { signal: this.#stopping.signal })) ?? this.status;
      // The server would ignore a move to or from OUT_OF_SERVICE, and refuse the heartbeats of UNKNOWN.
      return { status: status === "UP" || status === "STARTING" ? status : "DOWN" };
    } catch (err) {
      return { status: "DOWN", err };
    }
  }
}
