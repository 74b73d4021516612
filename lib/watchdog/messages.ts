// What the main thread and the worker tell each other.
import type { IncomingHttpHeaders, OutgoingHttpHeaders } from "node:http";
import type { Health, Status } from "../index.js";

export interface WorkerSettings {
  readonly port: number;
  readonly host: string | undefined;
  readonly maxStallMs: number;
  readonly traceAfterMs: number | false;
  readonly paths: Health["paths"];
  /** The names of the three Handlers, for the last line of a reply. */
  readonly names: Readonly<Record<Group, string>>;
  /** One counter in shared memory, which the main thread raises at each heartbeat. */
  readonly heartbeats: Int32Array;
}

export type Group = "liveness" | "readiness" | "startup";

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
  readonly state: Status | "no result" | "removed";
}
