import type { IncomingMessage } from "node:http";
import type { CheckResult, Report } from "../engine/types.js";
import type { ServiceInfo } from "./types.js";

/** A request and the way to answer it, whichever kind of server it came through. */
export interface Probe {
  readonly accept: string | undefined;
  readonly userAgent: string | undefined;
  /** For the checks. */
  readonly req: IncomingMessage | undefined;
  /** For `exposeErrors`, which needs a message even from a server that has none. */
  asMessage(): IncomingMessage;
  /** The absolute URL that the routes' paths are relative to, with no trailing slash. */
  baseUrl(): string;
  reply(reply: Reply): void;
}

export interface Reply {
  readonly status: number;
  readonly type: string;
  readonly body: string;
}

/** One media type's way to render results. */
export interface Format {
  readonly type: string;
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
  /** When a check's last call ended, by `performance.now()`. */
  calledAt(name: string): number | undefined;
  /** Whether this caller may see reasons and details. */
  isTrusted(): boolean;
}

export const TEXT_TYPE = "text/plain; charset=utf-8";
export const WITHHELD = "reason withheld";
export const NOT_FOUND: Reply = { status: 404, type: TEXT_TYPE, body: "404 page not found\n" };
export const BAD_REQUEST: Reply = { status: 400, type: TEXT_TYPE, body: "400 Bad Request" };

export function headersOf({ type, body }: Reply): Record<string, string> {
  return {
    "Content-Type": type,
    // Nearly every reply is "ok", and measuring it is a call into C++.
    "Content-Length": body === "ok" ? "2" : `${Buffer.byteLength(body)}`,
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
  };
}

/** The same probe, but its reply goes to a function. */
export const replyingTo = (reply: Probe["reply"], probe: Probe): Probe =>
  Object.create(probe, { reply: { value: reply } });
