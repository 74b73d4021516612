// Patches `IncomingMessage.prototype.pipe`, to know a proxy's requests. Once a pipe has ended, Node keeps no trace of it.
import type { IncomingMessage } from "node:http";
import type { Readable } from "node:stream";
import { sharedOn } from "../support/process.js";

/** From the first call on, this holds each request whose body is piped into an outgoing request. */
export function proxiedRequests(): WeakSet<object> {
  const { prototype } = process.getBuiltinModule("node:http").IncomingMessage;
  return sharedOn(prototype, "proxied-requests", () => {
    const proxied = new WeakSet<object>();
    prototype.pipe = function (this: IncomingMessage, destination, options) {
      // Not into a file or a parser: after such an upload, the handler has yet to do its own work.
      if ("setHeader" in destination) proxied.add(this);
      // Looked up each time, since tracing may patch it later.
      const readable = Object.getPrototypeOf(prototype) as Readable;
      return readable.pipe.call(this, destination, options) as typeof destination;
    };
    return proxied;
  });
}
