import type { CheckSet } from "../engine/check-set.js";
import type { Handler } from "../handler.js";
import { endpointOf } from "../serve/internals.js";
import { entriesOf, listOf, oneOf, optional, shape, string } from "../support/options.js";
import {
  aggregateStatus,
  type HealthCheckHandler,
  INSTANCE_STATUSES,
  type InstanceStatus,
} from "./status.js";

/**
 * Marks a client's own checker, in either copy of the package.
 * @internal
 */
export const ECHOES_EUREKA = Symbol.for("kube-healthz.echoes-eureka");

/** Options of `new EurekaHealthCheckHandler()`. */
export interface EurekaHealthCheckOptions {
  /** The status that a failing check stands for, by name. Default DOWN; for `shutdown` OUT_OF_SERVICE, for `startup` STARTING. */
  failsAs?: Readonly<Record<string, InstanceStatus>>;
  /** Checks to leave out. */
  exclude?: readonly string[];
}

const optionsRule = shape({
  failsAs: optional(entriesOf(oneOf(INSTANCE_STATUSES)), []),
  exclude: optional(listOf(string), []),
});

/**
 * A Handler's checks as one Eureka status.
 *
 * @example
 * await new EurekaHealthCheckHandler(health.readiness).getStatus(); // "UP"
 */
export class EurekaHealthCheckHandler implements HealthCheckHandler {
  readonly #handler: Handler;
  readonly #checks: CheckSet;
  readonly #failsAs: ReadonlyMap<string, InstanceStatus>;
  readonly #exclude: readonly string[];

  constructor(handler: Handler, options?: EurekaHealthCheckOptions) {
    const { failsAs, exclude } = optionsRule(options, "EurekaHealthCheckHandler options");
    this.#checks = endpointOf(handler, "EurekaHealthCheckHandler handler").checks;
    this.#handler = handler;
    this.#failsAs = new Map([["shutdown", "OUT_OF_SERVICE"], ["startup", "STARTING"], ...failsAs]);
    this.#exclude = exclude;
  }

  /** The current status plays no part. */
  async getStatus(_current?: InstanceStatus): Promise<InstanceStatus> {
    // With the client's own checker in, one DOWN would feed itself for ever.
    const echoes = this.#checks.runners.filter(({ definition }) => ECHOES_EUREKA in definition.check);
    const report = await this.#handler.run({
      exclude: [...this.#exclude, ...echoes.map(({ name }) => name)],
    });
    if (report.status !== "fail") return "UP";
    const statuses = report.checks
      .filter(({ status }) => status !== "excluded")
      .map(({ name, status }) => (status === "fail" ? (this.#failsAs.get(name) ?? "DOWN") : "UP"));
    return aggregateStatus(statuses, INSTANCE_STATUSES);
  }
}
