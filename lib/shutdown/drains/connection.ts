import type { ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { Work } from "../work.js";
import type { CutOff } from "./drain.js";
import { closeGently, sayClose } from "./last-response.js";

/** What the drain knows of one HTTP/1 connection. */
export class Connection {
  readonly #socket: Socket;
  /** Oldest first. There are several only if the client pipelines. */
  readonly #unfinished: ServerResponse[] = [];
  #bytesReadWhenIdle = 0;
  #hasLastResponse = false;
  #graceMs: number | undefined;
  #graceTimer: NodeJS.Timeout | undefined;

  constructor(socket: Socket, work: Work) {
    this.#socket = socket;
    socket.once("close", () => {
      clearTimeout(this.#graceTimer);
      for (const response of this.#unfinished) if (!response.writableEnded) work.awaitHandler(response);
    });
  }

  /** Whether a response has been told to close the connection. A request behind it could never be answered. */
  get hasLastResponse(): boolean {
    return this.#hasLastResponse;
  }

  /** Bytes with no response to them are a request still arriving, or an upgraded protocol. */
  get #isIdle(): boolean {
    return this.#unfinished.length === 0 && this.#socket.bytesRead === this.#bytesReadWhenIdle;
  }

  /** Does nothing if it has the response already. */
  serve(response: ServerResponse): void {
    if (this.#unfinished.at(-1) === response) return;
    this.#unfinished.push(response);
    response.on("finish", this.#onFinish);
  }

  /** Lets the client close first. If we closed, it might be writing its next request at that moment. */
  askToClose(): void {
    const newest = this.#unfinished.at(-1);
    if (!newest || newest.headersSent || this.#hasLastResponse) return;
    this.#hasLastResponse = true;
    sayClose(newest);
    closeGently(this.#socket, newest.req);
  }

  /** The grace starts anew after a response, which may have promised keep-alive before the drain began. */
  closeWhenIdle(graceMs: number): void {
    this.#graceMs = graceMs;
    clearTimeout(this.#graceTimer);
    // The immediate lets Node read a request that is already waiting on the socket.
    const close = () => setImmediate(() => this.#isIdle && !this.#hasLastResponse && this.#socket.destroy());
    if (!this.#socket.destroyed) this.#graceTimer = setTimeout(close, graceMs);
  }

  /** An idle connection loses nothing, nor does one that has had its last response. */
  cutOff(count: CutOff): void {
    if (this.#socket.destroyed) return;
    if (this.#unfinished.length > 0) count.requests += this.#unfinished.length;
    else if (!this.#isIdle && !this.#socket.writableEnded) count.otherConnections++;
    this.#socket.destroy();
  }

  // Responses finish in order. One listener for them all spares each request a closure.
  readonly #onFinish = (): void => {
    const request = this.#unfinished.shift()?.req;
    // A reply can go out before the request's body is all in.
    if (request?.complete === false) request.once("end", this.#becomeIdle);
    else this.#becomeIdle();
  };

  readonly #becomeIdle = (): void => {
    if (this.#unfinished.length > 0) return;
    this.#bytesReadWhenIdle = this.#socket.bytesRead;
    if (this.#graceMs !== undefined) this.closeWhenIdle(this.#graceMs);
  };
}
