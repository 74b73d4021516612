import type { CheckResult, Report } from "../../engine/types.js";
import type { ServiceInfo } from "../types.js";

/** One media type's way to render results. */
export interface Format {
  readonly type: string;
  readonly showsDurations: boolean;
  root(report: Report, view: View): string;
  /** `reason` is undefined if the check passes. */
  check(result: CheckResult, reason: string | undefined, view: View): string;
}

/** What a format needs to know besides the results. */
export interface View {
  readonly endpoint: string;
  readonly info: ServiceInfo;
  readonly verbose: boolean;
  /** The names that the request excludes and no check has. */
  readonly unknownExcludes: readonly string[];
  /** Whether this caller may see reasons and details. */
  isTrusted(): boolean;
}
