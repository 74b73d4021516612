import type { IncomingMessage, ServerResponse } from "node:http";
import type { Checks } from "../engine/types.js";
import type { Logger, NestLogger } from "../log/loggers.js";
import type { Milliseconds } from "../support/options.js";

/** Fits Express, Connect and `http.createServer`. */
export type Middleware = (req: IncomingMessage, res: ServerResponse, next?: () => void) => void;

/** Fits Hono, Next.js and other servers built on fetch's types. */
export type FetchHandler = (request: Request) => Promise<Response>;

/** What a dashboard is told about the service. Anyone who can reach a probe can read it. */
export interface ServiceInfo {
  version?: string | undefined;
  releaseId?: string | undefined;
  serviceId?: string | undefined;
  description?: string | undefined;
}

// The type of a method, which unlike that of a function also takes one whose `req` is a framework's own, such as Express's.
type Predicate = { test(req: IncomingMessage): boolean }["test"];

/** Options of `new Handler()`. */
export interface HandlerOptions {
  checks?: Checks | undefined;
  /** The word in the last line, in logs and in metrics. Default `"healthz"`. */
  name?: string | undefined;
  /** Deadline of one call of a check. Default 900, just under the kubelet's 1 s. */
  timeoutMs?: Milliseconds;
  /** Default 500. */
  failureStatus?: number | undefined;
  /**
   * Whether a check's own path, and JSON replies, show reasons and details. By default only to a
   * caller on loopback, and never in production or under Kubernetes.
   */
  exposeErrors?: boolean | Predicate | undefined;
  /** Shown at the root of JSON replies. */
  info?: ServiceInfo | undefined;
  /** Logs changes of state. Default: a pino logger on standard output. */
  logger?: Logger | NestLogger | false | undefined;
}
