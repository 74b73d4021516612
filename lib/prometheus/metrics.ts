import type { Handler } from "../index.js";
import { isPlainObject, oneOrMany, optional, shape, withMethods } from "../support/options.js";
import { type Client, clients } from "./clients.cjs";

/** A Registry of `@prometheus-io/client` or of `prom-client`. */
interface Registry {
  registerMetric(metric: never): unknown;
  getSingleMetric(name: string): unknown;
}

/** Options of `registerMetrics()`. */
export interface MetricsOptions {
  /** Default: the global registry of each client that is installed. */
  registry?: Registry | undefined;
}

const STATE = "kubernetes_healthcheck";
const STATUSES = ["success", "error"] as const;

const handlerRule = withMethods<Handler>("a Handler, such as health.readiness", "snapshot", "names", "on");
const registryRule = withMethods<Registry>(
  "a Registry of @prometheus-io/client or prom-client",
  "registerMetric",
);
const optionsRule = shape({ registry: optional(registryRule) });

/**
 * Publishes the checks of a `createHealth()` result, or of some Handlers, as the series that
 * Kubernetes's own components expose. A scrape runs no check. Call it once for each registry.
 *
 * @example
 * registerMetrics(health, { registry });
 */
export function registerMetrics(
  source: Handler | readonly Handler[] | Readonly<Record<"liveness" | "readiness" | "startup", Handler>>,
  options?: MetricsOptions,
): void {
  const { registry } = optionsRule(options, "registerMetrics options");
  const handlers = handlersOf(source);
  const ownClient = clients.find(({ Registry }) => registry instanceof Registry) ?? clients[0];
  if (!ownClient)
    throw new Error("registerMetrics needs @prometheus-io/client or prom-client; install one of them");
  const targets = registry ? [{ ...ownClient, register: registry }] : clients;
  if (targets.some(({ register }) => register.getSingleMetric(STATE))) {
    throw new Error(
      `the registry already has ${STATE}; pass all the Handlers to one call of registerMetrics`,
    );
  }
  for (const target of targets) publish(handlers, target);
}

function publish(handlers: readonly Handler[], { Counter, Gauge, Histogram, register }: Client): void {
  const registers = [register];

  new Gauge({
    name: STATE,
    help: "Whether a health check is passing (1) or failing (0).",
    labelNames: ["name", "type"],
    registers,
    // Under node:cluster, a check passes only if it passes in every worker.
    aggregator: "min",
    collect() {
      this.reset();
      for (const handler of handlers) {
        for (const { name, status, optional } of handler.snapshot().checks)
          this.set({ name, type: handler.name }, status === "fail" || optional ? 0 : 1);
      }
    },
  });
  new Gauge({
    name: "kubernetes_healthcheck_endpoint",
    help: "Whether a health endpoint has this status (1) or another (0).",
    labelNames: ["type", "status"],
    registers,
    // Under node:cluster, it has each status that any worker has.
    aggregator: "max",
    collect() {
      this.reset();
      for (const handler of handlers) {
        const { status: present, checks } = handler.snapshot();
        // Until each check has had a result, a snapshot says "fail" with no cause. That is no outage.
        if (present === "fail" && checks.every(({ status }) => status !== "fail")) continue;
        for (const status of ["pass", "warn", "fail"])
          this.set({ type: handler.name, status }, status === present ? 1 : 0);
      }
    },
  });
  const calls = new Counter({
    name: "kubernetes_healthchecks_total",
    help: "Calls of a health check, by outcome.",
    labelNames: ["name", "status", "type"],
    registers,
  });
  const durations = new Histogram({
    name: "kubernetes_healthcheck_duration_seconds",
    help: "How long the calls of a health check took.",
    labelNames: ["name", "type"],
    buckets: [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 10],
    registers,
  });

  for (const handler of handlers) {
    const type = handler.name;
    // Without a zero to start from, `increase()` would miss the first error.
    const startAtZero = (name: string) => {
      for (const status of STATUSES) calls.inc({ name, status, type }, 0);
    };
    for (const name of handler.names()) startAtZero(name);
    handler.on("add", ({ name }) => startAtZero(name));
    handler.on("call", ({ name, passed, durationMs }) => {
      calls.inc({ name, status: passed ? "success" : "error", type });
      durations.observe({ name, type }, durationMs / 1000);
    });
    handler.on("remove", ({ name }) => {
      for (const status of STATUSES) calls.remove({ name, status, type });
      durations.remove({ name, type });
    });
  }
}

function handlersOf(source: unknown): Handler[] {
  const given = isPlainObject(source) ? [source.liveness, source.readiness, source.startup] : source;
  const handlers = oneOrMany(handlerRule)(given, "registerMetrics source");
  const clash = handlers.find(
    (each, index) => handlers.findIndex(({ name }) => name === each.name) !== index,
  );
  if (clash)
    throw new TypeError(
      `two Handlers are named "${clash.name}"; give each its own name, which labels its series`,
    );
  return handlers;
}
