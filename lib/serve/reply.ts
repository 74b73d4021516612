import type { CheckResult, Report } from "../engine/types.js";

export interface Reply {
  readonly status: number;
  readonly type: string;
  readonly body: string;
}

/** One media type's way to render results. */
export interface Format {
  readonly type: string;
  readonly showsDurations: boolean;
  root(report: Report, view: RootView): string;
  /** `reason` is undefined if the check passes. */
  check(result: CheckResult, reason: string | undefined): string;
}

export interface RootView {
  readonly endpoint: string;
  readonly verbose: boolean;
  /** Set if the request excludes names that no check has. */
  readonly warning: string | undefined;
}

export const TEXT_TYPE = "text/plain; charset=utf-8";
export const WITHHELD = "reason withheld";
export const NOT_FOUND: Reply = { status: 404, type: TEXT_TYPE, body: "404 page not found\n" };
export const BAD_REQUEST: Reply = { status: 400, type: TEXT_TYPE, body: "400 Bad Request" };

export function headersOf({ type, body }: Reply): Record<string, string> {
  return {
    "Content-Type": type,
    "Content-Length": `${Buffer.byteLength(body)}`,
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
  };
}
