import type { IncomingMessage, ServerResponse } from "node:http";
import type { Probe } from "./endpoint.js";
import { headersOf, NOT_FOUND, type Reply } from "./reply.js";
import { dispatch, type Mount } from "./routes.js";
import type { Middleware } from "./types.js";

class NodeProbe implements Probe {
  readonly req: IncomingMessage;
  readonly #res: ServerResponse;

  constructor(req: IncomingMessage, res: ServerResponse) {
    this.req = req;
    this.#res = res;
  }

  get accept(): string | undefined {
    return this.req.headers.accept;
  }

  asMessage(): IncomingMessage {
    return this.req;
  }

  reply(reply: Reply): void {
    const res = this.#res;
    // Another middleware, such as a timeout, may have answered while the checks ran.
    if (res.headersSent) return;
    try {
      res.writeHead(reply.status, headersOf(reply));
      res.end(this.req.method === "HEAD" ? undefined : reply.body);
    } catch {
      // Middleware can patch `res`. Its throw must not reach the other probes that share these calls.
      res.destroy();
    }
  }
}

export function nodeMiddleware(mounts: readonly Mount[]): Middleware {
  return (req, res, next) => {
    const probe = new NodeProbe(req, res);
    if (dispatch(mounts, req.url ?? "/", probe)) return;
    if (next) next();
    else probe.reply(NOT_FOUND);
  };
}
