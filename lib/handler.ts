import { CheckSet } from "./engine/check-set.js";
import { checksRule, define } from "./engine/definition.js";
import type { Check, CheckChange, Report } from "./engine/types.js";
import { Endpoint, type ExposeErrors } from "./serve/endpoint.js";
import { fetchHandler } from "./serve/fetch-adapter.js";
import { ENDPOINT } from "./serve/internals.js";
import { nodeMiddleware } from "./serve/node-adapter.js";
import { mountAt } from "./serve/routes.js";
import type { FetchHandler, HandlerOptions, Middleware } from "./serve/types.js";
import { Log, loggerRule } from "./support/log.js";
import {
  integer,
  listOf,
  milliseconds,
  optional,
  printableName,
  rule,
  shape,
  string,
} from "./support/options.js";

/** @internal */
export const sharedRules = {
  timeoutMs: optional(milliseconds(), 900),
  // The kubelet takes any status below 400 for a pass.
  failureStatus: optional(integer(400, 599), 500),
  exposeErrors: optional(
    rule<ExposeErrors>("true, false or a function", (value) =>
      ["boolean", "function"].includes(typeof value),
    ),
  ),
  logger: loggerRule,
};

const optionsRule = shape({ checks: checksRule, name: optional(printableName, "healthz"), ...sharedRules });
const runRule = shape({ exclude: optional(listOf(string), []) });

/**
 * One health endpoint, wire-compatible with controller-runtime's `pkg/healthz`.
 *
 * @example
 * const readyz = new Handler({ checks: { db: () => pool.query("select 1") } });
 * app.use("/readyz", readyz.middleware());
 */
export class Handler {
  /** @internal */
  readonly [ENDPOINT]: Endpoint;
  readonly #checks: CheckSet;

  constructor(options?: HandlerOptions) {
    const { checks, name, timeoutMs, failureStatus, exposeErrors, logger } = optionsRule(
      options,
      "Handler options",
    );
    this.#checks = new CheckSet(name, timeoutMs, new Log(logger));
    this[ENDPOINT] = new Endpoint(this.#checks, failureStatus, exposeErrors ?? true);
    for (const [checkName, definition] of checks) this.#checks.add(checkName, definition);
  }

  /** Without `path`, URLs are relative to the mount. With it, other URLs go to `next`, or get 404. */
  middleware(options?: { path?: string }): Middleware {
    return nodeMiddleware(mountAt(this[ENDPOINT], options, "middleware options"));
  }

  /** Serves at `path`, by default `/`. Other URLs get 404. */
  fetchHandler(options?: { path?: string }): FetchHandler {
    return fetchHandler(mountAt(this[ENDPOINT], options, "fetchHandler options"));
  }

  /** Safe while serving. Throws if the name is taken. */
  add(name: string, check: Check): this {
    this.#checks.add(name, define(name, check));
    return this;
  }

  /** Safe while serving. Returns whether there was such a check. */
  remove(name: string): boolean {
    return this.#checks.remove(name);
  }

  /** Evaluates the checks as a probe would. A failing check is in the report, not a rejection. */
  run(options?: { exclude?: readonly string[] }): Promise<Report> {
    return new Promise((resolve) => {
      const exclude = new Set(runRule(options, "run options").exclude);
      // Copies, since these results also answer probes.
      const done = ({ status, checks }: Report) =>
        resolve({ status, checks: checks.map((check) => ({ ...check })) });
      this.#checks.runAll({ exclude, req: undefined, timed: true, done });
    });
  }

  /** Listens for a check's state being first set, or flipping. */
  on(event: "change", listener: (change: CheckChange) => unknown): this {
    this.#checks.listeners.on(event, listener);
    return this;
  }

  /** Removes a listener. */
  off(event: "change", listener: (change: CheckChange) => unknown): this {
    this.#checks.listeners.off(event, listener);
    return this;
  }

  /** Stops the background checks. They keep their last results. */
  close(): void {
    this.#checks.close();
  }
}
