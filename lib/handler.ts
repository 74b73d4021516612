import { CheckSet } from "./engine/check-set.js";
import { checksRule, define } from "./engine/definition.js";
import type { Check, HandlerEvents, Report } from "./engine/types.js";
import { Endpoint, type ExposeErrors, isDeveloper } from "./serve/endpoint.js";
import { fetchHandler } from "./serve/fetch-adapter.js";
import { mountedMiddleware, nodeMiddleware } from "./serve/node-adapter.js";
import { pathRule, routeTo } from "./serve/routes.js";
import type { FetchHandler, HandlerOptions, Middleware } from "./serve/types.js";
import { ASKED_BY } from "./support/callers.js";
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

/**
 * The options that `createHealth` takes too.
 * @internal
 */
export const sharedRules = {
  timeoutMs: optional(milliseconds(), 900),
  // The kubelet takes any status below 400 for a pass.
  failureStatus: optional(integer(400, 599), 500),
  exposeErrors: optional(
    rule<ExposeErrors>("true, false or a function", (value) =>
      ["boolean", "function"].includes(typeof value),
    ),
  ),
  info: shape({
    version: optional(string),
    releaseId: optional(string),
    serviceId: optional(string),
    description: optional(string),
  }),
  logger: loggerRule,
};

const optionsRule = shape({ checks: checksRule, name: optional(printableName, "healthz"), ...sharedRules });
const mountRule = shape({ path: optional(pathRule, "") });
const runRule = shape({ exclude: optional(listOf(string), []) });

const endpoints = new WeakMap<Handler, Endpoint>();

/**
 * What stands behind a Handler, for `createHealth`, which serves three of them together.
 * @internal
 */
export const endpointOf = (handler: Handler) => endpoints.get(handler) as Endpoint;

/**
 * One health endpoint, wire-compatible with controller-runtime's `pkg/healthz`.
 *
 * @example
 * const readyz = new Handler({ checks: { db: () => pool.query("select 1") } });
 * app.use("/readyz", readyz.middleware());
 */
export class Handler {
  readonly #endpoint: Endpoint;
  readonly #checks: CheckSet;

  constructor(options?: HandlerOptions) {
    const given = optionsRule(options, "Handler options");
    const { name, timeoutMs, failureStatus, exposeErrors = isDeveloper, info } = given;
    this.#checks = new CheckSet({ name, timeoutMs, log: Log.of(given.logger) });
    this.#endpoint = new Endpoint(this.#checks, { failureStatus, exposeErrors, info });
    for (const [checkName, definition] of given.checks) this.#checks.add(checkName, definition);
    endpoints.set(this, this.#endpoint);
  }

  /** The word in the last line of a reply, in logs and in metrics. */
  get name(): string {
    return this.#checks.settings.name;
  }

  /** Without `path`, URLs are relative to the mount. With it, other URLs go to `next`, or get 404. */
  middleware(options?: { path?: string }): Middleware {
    const { path } = mountRule(options, "middleware options");
    return path ? nodeMiddleware([routeTo(this.#endpoint, path)]) : mountedMiddleware(this.#endpoint);
  }

  /** Serves at `path`, by default `/`. Other URLs get 404. */
  fetchHandler(options?: { path?: string }): FetchHandler {
    return fetchHandler([routeTo(this.#endpoint, mountRule(options, "fetchHandler options").path)]);
  }

  /** Safe while serving. Throws if the name is taken. */
  add(name: string, check: Check): this {
    this.#checks.role.guardName?.(name);
    this.#checks.add(name, define(name, check));
    return this;
  }

  /** Safe while serving. Returns whether there was such a check. */
  remove(name: string): boolean {
    this.#checks.role.guardName?.(name);
    return this.#checks.remove(name);
  }

  /** The names of the checks, sorted. */
  names(): string[] {
    return this.#checks.sorted.map(({ name }) => name);
  }

  /** Evaluates the checks as a probe would. A failing check is in the report, not a rejection. */
  async run(options?: { exclude?: readonly string[] }): Promise<Report> {
    const exclude = new Set(runRule(options, "run options").exclude);
    const userAgent = (options as { [ASKED_BY]?: string } | undefined)?.[ASKED_BY];
    return copyOf(await this.#checks.runAll({ exclude, userAgent, timed: true }));
  }

  /**
   * The last known states, at once and with no call. A check with no result yet is left out, and the
   * status is `fail` until each has had a first one.
   */
  snapshot(): Report {
    return copyOf(this.#checks.snapshot());
  }

  /** Adds a listener. One that throws or rejects is logged, and affects nothing else. */
  on<Name extends keyof HandlerEvents>(
    event: Name,
    listener: (payload: HandlerEvents[Name]) => unknown,
  ): this {
    this.#checks.events.on(event, listener);
    return this;
  }

  /** Removes a listener. */
  off<Name extends keyof HandlerEvents>(
    event: Name,
    listener: (payload: HandlerEvents[Name]) => unknown,
  ): this {
    this.#checks.events.off(event, listener);
    return this;
  }

  /** Stops the background checks. They keep their last results. */
  close(): void {
    this.#checks.close();
  }
}

/** The originals also answer probes, so a caller must not be able to change them. */
function copyOf({ status, checks }: Report): Report {
  return {
    status,
    checks: checks.map((check) =>
      "details" in check ? { ...check, details: structuredClone(check.details) } : { ...check },
    ),
  };
}
