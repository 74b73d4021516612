// Tells what an open HTTP/1 response is: an ordinary reply, an event stream, or a poll of socket.io.
import type { ServerResponse } from "node:http";
import { guarded } from "../log/errors.js";
import { sentHeader } from "../patches/node-internals.js";
import { dropLaterWrites } from "../patches/replies.js";
import type { Unfinished } from "./unfinished.js";

const ENGINE_IO_POLL = /^(?=.*[?&]transport=polling\b)(?=.*[?&]sid=).*[?&]EIO=([34])\b/;
/** The packet that closes a transport, in each version of the protocol. The client then connects again. */
const ENGINE_IO_CLOSE = { 3: "1:1", 4: "1" };
// A Date header is cut to the second.
const DATE_PRECISION_MS = 1000;

function isEventStream(response: ServerResponse): boolean {
  const hasItsType = () => /^text\/event-stream/i.test(sentHeader(response, "content-type"));
  return response.req.method === "GET" && response.headersSent && hasItsType();
}

/** The latest time, by `performance.now()`, at which the reply can have begun. Infinity if its head does not tell. */
export function datedAt(response: ServerResponse): number {
  const date = Date.parse(sentHeader(response, "date"));
  return date ? performance.now() - (Date.now() - date) + DATE_PRECISION_MS : Infinity;
}

/** `beforeEnd` runs if we end the response ourselves. */
export function describeReply(response: ServerResponse, since: number, beforeEnd: () => void): Unfinished {
  const visit = response.req;
  const endWith = (lastWords?: string) => () => {
    beforeEnd();
    response.end(lastWords);
    dropLaterWrites(response);
  };
  if (isEventStream(response)) {
    // A reply that has no chunks ends with its connection, so only a reset shows that it was cut. TLS has none.
    const reset = () => !response.chunkedEncoding && guarded(() => visit.socket.resetAndDestroy());
    return {
      kind: "eventStream",
      visit,
      since,
      end: endWith(),
      breakOff: () => reset() || visit.socket.destroy(),
    };
  }
  const mayNeverEnd = visit.method === "GET" && !response.headersSent;
  const version = mayNeverEnd && (ENGINE_IO_POLL.exec(visit.url ?? "")?.[1] as "3" | "4" | undefined);
  return version
    ? { kind: "endless", end: endWith(ENGINE_IO_CLOSE[version]) }
    : { kind: "request", visit, since, mayNeverEnd };
}
