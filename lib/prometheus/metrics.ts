import { Counter, Gauge, Histogram, type Registry, type RegistryContentType, register } from "prom-client";
import type { CheckSet } from "../engine/check-set.js";
import type { Handler } from "../handler.js";
import { endpointOf } from "../serve/internals.js";
import { isPlainObject, oneOrMany, optional, rule, shape } from "../support/options.js";

/** Options of `registerMetrics()`. */
export interface MetricsOptions {
  /** Default: prom-client's global registry. */
  registry?: Registry<RegistryContentType>;
}

const STATE = "kubernetes_healthcheck";
const STATUSES = ["success", "error"] as const;

const registryRule = rule<Registry>(
  "a prom-client Registry",
  (value) => typeof (value as Registry | null)?.registerMetric === "function",
);
const optionsRule = shape({ registry: optional(registryRule, register) });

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
  const endpoints = checkSetsOf(source);
  if (registry.getSingleMetric(STATE)) {
    throw new Error(
      `the registry already has ${STATE}; pass all the Handlers to one call of registerMetrics`,
    );
  }
  const registers = [registry];

  new Gauge({
    name: STATE,
    help: "Whether a health check is passing (1) or failing (0).",
    labelNames: ["name", "type"],
    registers,
    collect() {
      this.reset();
      for (const { name: type, runners } of endpoints) {
        for (const { name, state } of runners)
          if (state) this.set({ name, type }, state.status === "pass" ? 1 : 0);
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

  for (const checks of endpoints) {
    const type = checks.name;
    // From zero, or `increase()` would miss the first error.
    const added = (name: string) => {
      for (const status of STATUSES) calls.inc({ name, status, type }, 0);
    };
    for (const { name } of checks.runners) added(name);
    checks.isMetered = true;
    checks.observers.push({
      added,
      called(name, passed, durationMs) {
        calls.inc({ name, status: passed ? "success" : "error", type });
        durations.observe({ name, type }, durationMs / 1000);
      },
      removed(name) {
        for (const status of STATUSES) calls.remove({ name, status, type });
        durations.remove({ name, type });
      },
    });
  }
}

function checkSetsOf(source: unknown): CheckSet[] {
  const handlers = isPlainObject(source) ? [source.liveness, source.readiness, source.startup] : source;
  const sets = oneOrMany(endpointOf)(handlers, "registerMetrics source").map(({ checks }) => checks);
  const clash = sets.find((set, index) => sets.findIndex(({ name }) => name === set.name) !== index);
  if (clash)
    throw new TypeError(
      `two Handlers are named "${clash.name}"; give each its own name, which labels its series`,
    );
  return sets;
}
