import type { CheckResult, Handler, Report } from "../index.js";
import {
  entriesOf,
  listOf,
  oneOf,
  optional,
  type Rule,
  shape,
  string,
  withMethods,
} from "../support/options.js";
import {
  aggregateStatus,
  type HealthCheckHandler,
  INSTANCE_STATUSES,
  type InstanceStatus,
  plainStatus,
} from "./status.js";

const ECHO = Symbol.for("kube-healthz.echoes-eureka");

/** Options of `new EurekaHealthCheckHandler()`. */
export interface EurekaHealthCheckOptions {
  /** The status that a failing check stands for, by name. Default DOWN; for `shutdown` and a pause OUT_OF_SERVICE, for `startup` STARTING. */
  failsAs?: Readonly<Record<string, InstanceStatus>> | undefined;
  /** Checks to leave out. */
  exclude?: readonly string[] | undefined;
}

const handlerRule = withMethods<Handler>("a Handler, such as health.readiness", "run", "snapshot");
const statusRule: Rule<InstanceStatus> = (value, label) =>
  INSTANCE_STATUSES.find((status) => status === plainStatus(value)) ?? oneOf(INSTANCE_STATUSES)(value, label);
const optionsRule = shape({
  failsAs: optional(entriesOf(statusRule), []),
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
  readonly #failsAs: ReadonlyMap<string, InstanceStatus>;
  readonly #exclude: readonly string[];

  constructor(handler: Handler, options?: EurekaHealthCheckOptions) {
    const { failsAs, exclude } = optionsRule(options, "EurekaHealthCheckHandler options");
    this.#handler = handlerRule(handler, "EurekaHealthCheckHandler handler");
    this.#failsAs = new Map(failsAs);
    this.#exclude = exclude;
  }

  /** The current status plays no part. */
  async getStatus(_current?: InstanceStatus): Promise<InstanceStatus> {
    return statusOfReport(await this.#handler.run({ exclude: this.#exclude }), this.#failsAs);
  }
}

/**
 * The error of a client's own checker. It only repeats what Eureka was told, so the mapper leaves it
 * out: otherwise one DOWN would keep itself going for ever.
 * @internal
 */
export function echoError(message: string): Error {
  return Object.defineProperty(new Error(message), ECHO, { value: true });
}

/** @internal */
export function statusOfReport(
  { checks }: Report,
  failsAs?: ReadonlyMap<string, InstanceStatus>,
): InstanceStatus {
  const counted = checks.filter(({ status, error }) => status !== "excluded" && !(error && ECHO in error));
  const statuses = counted.map((check) =>
    check.status === "fail" ? (failsAs?.get(check.name) ?? defaultFailure(check)) : "UP",
  );
  return statuses.length === 0 ? "UP" : aggregateStatus(statuses, INSTANCE_STATUSES);
}

function defaultFailure({ name, error }: CheckResult): InstanceStatus {
  if (name === "startup") return "STARTING";
  const isPause = (error as NodeJS.ErrnoException).code === "ERR_PAUSED";
  return name === "shutdown" || isPause ? "OUT_OF_SERVICE" : "DOWN";
}
