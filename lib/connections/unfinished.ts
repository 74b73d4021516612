import type { RequestLike } from "../serve/callers.js";

export type Kind =
  /** An HTTP request, or a stream of HTTP/2 or gRPC. */
  | "request"
  /** A GET that is answered with `text/event-stream`. It may be finite, or may never end. */
  | "eventStream"
  /** A WebSocket, a poll of socket.io, or a gRPC health Watch. It never ends by itself. */
  | "endless"
  /** An upgraded connection whose protocol we do not know. */
  | "tunnel"
  /** A connection with half a request, or a client that ws or socket.io is sending away. */
  | "partialRequest"
  /** A grpc-js server whose `tryShutdown` has not called back. */
  | "grpcServer"
  /** A promise that was given to `track`. */
  | "tracked"
  /** A handler whose caller has hung up. */
  | "runningHandler"
  /** A hook of the shutdown. */
  | "hook"
  /** A connection that has had its last reply, and that its caller has yet to close. */
  | "closing"
  /** A connection between two requests. */
  | "idle";

/** One thing that a stop may have to wait for. */
export interface Unfinished {
  readonly kind: Kind;
  readonly req?: RequestLike;
  /** When its request came, by `performance.now()`, as far as we know. */
  readonly since?: number;
  /** A GET whose reply has not begun, or a gRPC call. Either may be waiting for something that never comes. */
  readonly mayNeverEnd?: boolean;
  /** Ends an event stream or an endless one, in a way that its caller takes for a clean end. */
  readonly end?: () => void;
  /** Ends an event stream in a way that its caller cannot take for a whole reply. */
  readonly breakOff?: () => void;
}

export const IDLE: Unfinished = { kind: "idle" };
export const CLOSING: Unfinished = { kind: "closing" };
export const RUNNING_HANDLER: Unfinished = { kind: "runningHandler" };

/** Stops at the first match. A stop looks often, and may have thousands of connections. */
export function some(
  items: Iterable<Unfinished>,
  matches: (item: Unfinished) => boolean = () => true,
): boolean {
  for (const item of items) if (matches(item)) return true;
  return false;
}
