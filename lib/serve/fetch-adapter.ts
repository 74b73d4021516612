import type { IncomingMessage } from "node:http";
import { noteAnsweredPath } from "./callers.js";
import { headersOf, NOT_FOUND, type Probe, type Reply } from "./reply.js";
import { findRoute, type Route } from "./routes.js";
import type { FetchHandler } from "./types.js";

export function fetchHandler(routes: readonly Route[]): FetchHandler {
  return async (request) => {
    const { origin, pathname, search } = new URL(request.url);
    const url = pathname + search;
    const found = findRoute(routes, url);
    const reply = await new Promise<Reply>((resolve) => {
      const probe: Probe = {
        accept: request.headers.get("accept") ?? undefined,
        userAgent: request.headers.get("user-agent") ?? undefined,
        req: undefined,
        asMessage: () => toMessage(request, url),
        baseUrl: () => origin,
        reply: resolve,
      };
      if (found) found.route.answer(found.rest, probe);
      else resolve(NOT_FOUND);
    });
    // With no path of its own, a mount may have cut the URL, and what is left may be a path of the application's.
    if (found?.route.path && reply !== NOT_FOUND) noteAnsweredPath(pathname);
    const body = request.method === "HEAD" ? null : reply.body;
    return new Response(body, { status: reply.status, headers: headersOf(reply) });
  };
}

/** With this, one `exposeErrors` predicate serves both adapters. */
function toMessage({ method, headers }: Request, url: string): IncomingMessage {
  const { IncomingMessage } = process.getBuiltinModule("node:http");
  const { Socket } = process.getBuiltinModule("node:net");
  return Object.assign(new IncomingMessage(new Socket()), {
    method,
    url,
    headers: Object.fromEntries(headers),
  });
}
