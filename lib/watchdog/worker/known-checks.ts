import type { CheckResult } from "../../index.js";
import { textFormat } from "../../serve/formats/text.js";
import { placesOf } from "../../serve/paths.js";
import { BAD_REQUEST, NOT_FOUND, type Reply } from "../../serve/reply.js";
import { findRoute, parseTarget } from "../../serve/routes.js";
import { sortByUtf8 } from "../../support/text.js";
import type { CheckNews, WorkerSettings } from "../messages.js";

/** What the main thread has said of its checks, and the replies that follow from that while it cannot be asked. */
export class KnownChecks {
  readonly #settings: WorkerSettings;
  readonly #places: ReturnType<typeof placesOf>;
  readonly #states = {
    liveness: new Map<string, CheckNews["state"]>(),
    startup: new Map<string, CheckNews["state"]>(),
  };

  constructor(settings: WorkerSettings) {
    this.#settings = settings;
    this.#places = placesOf(settings.paths);
  }

  learn({ group, name, state }: CheckNews): void {
    if (state === "removed") this.#states[group].delete(name);
    else this.#states[group].set(name, state);
  }

  isLiveness(url: string): boolean {
    return findRoute(this.#places, url)?.route.group === "liveness";
  }

  replyTo(url: string, isStallTooLong: boolean): Reply {
    const found = findRoute(this.#places, url);
    if (!found) return NOT_FOUND;
    const { group, isAlsoStartup, actuator } = found.route;
    // Actuator's paths take no query.
    const target = parseTarget(actuator ? "" : found.rest);
    if (!target) return BAD_REQUEST;

    const own = group === "readiness" ? [] : this.#failing(group, target);
    const ofStartup = isAlsoStartup ? this.#failing("startup", target) : undefined;
    if (!own && !ofStartup) return NOT_FOUND;
    const failing = [...(own ?? []), ...(ofStartup ?? [])];
    if (isStallTooLong || group === "readiness") failing.push("event-loop");
    const checks = sortByUtf8(failing, String).map((name): CheckResult => ({ name, status: "fail" }));
    const status = checks.length > 0 ? "fail" : "pass";
    const view = {
      endpoint: this.#settings.names[group],
      info: {},
      verbose: false,
      unknownExcludes: [],
      calledAt: () => undefined,
      isTrusted: () => false,
    };
    const failureStatus = actuator ? 503 : this.#settings.failureStatuses[group];
    return {
      status: status === "fail" ? failureStatus : 200,
      type: textFormat.type,
      body: textFormat.root({ status, checks }, view),
    };
  }

  /** Undefined if the target names a check that there is not. */
  #failing(group: CheckNews["group"], { check, exclude }: NonNullable<ReturnType<typeof parseTarget>>) {
    const states = this.#states[group];
    // Liveness gets the benefit of the doubt, but a start-up check must have had its result.
    const fails = (state: string) => state === "fail" || (state === "no result" && group === "startup");
    if (check === "")
      return [...states].filter(([name, state]) => fails(state) && !exclude?.has(name)).map(([name]) => name);
    const state = states.get(check) ?? (states.size === 0 && check === "ping" ? "pass" : undefined);
    return state && (fails(state) || state === "fails, but is optional" ? [check] : []);
  }
}
