// Tells the requests of a service's callers from those of the machines that only watch it.
import { maskAndCut } from "../log/errors.js";
import { maskPath } from "../log/mask.js";
import { sharedOn } from "../support/process.js";

/** What HTTP/1 and HTTP/2 requests have in common. Express keeps the URL as it came in `originalUrl`. */
export interface RequestLike {
  readonly method?: string | undefined;
  readonly url?: string | undefined;
  readonly originalUrl?: string;
  readonly headers: { readonly "user-agent"?: string | string[] | undefined };
  readonly httpVersionMajor: number;
  readonly stream?: object;
}

const ANSWERED = Symbol.for("kube-healthz.answered");
const PROBE_SERVER = Symbol.for("kube-healthz.probe-server");
const HEALTH_CHECKER = /^((kube-probe|ELB-HealthChecker|GoogleHC)\/|Envoy\/HC)/;
const GRPC_HEALTH = "/grpc.health.v1.Health/";
const MAX_FETCH_PATHS = 100;
const MAX_PATH_BYTES = 256;

const fetchPaths = () => sharedOn(process, "fetch-paths", () => new Set<string>());
const pathOf = ({ originalUrl, url = "" }: RequestLike) => (originalUrl ?? url).replace(/[?#].*/s, "");

/** An HTTP/2 request is seen both as a stream and as a request object. The stream is what they share. */
const identityOf = (request: RequestLike) => (request.httpVersionMajor === 2 && request.stream) || request;

/** The kubelet, and the health checkers of Envoy and of AWS's and Google's balancers. */
export function isHealthChecker(userAgent: unknown): boolean {
  return typeof userAgent === "string" && HEALTH_CHECKER.test(userAgent);
}

/** Marks a server of `health.listen`, which no stop drains. */
export function noteProbeServer<Server extends object>(server: Server): Server {
  return Object.assign(server, { [PROBE_SERVER]: true });
}

export const isProbeServer = (server: object): boolean => PROBE_SERVER in server;

export function noteAnswered(request: RequestLike): void {
  (identityOf(request) as Record<symbol, boolean>)[ANSWERED] = true;
}

/** A fetch handler never sees the server's own request, so it can only tell which path it serves. */
export function noteAnsweredPath(path: string): void {
  if (fetchPaths().size < MAX_FETCH_PATHS) fetchPaths().add(path);
}

/** Whether one of our handlers has taken it. Behind asynchronous middleware that is sure only once it has ended. */
export function wasAnswered(request: RequestLike): boolean {
  return ANSWERED in identityOf(request) || fetchPaths().has(pathOf(request));
}

export function isProbe(request: RequestLike): boolean {
  return (
    isHealthChecker(request.headers["user-agent"]) ||
    pathOf(request).startsWith(GRPC_HEALTH) ||
    wasAnswered(request)
  );
}

/** Fit for a log: with no query, masked and short. */
export function loggablePath(request: RequestLike): string {
  return maskAndCut(maskPath(pathOf(request)), MAX_PATH_BYTES);
}

/** Marks the socket of a request that we have made up, which no drain should follow. */
export const TRIAL_SOCKET = Symbol.for("kube-healthz.trial-socket");

const LOOPBACK = /^(::1$|(::ffff:)?127\.)/i;

export const isLoopback = (address: string | undefined): boolean => LOOPBACK.test(address ?? "");
