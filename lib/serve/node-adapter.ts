import type { IncomingMessage, ServerResponse } from "node:http";
import { noteAnswered } from "./callers.js";
import type { Endpoint } from "./endpoint.js";
import { headersOf, NOT_FOUND, type Probe, type Reply } from "./reply.js";
import { findRoute, type Route } from "./routes.js";
import type { Middleware } from "./types.js";

/** What Express adds to a request. */
interface ExpressRequest extends IncomingMessage {
  baseUrl?: string;
  protocol?: string;
  route?: { path?: unknown; stack?: { handle: unknown }[] };
}

export class NodeProbe implements Probe {
  readonly req: ExpressRequest;
  readonly accept: string | undefined;
  readonly userAgent: string | undefined;
  readonly #res: ServerResponse;

  constructor(req: IncomingMessage, res: ServerResponse) {
    const { headers } = req;
    this.req = req;
    this.accept = headers.accept;
    this.userAgent = headers["user-agent"];
    this.#res = res;
  }

  asMessage(): IncomingMessage {
    return this.req;
  }

  baseUrl(): string {
    const { headers, socket, baseUrl = "", protocol = "encrypted" in socket ? "https" : "http" } = this.req;
    return `${protocol}://${String(headers.host ?? headers[":authority"] ?? "localhost")}${baseUrl}`;
  }

  reply(reply: Reply): void {
    const res = this.#res;
    // Another middleware, such as a timeout, may have answered while the checks ran.
    if (res.headersSent) return;
    try {
      res.writeHead(reply.status, headersOf(reply));
      res.end(this.req.method === "HEAD" ? undefined : reply.body);
    } catch {
      // Middleware can patch `res`. Its throw would otherwise be an unhandled rejection.
      res.destroy();
    }
  }
}

/** Answers a request if it belongs to one of the routes, and returns whether it does. */
function answerProbe(routes: readonly Route[], req: IncomingMessage, res: ServerResponse): boolean {
  const found = findRoute(routes, req.url ?? "/");
  if (!found) return false;
  noteAnswered(req);
  found.route.answer(found.rest, new NodeProbe(req, res));
  return true;
}

export function nodeMiddleware(routes: readonly Route[]): Middleware {
  return (req, res, next) => {
    if (answerProbe(routes, req, res)) return;
    if (next) next();
    else new NodeProbe(req, res).reply(NOT_FOUND);
  };
}

/**
 * Serves URLs that are relative to wherever it is mounted. Under `app.get("/readyz", middleware)`
 * Express leaves the URL whole, and "readyz" would be taken for the name of a check. If there is no
 * such check, the route stands for the root.
 */
export function mountedMiddleware(endpoint: Endpoint): Middleware {
  const answer = (url: string, probe: Probe) => {
    const isRoot = endpoint.lacksCheckAt(url) && isLiteralRouteOf(middleware, probe.asMessage());
    endpoint.answer(isRoot ? url.replace(/^[^?]*/, "") : url, probe);
  };
  const middleware = nodeMiddleware([{ path: "", isExact: false, answer }]);
  return middleware;
}

function isLiteralRouteOf(middleware: Middleware, { route, url = "" }: ExpressRequest): boolean {
  // `route` stays set after an earlier route has called `next`, so ask whose it is.
  if (!route?.stack?.some(({ handle }) => handle === middleware)) return false;
  // By default Express ignores letter case and a trailing slash.
  const plain = (path: string) => path.toLowerCase().replace(/\/?(\?.*)?$/, "");
  return [route.path]
    .flat()
    .some((path) => typeof path === "string" && !/[:*?{(]/.test(path) && plain(path) === plain(url));
}
