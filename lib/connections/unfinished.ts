import type { Visit } from "../support/callers.js";

/** One thing that a stop may have to wait for. */
export interface Unfinished {
  readonly kind: /** An HTTP request, or a stream of HTTP/2 or gRPC. */
    | "request"
    /** A GET that is answered with `text/event-stream`. It may be finite, or may never end. */
    | "eventStream"
    /** A WebSocket, or a gRPC health Watch. It never ends by itself. */
    | "endless"
    /** An upgraded connection whose protocol we do not know. */
    | "tunnel"
    /** A connection with half a request, or a client that ws or socket.io is sending away. */
    | "connection"
    /** A grpc-js server whose `tryShutdown` has not called back. */
    | "grpcServer"
    /** A promise that was given to `track`. */
    | "tracked"
    /** A handler whose caller has hung up, or a hook. */
    | "code"
    /** A connection whose caller may still be reading its last reply, or a large one. */
    | "closing"
    /** A connection between two requests. */
    | "idle";
  readonly visit?: Visit;
  /** When its request came, by `performance.now()`. */
  readonly since?: number;
  /** A GET whose reply has not begun. */
  readonly mayBeLongPoll?: boolean;
  /** Ends an event stream or an endless one, in a way that its caller takes for a clean end. */
  readonly end?: () => void;
}

export const IDLE: Unfinished = { kind: "idle" };
export const CLOSING: Unfinished = { kind: "closing" };

const LARGE_REPLY_BYTES = 64 * 1024;
const SLOWEST_BYTES_PER_MS = 100;
// A reply has ended when the kernel has the last of it, and the kernel holds a few megabytes at most.
const MAX_DELIVERY_MS = 80_000;

/**
 * When even a slow caller will have read a reply that has just ended, or 0 for a small one. If the process
 * exits sooner, the pod's network goes, and takes with it what the kernel has not sent.
 */
export function deliveredBy(replyBytes: number): number {
  if (replyBytes <= LARGE_REPLY_BYTES) return 0;
  return performance.now() + Math.min(replyBytes / SLOWEST_BYTES_PER_MS, MAX_DELIVERY_MS);
}
