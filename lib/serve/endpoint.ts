import type { IncomingMessage } from "node:http";
import type { CheckSet } from "../engine/check-set.js";
import type { CheckResult, Report } from "../engine/types.js";
import { isUnderKubernetes } from "../environment.js";
import { describeError, maskAndCut } from "../log/errors.js";
import { maskPath } from "../log/mask.js";
import { guarded } from "../support/events.js";
import { sharedOn } from "../support/process.js";
import { isHealthChecker, isLoopback } from "./callers.js";
import { healthJsonFormat } from "./formats/health-json.js";
import { textFormat } from "./formats/text.js";
import { BAD_REQUEST, type Format, NOT_FOUND, type Probe, type Reply, type View, WITHHELD } from "./reply.js";
import { acceptsJson, parseTarget, type Target } from "./routes.js";
import type { ServiceInfo } from "./types.js";

export type ExposeErrors = boolean | ((req: IncomingMessage) => boolean);

/** The default of a Handler: a caller on this machine, through no proxy, when this is neither production nor a pod. */
export function isDeveloper({ socket, headers }: IncomingMessage): boolean {
  const isProxied = Object.keys(headers).some((name) => /^(forwarded$|x-forwarded-|x-real-ip$)/.test(name));
  const isProduction = process.env.NODE_ENV?.trim().toLowerCase() === "production" || isUnderKubernetes();
  return isLoopback(socket.remoteAddress) && !isProxied && !isProduction;
}

export interface EndpointSettings {
  readonly failureStatus: number;
  readonly exposeErrors: ExposeErrors;
  readonly info: ServiceInfo;
}

/** A request in memory with this header asks only whether a Handler is mounted at its path. */
export const SEARCH_HEADER = "x-kube-healthz-search";

export const mountsOfProcess = () =>
  sharedOn(process, "mounts", () => ({
    /** How many Handlers have been mounted, and belong to no `createHealth`. */
    lone: 0,
    /** How many mounts have been made. A change calls for a new search. */
    made: 0,
    /** Those under way, by the value of their header. */
    searches: new Map<unknown, (found: Endpoint, check: string) => void>(),
  }));

/** Takes a probe from its URL to its reply: parse, run, render, write. */
export class Endpoint {
  readonly checks: CheckSet;
  settings: EndpointSettings;
  /** Set once a Handler has given out a way to mount it. */
  mounts: ReturnType<typeof mountsOfProcess> | undefined;
  #hasWarnedOfUnknownCheck = false;

  constructor(checks: CheckSet, settings: EndpointSettings) {
    this.checks = checks;
    this.settings = settings;
  }

  /**
   * `url` is relative to the endpoint. A promise stands between the run and the reply, so that each
   * reply is written in its own request's async context, even if the calls began in another's.
   */
  answer(url: string, probe: Probe): void {
    const target = parseTarget(url);
    if (!target) {
      probe.reply(BAD_REQUEST);
      return;
    }
    const { req, userAgent } = probe;
    const { check, exclude } = target;
    const searches = this.mounts?.searches;
    const tellSearch = searches?.size && searches.get(probe.asMessage().headers[SEARCH_HEADER]);
    const format = target.json || acceptsJson(probe.accept) ? healthJsonFormat : textFormat;
    const view = this.#viewOf(target, probe);
    if (tellSearch) {
      if (!this.lacksCheckAt(url)) tellSearch(this, check);
      probe.reply({ status: 200, type: textFormat.type, body: "ok" });
    } else if (check === "") {
      void this.checks
        .runAll({ exclude, req, userAgent, isProbe: true })
        .then((report) => probe.reply(this.#rootReply(report, format, view)));
    } else {
      if (isHealthChecker(userAgent) && !this.checks.answersFor(check)) this.#warnOfUnknownCheck(check);
      void this.checks
        .runOne(check, req)
        .then((result) => probe.reply(result ? this.#checkReply(result, format, view) : NOT_FOUND));
    }
  }

  /** Whether `answer` would give 404. */
  lacksCheckAt(url: string): boolean {
    const name = parseTarget(url)?.check;
    return !!name && !this.checks.answersFor(name);
  }

  /** Whether `exposeErrors` lets this caller see reasons and details. */
  trusts(probe: Probe): boolean {
    const expose = this.settings.exposeErrors;
    // Only `true` will do: the promise of an async predicate must not count as consent.
    return typeof expose === "function" ? guarded(() => expose(probe.asMessage())) === true : expose;
  }

  #viewOf({ verbose, exclude }: Target, probe: Probe): View {
    let isTrusted: boolean | undefined;
    return {
      endpoint: this.checks.settings.name,
      info: this.settings.info,
      verbose,
      unknownExcludes: exclude ? [...exclude].filter((name) => !this.checks.get(name)) : [],
      calledAt: (name) => this.checks.get(name)?.calledAt,
      isTrusted: () => (isTrusted ??= this.trusts(probe)),
    };
  }

  #rootReply(report: Report, format: Format, view: View): Reply {
    const status = report.status === "fail" ? this.settings.failureStatus : 200;
    return { status, type: format.type, body: format.root(report, view) };
  }

  #checkReply(result: CheckResult, format: Format, view: View): Reply {
    const reason = result.error && (view.isTrusted() ? describeError(result.error) : WITHHELD);
    const fails = result.status === "fail" || result.optional;
    const shown = fails ? { ...result, status: "fail" as const } : result;
    return {
      status: fails ? this.settings.failureStatus : 200,
      type: format.type,
      body: format.check(shown, reason, view),
    };
  }

  #warnOfUnknownCheck(name: string): void {
    if (this.#hasWarnedOfUnknownCheck) return;
    this.#hasWarnedOfUnknownCheck = true;
    const { log, name: endpoint } = this.checks.settings;
    log.warn(
      { endpoint, asked: maskAndCut(maskPath(name)), checks: this.checks.sorted.map((check) => check.name) },
      "a health checker asks for a check that does not exist, and gets 404; if that path is another Handler's, mount the longer path first",
    );
  }
}
