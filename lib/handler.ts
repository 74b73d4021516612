import { CheckSet } from "./engine/check-set.js";
import { checksRule, define } from "./engine/definition.js";
import { ASKED_BY } from "./engine/marks.js";
import type { Check, HandlerEvents, Report } from "./engine/types.js";
import { Log, loggerRule } from "./log/log.js";
import { Endpoint, type ExposeErrors, isDeveloper, mountsOfProcess } from "./serve/endpoint.js";
import { fetchHandler } from "./serve/fetch-adapter.js";
import { mountedMiddleware, nodeMiddleware } from "./serve/node-adapter.js";
import { pathRule, routeTo } from "./serve/routes.js";
import type { FetchHandler, HandlerOptions, Middleware } from "./serve/types.js";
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
import { ownKey, sharedOn } from "./support/process.js";

/**
 * The options that `createHealth` takes too. They have no defaults here, since those of a Health stand in for a Handler's.
 * @internal
 */
export const sharedRules = {
  timeoutMs: optional(milliseconds()),
  // The kubelet takes any status below 400 for a pass.
  failureStatus: optional(integer(400, 599)),
  exposeErrors: optional(
    rule<ExposeErrors>("true, false or a function", (value) =>
      ["boolean", "function"].includes(typeof value),
    ),
  ),
  info: optional(
    shape({
      version: optional(string),
      releaseId: optional(string),
      serviceId: optional(string),
      description: optional(string),
    }),
  ),
  logger: loggerRule,
};

const optionsRule = shape({ checks: checksRule, name: optional(printableName), ...sharedRules });
const mountRule = shape({ path: optional(pathRule, "") });
const runRule = shape({ exclude: optional(listOf(string), []) });

type Given = ReturnType<typeof optionsRule>;
type Defaults = Partial<Pick<Given, "name" | "timeoutMs" | "failureStatus" | "info">> & { log?: Log };

function settingsOf(given: Given, defaults: Defaults = {}) {
  return {
    name: given.name ?? defaults.name ?? "healthz",
    timeoutMs: given.timeoutMs ?? defaults.timeoutMs ?? 900,
    failureStatus: given.failureStatus ?? defaults.failureStatus ?? 500,
    exposeErrors: given.exposeErrors ?? isDeveloper,
    info: given.info ?? defaults.info ?? {},
    log: (given.logger === undefined && defaults.log) || new Log(given.logger),
  };
}

/** @internal */
export interface HandlerInternals {
  hasJoined: boolean;
  /** For the watchdog, which answers alone in a stall. */
  failureStatus(): number;
  /** Makes it a group of a `createHealth`, whose options stand in for those that it was not given. */
  join(defaults: Defaults): Endpoint;
}

/**
 * Undefined for anything but a Handler of this version, from the ESM or the CommonJS copy.
 * @internal
 */
export const internalsOf = (handler: unknown): HandlerInternals | undefined =>
  Object(handler)[ownKey("handler")];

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
  readonly #internals: HandlerInternals;

  constructor(options?: HandlerOptions) {
    const given = optionsRule(options, "Handler options");
    const settings = settingsOf(given);
    this.#checks = new CheckSet(settings);
    this.#endpoint = new Endpoint(this.#checks, settings);
    for (const [name, definition] of given.checks) this.#checks.add(name, definition);
    // Or a check that is removed later would stay in memory.
    given.checks.clear();

    const join = (defaults: Defaults) => {
      this.#internals.hasJoined = true;
      this.#checks.settings = this.#endpoint.settings = settingsOf(given, defaults);
      if (this.#endpoint.mounts) this.#endpoint.mounts.lone--;
      return this.#endpoint;
    };
    this.#internals = sharedOn(this, "handler", () => ({
      hasJoined: false,
      join,
      failureStatus: () => this.#endpoint.settings.failureStatus,
    }));
  }

  /** The word in the last line of a reply, in logs and in metrics. */
  get name(): string {
    return this.#checks.settings.name;
  }

  /** Without `path`, URLs are relative to the mount. With it, other URLs go to `next`, or get 404. */
  middleware(options?: { path?: string | undefined }): Middleware {
    const { path } = mountRule(options, "middleware options");
    this.#noteMount();
    return path ? nodeMiddleware([routeTo(this.#endpoint, path)]) : mountedMiddleware(this.#endpoint);
  }

  /** Serves at `path`, by default `/`. Other URLs get 404. */
  fetchHandler(options?: { path?: string | undefined }): FetchHandler {
    const { path } = mountRule(options, "fetchHandler options");
    this.#noteMount();
    return fetchHandler([routeTo(this.#endpoint, path)]);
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
  async run(options?: { exclude?: readonly string[] | undefined }): Promise<Report> {
    const exclude = new Set(runRule(options, "run options").exclude);
    const userAgent = (options as { [ASKED_BY]?: string } | undefined)?.[ASKED_BY];
    return copyOf(await this.#checks.runAll({ exclude, userAgent, isProbe: userAgent !== undefined }));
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

  /** From now on, `attach` looks for this Handler behind its paths. */
  #noteMount(): void {
    if (this.#endpoint.mounts) return;
    const mounts = mountsOfProcess();
    this.#endpoint.mounts = mounts;
    if (this.#internals.hasJoined) return;
    mounts.lone++;
    mounts.made++;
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
