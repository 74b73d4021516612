// Patches single responses and sockets, each only when its connection is about to end.
import type { ServerResponse } from "node:http";
import type { Socket } from "node:net";

const CONNECTION_HEADER = /^(connection|keep-alive)$/i;
const SWITCHING_PROTOCOLS = 101;

type WriteHead = (this: ServerResponse, status: number, ...rest: unknown[]) => ServerResponse;

/** A response, an HTTP/2 stream or a socket. */
export interface Ending {
  end(...args: never[]): unknown;
}

/**
 * Makes `response` say `Connection: close` if `isLast` accepts its status, whatever the application sets.
 * `setHeader` would not do: after it, `writeHead` throws on a list of pairs and drops repeated headers.
 */
export function sayClose(response: ServerResponse, isLast = (_status: number) => true): void {
  // oxlint-disable-next-line typescript/unbound-method -- it is called with `call`
  const writeHead = response.writeHead as WriteHead;
  const closing: WriteHead = function (status, ...rest) {
    if (this.headersSent || status === SWITCHING_PROTOCOLS || !isLast(status))
      return writeHead.call(this, status, ...rest);
    this.shouldKeepAlive = false;
    this.removeHeader("keep-alive");
    const [reason, headers] = rest;
    return typeof reason === "string"
      ? writeHead.call(this, status, reason, withClose(headers))
      : writeHead.call(this, status, withClose(headers ?? reason));
  };
  response.writeHead = closing as ServerResponse["writeHead"];
}

/** Keeps the form that it is given: an object, a list of pairs, or a flat list of names and values. */
function withClose(headers: unknown): unknown {
  const isOther = (name: unknown) => !CONNECTION_HEADER.test(String(name));
  if (!Array.isArray(headers) || headers.length === 0) {
    const others = Object.entries(headers ?? {}).filter(([name]) => isOther(name));
    return Object.fromEntries([...others, ["Connection", "close"]]);
  }
  if (Array.isArray(headers[0]))
    return [...headers.filter(([name]) => isOther(name)), ["Connection", "close"]];
  return [...headers.filter((_item, index) => isOther(headers[index - (index % 2)])), "Connection", "close"];
}

/** Node calls `destroySoon` after a connection's last response. This has it call `close` instead. */
export function closeInstead(socket: Socket, close: () => void): void {
  socket.destroySoon = close;
}

/** Tells when a handler writes to, ends or destroys its response. On a closed connection, none of these emits an event. */
export function onCall(response: Ending, method: "write" | "end" | "destroy", called: () => void): void {
  const original = Reflect.get(response, method).bind(response);
  Reflect.set(response, method, (...args: unknown[]) => {
    called();
    return original(...args);
  });
}

/** The service does not know that we have ended this stream. Its next write would be an error that ends the process. */
export function dropLaterWrites(stream: Ending): void {
  const drop = (args: unknown[]) => {
    const done = args.at(-1);
    if (typeof done === "function") process.nextTick(done);
  };
  Object.assign(stream, {
    writeHead: () => stream,
    write(...args: unknown[]) {
      drop(args);
      return true;
    },
    end(...args: unknown[]) {
      drop(args);
      return stream;
    },
  });
}
