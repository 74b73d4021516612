// Reads what Node keeps private about a server's connections, so that nothing has to be noted for each request.
// No other file reads a private field of node:http. spec/shutdown/internals.spec.ts names any that a Node lacks.
import type { IncomingMessage, Server, ServerResponse } from "node:http";
import type { Socket } from "node:net";

interface Parser {
  readonly socket?: Socket | null;
  readonly incoming?: IncomingMessage | null;
}

type HttpSocket = Socket & { _httpMessage?: ServerResponse | null; parser?: Parser | null };
type HttpResponse = ServerResponse & { _header?: string | null };

/** The oldest response that has not finished. Those that are pipelined behind it take its place in turn. */
export const responseOn = (socket: HttpSocket) => socket._httpMessage ?? undefined;

/** The newest request, until it has been both answered and read. */
export const requestOn = (socket: HttpSocket) => socket.parser?.incoming ?? undefined;

const HEADER_LINES = { date: /^date:(.*)/im, "content-type": /^content-type:(.*)/im };

/** One header of a reply that has begun. `getHeader` misses those that were given to `writeHead`, apart from on Bun. */
export function sentHeader(response: HttpResponse, name: keyof typeof HEADER_LINES): string {
  const line = HEADER_LINES[name].exec(response._header ?? "");
  return String(line?.[1] ?? response.getHeader(name) ?? "").trim();
}

/** A server's open HTTP/1 connections. */
export const socketsOf = (server: Server) => listedSockets(server, "all");

/** Those on which a request has begun to arrive, and is not yet whole. */
export const receivingSocketsOf = (server: Server) =>
  new Set(listedSockets(server, "active").filter(({ bytesRead }) => bytesRead > 0));

/** Node's list behind `closeIdleConnections`. */
function listedSockets(server: Server, which: "all" | "active"): Socket[] {
  const key = Object.getOwnPropertySymbols(server).find(
    (each) => each.description === "http.server.connections",
  );
  const parsers: Parser[] = (key && Reflect.get(server, key)?.[which]?.()) ?? [];
  return parsers.flatMap(({ socket }) => socket ?? []);
}

/** Of every kind, handshakes too. Undefined on a runtime that cannot show its connections. */
export const connectionCountOf = (server: Server): number | undefined => Reflect.get(server, "_connections");

/** The servers and sockets that keep the process alive. */
export const activeHandles = (): { server?: unknown }[] =>
  Reflect.get(process, "_getActiveHandles")?.() ?? [];
