import type { IncomingMessage } from "node:http";
import type { CheckSet } from "../engine/check-set.js";
import type { CheckResult, Report } from "../engine/types.js";
import { describeError, guarded } from "../support/errors.js";
import { sortByUtf8 } from "../support/sort.js";
import { jsonFormat } from "./formats/health-json.js";
import { goQuote } from "./formats/quote.js";
import { textFormat } from "./formats/text.js";
import { BAD_REQUEST, type Format, NOT_FOUND, type Reply, WITHHELD } from "./reply.js";
import { acceptsJson, parseTarget, type Target } from "./target.js";

export type ExposeErrors = boolean | ((req: IncomingMessage) => boolean);

/** A request and the way to answer it, whichever server it came through. */
export interface Probe {
  readonly accept: string | undefined;
  /** For the checks. */
  readonly req: IncomingMessage | undefined;
  /** For `exposeErrors`. */
  asMessage(): IncomingMessage;
  reply(reply: Reply): void;
}

/** Takes a probe from its URL to its reply: parse, run, render. */
export class Endpoint {
  readonly checks: CheckSet;
  readonly #failureStatus: number;
  readonly #exposeErrors: ExposeErrors;

  constructor(checks: CheckSet, failureStatus: number, exposeErrors: ExposeErrors) {
    this.checks = checks;
    this.#failureStatus = failureStatus;
    this.#exposeErrors = exposeErrors;
  }

  /** `url` is relative to the endpoint. */
  answer(url: string, probe: Probe): void {
    const target = parseTarget(url);
    const format = target?.json || acceptsJson(probe.accept) ? jsonFormat : textFormat;
    if (!target) probe.reply(BAD_REQUEST);
    else if (target.check === "") this.#answerRoot(target, format, probe);
    else this.#answerCheck(target.check, format, probe);
  }

  #answerRoot(target: Target, format: Format, probe: Probe): void {
    const view = { endpoint: this.checks.name, verbose: target.verbose, warning: this.#warning(target) };
    const done = (report: Report) => {
      const status = report.status === "fail" ? this.#failureStatus : 200;
      probe.reply({ status, type: format.type, body: format.root(report, view) });
    };
    this.checks.runAll({ exclude: target.exclude, req: probe.req, timed: format.showsDurations, done });
  }

  #answerCheck(name: string, format: Format, probe: Probe): void {
    const done = ({ checks }: Report) => {
      const result = checks[0] as CheckResult;
      const reason = result.status === "pass" ? undefined : this.#reason(result, probe);
      const status = reason === undefined ? 200 : this.#failureStatus;
      probe.reply({ status, type: format.type, body: format.check(result, reason) });
    };
    const request = { exclude: undefined, req: probe.req, timed: format.showsDurations, done };
    if (!this.checks.runOne(name, request)) probe.reply(NOT_FOUND);
  }

  #warning({ exclude }: Target): string | undefined {
    const unknown = exclude && [...exclude].filter((name) => !this.checks.has(name));
    if (!unknown?.length) return undefined;
    const names = sortByUtf8(unknown, (name) => name).map(goQuote);
    return `some health checks cannot be excluded: no matches for ${names.join(",")}`;
  }

  #reason({ error }: CheckResult, probe: Probe): string {
    const expose = this.#exposeErrors;
    // Only `true` will do: the promise of an async predicate must not count as consent.
    const exposed = typeof expose === "function" ? guarded(() => expose(probe.asMessage())) === true : expose;
    return exposed ? describeError(error) : WITHHELD;
  }
}
