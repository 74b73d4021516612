import type { IncomingMessage } from "node:http";
import type { CheckSet } from "../engine/check-set.js";
import { describeError, guarded } from "../support/errors.js";
import type { View } from "./formats/format.js";
import { healthJsonFormat } from "./formats/health-json.js";
import { textFormat } from "./formats/text.js";
import { BAD_REQUEST, NOT_FOUND, type Probe, type Reply, WITHHELD } from "./reply.js";
import { acceptsJson, parseTarget, type Target } from "./target.js";
import type { ServiceInfo } from "./types.js";

export type ExposeErrors = boolean | ((req: IncomingMessage) => boolean);

export interface EndpointSettings {
  readonly failureStatus: number;
  readonly exposeErrors: ExposeErrors;
  readonly info: ServiceInfo;
}

/** Takes a probe from its URL to its reply: parse, run, render. An adapter then writes it. */
export class Endpoint {
  readonly checks: CheckSet;
  readonly settings: EndpointSettings;

  constructor(checks: CheckSet, settings: EndpointSettings) {
    this.checks = checks;
    this.settings = settings;
  }

  /** `url` is relative to the endpoint. */
  async answer(url: string, probe: Probe): Promise<Reply> {
    const target = parseTarget(url);
    if (!target) return BAD_REQUEST;
    const format = target.json || acceptsJson(probe.accept) ? healthJsonFormat : textFormat;
    const options = { exclude: target.exclude, req: probe.req, timed: format.showsDurations };
    const view = this.#view(target, probe);

    if (target.check === "") {
      const report = await this.checks.runAll(options);
      const status = report.status === "fail" ? this.settings.failureStatus : 200;
      return { status, type: format.type, body: format.root(report, view) };
    }

    const result = await this.checks.runOne(target.check, { ...options, exclude: undefined });
    if (!result) return NOT_FOUND;
    const reason = result.error && (view.isTrusted() ? describeError(result.error) : WITHHELD);
    const status = result.error ? this.settings.failureStatus : 200;
    return { status, type: format.type, body: format.check(result, reason, view) };
  }

  /** Whether `exposeErrors` lets this caller see reasons and details. */
  trusts(probe: Probe): boolean {
    const expose = this.settings.exposeErrors;
    // Only `true` will do: the promise of an async predicate must not count as consent.
    return typeof expose === "function" ? guarded(() => expose(probe.asMessage())) === true : expose;
  }

  #view({ verbose, exclude }: Target, probe: Probe): View {
    let isTrusted: boolean | undefined;
    return {
      endpoint: this.checks.settings.name,
      info: this.settings.info,
      verbose,
      unknownExcludes: exclude ? [...exclude].filter((name) => !this.checks.get(name)) : [],
      isTrusted: () => {
        isTrusted ??= this.trusts(probe);
        return isTrusted;
      },
    };
  }
}
