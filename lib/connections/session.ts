import type { Http2Stream, IncomingHttpHeaders, ServerHttp2Session, ServerHttp2Stream } from "node:http2";
import type { Socket } from "node:net";
import { dropLaterWrites, type Ending } from "../patches/replies.js";
import { isProbe, type RequestLike } from "../serve/callers.js";
import { FIRST_REQUEST_MS, HTTP2_SILENCE_MS } from "../shutdown/times.js";
import { undelivered } from "./kernel.js";
import type { ServerState } from "./server-state.js";
import { CLOSING, IDLE, RUNNING_HANDLER, type Unfinished } from "./unfinished.js";

// A caller that is shed may come straight back, and must not spin.
const MIN_AGE_MS = 2000;
const HEALTH_WATCH = "/grpc.health.v1.Health/Watch";
/** UNKNOWN, INTERNAL and UNAVAILABLE. */
const GRPC_FAILURES = [2, 13, 14];

interface Call {
  readonly req: RequestLike & { readonly headers: IncomingHttpHeaders };
  readonly since: number;
  /** What the handler calls `end` on: the stream, or the response of the "request" event. */
  response: Ending;
}

/** One session of HTTP/2 or gRPC, until its socket has closed. */
export class Session {
  readonly socket: Socket;
  readonly #session: ServerHttp2Session;
  readonly #server: ServerState;
  readonly #calls = new Map<ServerHttp2Stream, Call>();
  readonly #openedAt = performance.now();
  #shedTimer: NodeJS.Timeout | undefined;
  #lingerTimer: NodeJS.Timeout | undefined;

  constructor(session: ServerHttp2Session, server: ServerState) {
    // `session.socket` is a proxy, and is gone before the socket is. `valueOf` gives the socket itself.
    this.socket = session.socket.valueOf() as Socket;
    this.#session = session;
    this.#server = server;
    session.once("close", server.changed);
    server.shedding.opened(session, () => this.goAway());
    // Its first requests are on their way. A GOAWAY at once would refuse them.
    if (server.moment === "closing")
      this.#shedTimer = setTimeout(() => this.goAway(), FIRST_REQUEST_MS).unref();
    else if (server.shedding.whom === "everyone") this.shed();
  }

  get hasReplied(): boolean {
    return this.#calls.size === 0;
  }

  get streams(): Iterable<Http2Stream> {
    return this.#calls.keys();
  }

  /** A caller that goes leaves an end or an error behind. Its streams close only a moment later. */
  get #hasCallerLeft(): boolean {
    return this.socket.readableEnded || this.socket.errored !== null;
  }

  started(stream: ServerHttp2Stream, headers: IncomingHttpHeaders): void {
    const req = { method: headers[":method"], url: headers[":path"], headers, httpVersionMajor: 2, stream };
    const call: Call = { req, since: performance.now(), response: stream };
    if (this.#server.moment === "started") this.#server.callers.arrived(req, stream);
    this.#calls.set(stream, call);
    stream.once("close", () => {
      const { shedding } = this.#server;
      this.#calls.delete(stream);
      if (!stream.aborted) {
        if (shedding.whom === "failed" && !isProbe(req) && shedding.countReply(this, hasFailed(stream)))
          this.shed();
      } else if (!isEventStream(stream, req) && !isGrpc(headers)) {
        if (this.#session.destroyed && !this.#hasCallerLeft)
          this.#server.closedByOwnCode(call.response, describe(stream, call, this.socket));
        else this.#server.callerHungUp(call.response, req);
      }
      this.#lingerIfDone();
      this.#server.changed();
    });
  }

  /** The "request" event has wrapped this stream in a response. */
  answeredThrough(stream: ServerHttp2Stream, response: Ending): void {
    const call = this.#calls.get(stream);
    if (call) call.response = response;
  }

  closed(): void {
    clearTimeout(this.#shedTimer);
    clearTimeout(this.#lingerTimer);
  }

  /** Sends GOAWAY. The open streams finish. */
  goAway(): void {
    this.#session.close();
    this.#lingerIfDone();
  }

  shed(): void {
    const waitMs = this.#openedAt + MIN_AGE_MS - performance.now();
    clearTimeout(this.#shedTimer);
    if (this.#server.shedding.whom === "nobody") return;
    if (waitMs > 0) this.#shedTimer = setTimeout(() => this.shed(), waitMs).unref();
    else this.goAway();
  }

  /** With `present`, other streams are left out, apart from those that we can end. */
  *unfinished(present?: WeakSet<object>): Generator<Unfinished> {
    const isClosing = (this.#session.closed || this.#session.destroyed) && !this.socket.destroyed;
    if (this.#calls.size === 0 && (!present || present.has(this))) yield isClosing ? CLOSING : IDLE;
    for (const [stream, call] of this.#calls) {
      const item = this.#hasCallerLeft ? RUNNING_HANDLER : describe(stream, call, this.socket);
      if (!present || present.has(stream) || item.end) yield item;
    }
  }

  destroy(): void {
    this.socket.destroy();
    this.#session.destroy();
  }

  /**
   * After GOAWAY and the last stream, Node waits for ever for the peer to close, and one whose machine has gone never
   * does. But if we closed while a caller was still reading, its next ping would bring a reset.
   */
  #lingerIfDone(): void {
    if (!this.#session.closed || this.#calls.size > 0 || this.socket.destroyed) return;
    const { bytesRead, localPort, remotePort } = this.socket;
    const hangUpIfSilent = async () => {
      const isOwed = (await undelivered()).some(
        (row) => row.localPort === localPort && row.remotePort === remotePort,
      );
      // Streams that began before we knew of the session keep it from being destroyed.
      if (this.#session.destroyed && !isOwed && this.socket.bytesRead === bytesRead) this.socket.destroy();
      else this.#lingerIfDone();
    };
    clearTimeout(this.#lingerTimer);
    this.#lingerTimer = setTimeout(() => void hangUpIfSilent(), HTTP2_SILENCE_MS).unref();
  }
}

function describe(stream: ServerHttp2Stream, { req, since, response }: Call, socket: Socket): Unfinished {
  if (req.url === HEALTH_WATCH && !stream.closed) return { kind: "endless", end: () => stream.close() };
  if (!isEventStream(stream, req)) {
    // grpc-js sends no headers until the first message, so a silent stream looks just like a slow call.
    const mayNeverEnd = isGrpc(req.headers) || (req.method === "GET" && !stream.headersSent);
    return { kind: "request", req, since, mayNeverEnd };
  }
  if (stream.writableEnded) return CLOSING;
  const end = () => {
    response.end();
    dropLaterWrites(response);
  };
  return { kind: "eventStream", req, since, end, breakOff: () => socket.destroy() };
}

const isGrpc = (headers: IncomingHttpHeaders) =>
  headers["content-type"]?.startsWith("application/grpc") ?? false;

function isEventStream(stream: ServerHttp2Stream, { method }: RequestLike): boolean {
  const isItsType = ([name, value]: [string, unknown]) =>
    name.toLowerCase() === "content-type" && /^\s*text\/event-stream/i.test(String(value));
  return method === "GET" && stream.headersSent && Object.entries(stream.sentHeaders).some(isItsType);
}

function hasFailed({ sentHeaders, sentTrailers }: ServerHttp2Stream): boolean {
  const grpcStatus = sentTrailers?.["grpc-status"] ?? sentHeaders?.["grpc-status"];
  return Number(sentHeaders?.[":status"]) >= 500 || GRPC_FAILURES.includes(Number(grpcStatus));
}
