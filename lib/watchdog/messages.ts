// What the main thread and the worker tell each other.
import type { IncomingHttpHeaders, OutgoingHttpHeaders } from "node:http";
import type { Health } from "../index.js";

export interface WorkerSettings {
  readonly port: number;
  readonly host: string | undefined;
  readonly maxStallMs: number;
  readonly traceAfterMs: number | false;
  readonly paths: Health["paths"];
  /** The names of the three Handlers, for the last line of a reply. */
  readonly names: Readonly<Record<"liveness" | "readiness" | "startup", string>>;
  readonly failureStatuses: Readonly<Record<"liveness" | "readiness" | "startup", number>>;
  readonly terminationLog: string | false;
  /** Shared memory, with the three slots below. */
  readonly counters: Int32Array;
}

export const HEARTBEAT_MS = 100;
/** Raised by the main thread at each heartbeat. */
export const BEATS = 0;
/** Raised at each heartbeat that came late. */
export const LATE_BEATS = 1;
/** The count of heartbeats at which a shutdown began, or 0. */
export const SHUTDOWN_BEAT = 2;

export interface RelayedRequest {
  readonly id: number;
  readonly message: {
    method: string | undefined;
    url: string | undefined;
    httpVersion: string;
    headers: IncomingHttpHeaders;
    rawHeaders: string[];
  };
  readonly socket: Record<string, string | number | undefined>;
}

export interface RelayedReply {
  readonly id: number;
  readonly status: number;
  readonly headers: OutgoingHttpHeaders;
  readonly body: string | undefined;
}

/** News of one check, so that the worker has it when the main thread can no longer be asked. */
export interface CheckNews {
  readonly group: "liveness" | "startup";
  readonly name: string;
  readonly state: "pass" | "fail" | "fails, but is optional" | "no result" | "removed";
}
