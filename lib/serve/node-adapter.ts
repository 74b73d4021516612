import type { IncomingMessage, ServerResponse } from "node:http";
import type { Interceptor } from "../support/intercept.js";
import type { Endpoint } from "./endpoint.js";
import { headersOf, NOT_FOUND, type Probe, type Reply } from "./reply.js";
import { dispatch, type Route } from "./routes.js";
import type { Middleware } from "./types.js";

/** What Express adds to a request. */
interface ExpressRequest extends IncomingMessage {
  baseUrl?: string;
  protocol?: string;
  route?: { path?: unknown; stack?: { handle: unknown }[] };
}

class NodeProbe implements Probe {
  readonly req: ExpressRequest;

  constructor(req: IncomingMessage) {
    this.req = req;
  }

  get accept(): string | undefined {
    return this.req.headers.accept;
  }

  asMessage(): IncomingMessage {
    return this.req;
  }

  baseUrl(): string {
    const { headers, socket, baseUrl = "", protocol = "encrypted" in socket ? "https" : "http" } = this.req;
    return `${protocol}://${String(headers.host ?? headers[":authority"] ?? "localhost")}${baseUrl}`;
  }
}

/** Answers a request if it belongs to one of the routes, and returns whether it does. */
export function answerProbes(routes: readonly Route[]): Interceptor {
  return (req, res) => {
    const answer = dispatch(routes, req.url ?? "/", new NodeProbe(req));
    // A continuation runs in this request's async context, even if the calls began in another's.
    void answer?.then((reply) => write(reply, req, res));
    return answer !== undefined;
  };
}

export function nodeMiddleware(routes: readonly Route[]): Middleware {
  const answered = answerProbes(routes);
  return (req, res, next) => {
    if (answered(req, res)) return;
    if (next) next();
    else write(NOT_FOUND, req, res);
  };
}

/**
 * Serves URLs that are relative to wherever it is mounted. Under `app.get("/readyz", middleware)`
 * Express leaves the URL whole, and "readyz" would be taken for the name of a check. If there is no
 * such check, the route stands for the root.
 */
export function mountedMiddleware(endpoint: Endpoint): Middleware {
  const answerOnRoute = async (url: string, probe: Probe) => {
    const reply = await endpoint.answer(url, probe);
    const isRoot = reply === NOT_FOUND && isLiteralRouteOf(middleware, probe.asMessage());
    return isRoot ? endpoint.answer(url.replace(/^[^?]*/, ""), probe) : reply;
  };
  const answer = (url: string, probe: Probe) =>
    (probe.req as ExpressRequest).route ? answerOnRoute(url, probe) : endpoint.answer(url, probe);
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

function write(reply: Reply, req: IncomingMessage, res: ServerResponse): void {
  // Another middleware, such as a timeout, may have answered while the checks ran.
  if (res.headersSent) return;
  try {
    res.writeHead(reply.status, headersOf(reply));
    res.end(req.method === "HEAD" ? undefined : reply.body);
  } catch {
    // Middleware can patch `res`. Its throw would otherwise be an unhandled rejection.
    res.destroy();
  }
}
