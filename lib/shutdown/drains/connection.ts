import type { ServerResponse } from "node:http";
import type { Socket } from "node:net";

/** What the drain knows of one client connection. */
export class Connection {
  readonly socket: Socket;
  /** The newest unfinished response. With pipelining, the older ones go out before it. */
  #response: ServerResponse | undefined;
  #bytesReadWhenIdle = 0;
  #graceMs: number | undefined;
  #graceTimer: NodeJS.Timeout | undefined;

  constructor(socket: Socket) {
    this.socket = socket;
    socket.once("close", () => clearTimeout(this.#graceTimer));
  }

  /** Bytes with no response to them are a request still arriving, or an upgraded protocol. */
  get isIdle(): boolean {
    return !this.#response && this.socket.bytesRead === this.#bytesReadWhenIdle;
  }

  get isResponding(): boolean {
    return this.#response !== undefined;
  }

  serve(response: ServerResponse): void {
    this.#response = response;
    const becomeIdle = () => {
      if (this.#response !== response) return;
      this.#response = undefined;
      this.#bytesReadWhenIdle = this.socket.bytesRead;
      if (this.#graceMs !== undefined) this.closeWhenIdle(this.#graceMs);
    };
    // A reply can go out before the request's body is all in.
    response.once("close", () =>
      response.req.complete ? becomeIdle() : response.req.once("end", becomeIdle),
    );
  }

  /** Lets the client close first: only then can it not be writing a request as the socket closes. */
  askToClose(): void {
    if (this.#response?.headersSent === false) this.#response.setHeader("Connection", "close");
  }

  /** The grace starts anew after a response, which may have promised keep-alive before the drain began. */
  closeWhenIdle(graceMs: number): void {
    this.#graceMs = graceMs;
    clearTimeout(this.#graceTimer);
    // The immediate lets Node read a request that is already waiting on the socket.
    const close = () => setImmediate(() => this.isIdle && this.socket.destroy());
    if (!this.socket.destroyed) this.#graceTimer = setTimeout(close, graceMs);
  }
}
