import type { IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { requestOn, responseOn, sentHeader } from "../patches/node-internals.js";
import { closeInstead, dropLaterWrites, sayClose } from "../patches/replies.js";
import { isProbe } from "../serve/callers.js";
import { SILENCE_MS } from "../shutdown/times.js";
import { guarded } from "../support/events.js";
import type { ServerState } from "./server-state.js";
import { CLOSING, IDLE, RUNNING_HANDLER, type Unfinished } from "./unfinished.js";
import { Upgrade } from "./upgrade.js";

// Node keeps each request that we refuse in memory, until the connection closes.
const MAX_REFUSED = 100;
const HALF_A_REQUEST: Unfinished = { kind: "partialRequest" };

/** One HTTP/1 connection: what it is doing, and how to end it without failing a request. */
export class Connection {
  readonly #socket: Socket;
  readonly #server: ServerState;
  readonly #openedAt = performance.now();
  /** "leaving": the next reply will be the last. "last reply": no further request may run. */
  #state: "open" | "leaving" | "last reply" | "closing" = "open";
  /** The response whose end we wait for. */
  #followed: ServerResponse | undefined;
  /** The last response that we have let run. It is another than the followed one only if the client pipelines. */
  #newest: ServerResponse | undefined;
  /** What the followed response is, once its head has settled that. */
  #described: Unfinished | undefined;
  #since = 0;
  #upgrade: Upgrade | undefined;
  /** A request that was answered before its body was all in, and whether the service still reads it. */
  #upload: { readonly request: IncomingMessage; readonly isWanted: boolean } | undefined;
  #refused = 0;
  #graceMs: number | undefined;
  #timer: NodeJS.Timeout | undefined;

  constructor(socket: Socket, server: ServerState) {
    this.#socket = socket;
    this.#server = server;
    server.shedding.opened(socket, () => this.leave());
  }

  /** Whether no reply is being written, so that all which the kernel holds is the end of a finished one. */
  get hasReplied(): boolean {
    return !this.#response && !this.#upgrade;
  }

  get isIdle(): boolean {
    return this.unfinished === IDLE;
  }

  get unfinished(): Unfinished {
    const response = this.#response;
    // Its "close", from which on we follow a handler that is still at work, comes a turn later.
    if (this.#socket.destroyed) return response?.writableEnded === false ? RUNNING_HANDLER : IDLE;
    if (this.#upgrade) return this.#upgrade.unfinished;
    if (response) return this.#describe(response);
    if (this.#upload?.isWanted) return { kind: "request", req: this.#upload.request, since: this.#since };
    if (this.#state === "closing" || this.#socket.writableEnded) return CLOSING;
    return this.#server.receiving.has(this.#socket) ? HALF_A_REQUEST : IDLE;
  }

  /** Catches up with what has begun while the drain slept. */
  wake(): void {
    this.#follow();
    if (!this.#response) this.#awaitUpload(requestOn(this.#socket));
  }

  /** Returns whether the request may run. One behind a last reply could never be answered. */
  started(response: ServerResponse): boolean {
    const { moment, shedding, callers } = this.#server;
    if (this.#newest === response) return true;
    if (this.#state === "last reply" || this.#state === "closing") {
      if (++this.#refused > MAX_REFUSED) this.#socket.destroy();
      return false;
    }
    this.#follow();
    this.#newest = response;
    if (moment === "started") callers.arrived(response.req, response);
    if (moment !== undefined || this.#state === "leaving" || shedding.whom === "everyone") this.askToClose();
    else if (shedding.whom === "failed") this.#closeIfOnlyFailed(response);
    return true;
  }

  upgraded(request: IncomingMessage): void {
    this.#upgrade = new Upgrade(request);
    if (this.#server.moment === "started") this.#server.callers.arrived(request);
  }

  closed(): void {
    const response = this.#response;
    clearTimeout(this.#timer);
    this.#server.letSleep(this);
    if (!response || response.writableEnded) return;
    const request = this.#describe(response);
    if (request.kind === "eventStream") return;
    // A caller that goes leaves an end or an error behind.
    if (this.#socket.readableEnded || this.#socket.errored) this.#server.callerHungUp(response, response.req);
    else this.#server.closedByOwnCode(response, request);
  }

  /** The reply in progress, or else the next one, is the last. */
  leave(): void {
    if (this.#state === "open") this.#state = "leaving";
    this.#server.keepAwake(this);
    this.askToClose();
  }

  /** Lets the client close first. If we closed, it might be writing its next request at that moment. */
  askToClose(): void {
    const newest = this.#newest;
    if (!newest || newest.headersSent || this.#state === "last reply") return;
    this.#takeNoMoreRequests();
    sayClose(newest);
  }

  /** The grace starts anew after a response, which may have promised keep-alive before the drain began. */
  closeWhenIdle(graceMs: number): void {
    this.#graceMs = graceMs;
    if (this.#state === "closing" || this.#socket.destroyed || !this.hasReplied) return;
    const close = () => this.isIdle && this.#socket.destroy();
    clearTimeout(this.#timer);
    // The immediate lets Node read a request that is already waiting on the socket.
    this.#timer = setTimeout(() => setImmediate(close), graceMs).unref();
  }

  /** Node also gives the socket to a request that we have refused, once the last reply is out. */
  get #response(): ServerResponse | undefined {
    return this.#state === "closing" ? undefined : responseOn(this.#socket);
  }

  #follow(): void {
    const response = this.#response;
    if (!response || response === this.#followed) return;
    this.#followed = response;
    this.#described = undefined;
    // A proxy may pass on an older Date than its own, but no reply is older than its connection.
    const begunAt = response.headersSent ? Math.max(datedAt(response), this.#openedAt) : Infinity;
    this.#since = Math.min(begunAt, performance.now());
    const hasNoneBehind = (requestOn(this.#socket) ?? response.req) === response.req;
    if (hasNoneBehind) this.#newest = response;
    // This comes after Node's own listener, which hands the socket to the next response.
    response.once("finish", () => this.#finished(response));
  }

  #finished(response: ServerResponse): void {
    this.#followed = undefined;
    if (this.#newest === response) this.#newest = undefined;
    if (!response.req.complete) this.#awaitUpload(response.req);
    else if (!this.#response) this.#becomeIdle();
    if (!this.#server.isAwake) return;
    this.#follow();
    if (this.#state === "leaving" || this.#server.moment !== undefined) this.askToClose();
  }

  #describe(response: ServerResponse): Unfinished {
    const beforeEnd = () => {
      // Or its client would come back over this very connection.
      this.#graceMs = 0;
      this.#takeNoMoreRequests();
    };
    const isKnown = response === this.#followed;
    const described = (isKnown && this.#described) || describeReply(response, this.#since, beforeEnd);
    if (isKnown && response.headersSent) this.#described = described;
    return described.end && response.writableEnded ? CLOSING : described;
  }

  #closeIfOnlyFailed(response: ServerResponse): void {
    sayClose(response, (status) => {
      const isLast =
        !isProbe(response.req) &&
        this.#server.shedding.countReply(this, status >= 500) &&
        this.#newest === response;
      if (isLast) this.#takeNoMoreRequests();
      return isLast;
    });
  }

  #takeNoMoreRequests(): void {
    this.#state = "last reply";
    this.#server.keepAwake(this);
    closeInstead(this.#socket, () => this.#letCallerClose());
  }

  #awaitUpload(request: IncomingMessage | undefined): void {
    if (!request || request.complete || this.#upload?.request === request) return;
    const isWanted = request.listenerCount("data") + request.listenerCount("readable") > 0;
    this.#upload = { request, isWanted };
    request.once("end", () => {
      this.#upload = undefined;
      if (this.#state === "closing") this.#socket.end();
      this.#becomeIdle();
    });
  }

  #becomeIdle(): void {
    if (this.#graceMs !== undefined) this.closeWhenIdle(this.#graceMs);
    this.#server.changed();
  }

  /**
   * Closes our half, and waits for the caller to close its own. If we closed both while it was still sending,
   * the kernel would reset the connection, and the caller might never read its reply.
   */
  #letCallerClose(): void {
    if (this.#state === "closing") return;
    this.#state = "closing";
    this.#awaitUpload(this.#followed?.req);
    const socket = this.#socket;
    let { bytesRead } = socket;
    const destroyIfSilent = () => {
      const awaitsUpload = this.#upload && (this.#upload.isWanted || this.#server.moment !== "closing");
      if (socket.bytesRead === bytesRead && !awaitsUpload) socket.destroy();
      bytesRead = socket.bytesRead;
    };
    clearTimeout(this.#timer);
    socket.setTimeout(0);
    // The immediate lets Node read what has arrived, in case the event loop was blocked.
    this.#timer = setInterval(() => setImmediate(destroyIfSilent), SILENCE_MS).unref();
    if (!this.#upload) socket.end();
    else if (!this.#upload.isWanted) this.#upload.request.resume();
  }
}

// Tells what an open HTTP/1 response is: an ordinary reply, an event stream, or a poll of socket.io.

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
function datedAt(response: ServerResponse): number {
  const date = Date.parse(sentHeader(response, "date"));
  return date ? performance.now() - (Date.now() - date) + DATE_PRECISION_MS : Infinity;
}

/** `beforeEnd` runs if we end the response ourselves. */
function describeReply(response: ServerResponse, since: number, beforeEnd: () => void): Unfinished {
  const { req } = response;
  const endWith = (lastWords?: string) => () => {
    beforeEnd();
    response.end(lastWords);
    dropLaterWrites(response);
  };
  if (isEventStream(response)) {
    // A reply that has no chunks ends with its connection, so only a reset shows that it was cut. TLS has none.
    const reset = () => !response.chunkedEncoding && guarded(() => req.socket.resetAndDestroy());
    return {
      kind: "eventStream",
      req,
      since,
      end: endWith(),
      breakOff: () => reset() || req.socket.destroy(),
    };
  }
  const mayNeverEnd = req.method === "GET" && !response.headersSent;
  const version = mayNeverEnd && (ENGINE_IO_POLL.exec(req.url ?? "")?.[1] as "3" | "4" | undefined);
  return version
    ? { kind: "endless", end: endWith(ENGINE_IO_CLOSE[version]) }
    : { kind: "request", req, since, mayNeverEnd };
}
