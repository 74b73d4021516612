import type { RecentCallers } from "./callers.js";
import type { Unfinished } from "./unfinished.js";

/** A server of grpc-js, ws or socket.io. It stands on HTTP servers, and has its own way to send clients away. */
export interface ProtocolServer {
  /** Set if it has a port of its own, whose HTTP server we cannot reach. */
  readonly callers?: RecentCallers;
  beginDelay?(): void;
  /**
   * Stops listening at once, and resolves when its last client has gone. `repliesSent` resolves when no work is
   * known to owe a client a reply, or when there is no more time for that.
   */
  close(repliesSent: Promise<unknown>): Promise<void>;
  /** What it counts as until `close` has resolved. */
  readonly whileClosing: Unfinished;
  /** Destroys what is left. */
  cutOff(): void;
  uninstall(): void;
}
