import { IncomingMessage } from "node:http";
import { Socket } from "node:net";
import type { Probe } from "./endpoint.js";
import { headersOf, NOT_FOUND, type Reply } from "./reply.js";
import { dispatch, type Mount } from "./routes.js";
import type { FetchHandler } from "./types.js";

export function fetchHandler(mounts: readonly Mount[]): FetchHandler {
  return async (request) => {
    const { pathname, search } = new URL(request.url);
    const url = pathname + search;
    const answer = await new Promise<Reply>((reply) => {
      const accept = request.headers.get("accept") ?? undefined;
      const probe: Probe = { accept, req: undefined, asMessage: () => toMessage(request, url), reply };
      if (!dispatch(mounts, url, probe)) reply(NOT_FOUND);
    });
    const body = request.method === "HEAD" ? null : answer.body;
    return new Response(body, { status: answer.status, headers: headersOf(answer) });
  };
}

/** One `exposeErrors` predicate then serves both adapters. */
function toMessage({ method, headers }: Request, url: string): IncomingMessage {
  return Object.assign(new IncomingMessage(new Socket()), {
    method,
    url,
    headers: Object.fromEntries(headers),
  });
}
