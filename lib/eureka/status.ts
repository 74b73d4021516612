import type { CheckResult, Handler, Report } from "../index.js";
import {
  callable,
  entriesOf,
  listOf,
  oneOf,
  optional,
  type Rule,
  shape,
  string,
  withMethods,
} from "../support/options.js";

/** The statuses of a Eureka instance. */
export type InstanceStatus = "UP" | "DOWN" | "STARTING" | "OUT_OF_SERVICE" | "UNKNOWN";

/** Tells a Eureka client what status the instance should have. */
export interface HealthCheckHandler {
  getStatus(current: InstanceStatus): Promise<InstanceStatus>;
}

const WORST_FIRST: readonly InstanceStatus[] = ["DOWN", "OUT_OF_SERVICE", "UP", "UNKNOWN"];

/** @internal */
export const INSTANCE_STATUSES: readonly InstanceStatus[] = ["STARTING", ...WORST_FIRST];

const REPORT_STATUSES = new Map([
  ["PASS", "UP"],
  ["WARN", "UP"],
  ["FAIL", "DOWN"],
]);

const inUpperCase = (status: unknown) => (typeof status === "string" ? status.trim().toUpperCase() : "");

/**
 * A status in Eureka's own spelling.
 * @internal
 */
export function plainStatus(status: unknown): string {
  return REPORT_STATUSES.get(inUpperCase(status)) ?? inUpperCase(status);
}

/**
 * Maps a health status, in any letter case: UP, DOWN, OUT_OF_SERVICE and UNKNOWN to themselves, a report's `pass`
 * and `warn` to UP and its `fail` to DOWN, and anything else to UNKNOWN.
 */
export function toInstanceStatus(status: unknown): InstanceStatus {
  return WORST_FIRST.find((known) => known === plainStatus(status)) ?? "UNKNOWN";
}

/**
 * The first of `order` that is among `statuses` in any letter case, or UNKNOWN if none is.
 *
 * @example
 * aggregateStatus(["UP", "OUT_OF_SERVICE"]); // "OUT_OF_SERVICE"
 */
export function aggregateStatus<Custom extends string = never>(
  statuses: Iterable<string>,
  order: readonly (InstanceStatus | Custom)[] = WORST_FIRST,
): InstanceStatus | Custom {
  const present = new Set([...statuses].flatMap((status) => [inUpperCase(status), plainStatus(status)]));
  return order.find((status) => present.has(inUpperCase(status))) ?? "UNKNOWN";
}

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

type Callback = () => boolean | PromiseLike<boolean>;

/**
 * A boolean callback as a HealthCheckHandler. With no callback, or while the instance is STARTING or
 * OUT_OF_SERVICE, it keeps the current status.
 *
 * @example
 * new CallbackBridge(() => queue.isConnected);
 */
export class CallbackBridge implements HealthCheckHandler {
  readonly #callback: Callback | undefined;

  constructor(callback?: () => boolean | PromiseLike<boolean>) {
    this.#callback = optional(callable<Callback>())(callback, "CallbackBridge callback");
  }

  async getStatus(current: InstanceStatus): Promise<InstanceStatus> {
    const callback = this.#callback;
    if (!callback || current === "STARTING" || current === "OUT_OF_SERVICE") return current;
    return (await callback()) ? "UP" : "DOWN";
  }
}
