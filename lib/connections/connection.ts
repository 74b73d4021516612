import type { IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { closeInstead, dropLaterWrites, sayClose } from "../patches/replies.js";
import { isProbe } from "../support/callers.js";
import type { ServerState } from "./server-state.js";
import { CLOSING, deliveredBy, IDLE, type Unfinished } from "./unfinished.js";
import { Upgrade } from "./upgrade.js";

const SILENCE_MS = 1000;
// Only our half-close shows whether a caller has all of a large reply, and the stop waits for that.
const MAX_GRACE_WHILE_DELIVERING_MS = 5000;
// Node keeps each request that we refuse in memory, until the connection closes.
const MAX_REFUSED = 100;
const EVENT_STREAM = /^content-type:\s*text\/event-stream/im;

/** One HTTP/1 connection: what it is doing, and how to end it without failing a request. */
export class Connection {
  readonly #socket: Socket;
  readonly #server: ServerState;
  /** The responses that have not finished, oldest first. There are several only if the client pipelines. */
  readonly #responses: ServerResponse[] = [];
  /** "leaving": the next reply will be the last. "last reply": no further request may run. */
  #phase: "open" | "leaving" | "last reply" | "closing" = "open";
  #upgrade: Upgrade | undefined;
  /** A request that was answered before its body was all in, and whether the service still reads it. */
  #upload: { readonly request: IncomingMessage; readonly isWanted: boolean } | undefined;
  #busySince = 0;
  #bytesReadWhenIdle = 0;
  #bytesWrittenWhenIdle: number;
  #deliveredBy = 0;
  #hasEndedStream = false;
  #refused = 0;
  #graceMs: number | undefined;
  #timer: NodeJS.Timeout | undefined;

  constructor(socket: Socket, server: ServerState) {
    this.#socket = socket;
    this.#server = server;
    this.#bytesWrittenWhenIdle = socket.bytesWritten;
    server.shedding.opened(socket, () => this.leave());
  }

  /** Bytes with no response to them are a request that is still arriving. */
  get isIdle(): boolean {
    return this.#responses.length === 0 && this.#socket.bytesRead === this.#bytesReadWhenIdle;
  }

  /** Whether a slow caller may still be reading a large reply. */
  get isDelivering(): boolean {
    return performance.now() < this.#deliveredBy;
  }

  get isUpgraded(): boolean {
    return this.#upgrade !== undefined;
  }

  /** Returns whether the request may run. One behind a last reply could never be answered. */
  started(response: ServerResponse): boolean {
    const { phase, shedding, callers } = this.#server;
    if (this.#responses.at(-1) === response) return true;
    if (this.#phase === "last reply" || this.#phase === "closing") {
      if (++this.#refused > MAX_REFUSED) this.#socket.destroy();
      return false;
    }
    if (this.#responses.push(response) === 1) this.#busySince = performance.now();
    if (phase === "delay") callers.arrived(response.req, response);
    if (phase !== "serving" || this.#phase === "leaving" || shedding.whom === "everyone") this.askToClose();
    else if (shedding.whom === "failed") this.#closeIfOnlyFailed(response);
    return true;
  }

  finished(response: ServerResponse): void {
    if (this.#responses[0] !== response) return;
    // `pop` is several times quicker, and nearly always does the same.
    if (this.#responses.length === 1) this.#responses.pop();
    else this.#responses.shift();
    const { bytesWritten } = this.#socket;
    const by = deliveredBy(bytesWritten - this.#bytesWrittenWhenIdle);
    this.#bytesWrittenWhenIdle = bytesWritten;
    if (by > this.#deliveredBy) {
      this.#deliveredBy = by;
      closeInstead(this.#socket, () => this.#letCallerClose());
    }
    if (response.req.complete) this.#becomeIdle();
    else this.#awaitUpload(response.req);
  }

  upgraded(request: IncomingMessage): void {
    this.#upgrade = new Upgrade(request);
    if (this.#server.phase === "delay") this.#server.callers.arrived(request);
  }

  closed(): void {
    clearTimeout(this.#timer);
    for (const response of this.#responses)
      if (!response.writableEnded && !isEventStream(response)) this.#server.callerHungUp(response);
  }

  /** Node would destroy a connection that has been idle for `keepAliveTimeout`. Returns whether we close it instead. */
  timedOut(): boolean {
    if (!this.isIdle || !this.isDelivering) return false;
    this.#letCallerClose();
    return true;
  }

  /** The reply in progress, or else the next one, is the last. */
  leave(): void {
    if (this.#phase === "open") this.#phase = "leaving";
    this.askToClose();
  }

  /** Lets the client close first. If we closed, it might be writing its next request at that moment. */
  askToClose(): void {
    const newest = this.#responses.at(-1);
    if (!newest || newest.headersSent || this.#phase === "last reply") return;
    this.#takeNoMoreRequests();
    sayClose(newest);
  }

  /** The grace starts anew after a response, which may have promised keep-alive before the drain began. */
  closeWhenIdle(graceMs: number): void {
    this.#graceMs = graceMs;
    if (this.#phase === "closing" || this.#socket.destroyed) return;
    const close = () => this.isIdle && !this.#upgrade && !this.timedOut() && this.#destroyUnlessClosing();
    clearTimeout(this.#timer);
    const waitMs = this.isDelivering ? Math.min(graceMs, MAX_GRACE_WHILE_DELIVERING_MS) : graceMs;
    // The immediate lets Node read a request that is already waiting on the socket.
    this.#timer = setTimeout(() => setImmediate(close), waitMs).unref();
  }

  list(into: Unfinished[]): void {
    const since = this.#busySince;
    if (this.#socket.destroyed) into.push(CLOSING);
    else if (this.#upgrade) into.push(this.#upgrade.unfinished);
    else if (this.#responses.length > 0) into.push(...this.#responses.map((each) => this.#describe(each)));
    else if (this.#upload?.isWanted) into.push({ kind: "request", visit: this.#upload.request, since });
    else if (this.#phase === "closing" || this.#socket.writableEnded) into.push(CLOSING);
    else if (!this.isIdle) into.push({ kind: "connection" });
    else into.push(this.isDelivering ? CLOSING : IDLE);
  }

  #describe(response: ServerResponse): Unfinished {
    const [visit, since] = [response.req, this.#busySince];
    if (!isEventStream(response))
      return {
        kind: "request",
        visit,
        since,
        mayBeLongPoll: visit.method === "GET" && !response.headersSent,
      };
    if (response.writableEnded || this.#hasEndedStream) return CLOSING;
    const end = () => {
      this.#hasEndedStream = true;
      // Or the EventSource would come back over this very connection.
      this.#graceMs = 0;
      this.#takeNoMoreRequests();
      response.end();
      dropLaterWrites(response);
    };
    return { kind: "eventStream", visit, since, end };
  }

  #closeIfOnlyFailed(response: ServerResponse): void {
    sayClose(response, (status) => {
      const isLast =
        !isProbe(response.req) &&
        this.#server.shedding.countReply(this, status >= 500) &&
        this.#responses.at(-1) === response;
      if (isLast) this.#takeNoMoreRequests();
      return isLast;
    });
  }

  #takeNoMoreRequests(): void {
    this.#phase = "last reply";
    closeInstead(this.#socket, () => this.#letCallerClose());
  }

  #awaitUpload(request: IncomingMessage): void {
    this.#upload = {
      request,
      isWanted: request.listenerCount("data") + request.listenerCount("readable") > 0,
    };
    request.once("end", () => {
      this.#upload = undefined;
      if (this.#phase === "closing") this.#socket.end();
      this.#becomeIdle();
    });
  }

  #becomeIdle(): void {
    if (this.#responses.length === 0) {
      this.#bytesReadWhenIdle = this.#socket.bytesRead;
      if (this.#graceMs !== undefined) this.closeWhenIdle(this.#graceMs);
    }
    if (this.#server.observers.size > 0) this.#server.changed();
  }

  #destroyUnlessClosing(): void {
    if (this.#phase !== "closing") this.#socket.destroy();
  }

  /**
   * Closes our half, and waits for the caller to close its own. If we closed both while it was still sending,
   * the kernel would reset the connection, and the caller might never read its reply.
   */
  #letCallerClose(): void {
    if (this.#phase === "closing") return;
    this.#phase = "closing";
    const socket = this.#socket;
    let { bytesRead } = socket;
    const destroyIfSilent = () => {
      const awaitsUpload = this.#upload && (this.#upload.isWanted || this.#server.phase !== "closed");
      const isSilent = socket.bytesRead === bytesRead;
      if (isSilent && !awaitsUpload && !this.isDelivering) socket.destroy();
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

/** Reads Node's private copy of the head, since `getHeader` misses the headers that were given to `writeHead`. */
function isEventStream(response: ServerResponse & { _header?: string | null }): boolean {
  return response.req.method === "GET" && EVENT_STREAM.test(response._header ?? "");
}
