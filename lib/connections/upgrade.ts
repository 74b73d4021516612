import type { IncomingMessage } from "node:http";
import type { Socket } from "node:net";
import { dropLaterWrites } from "../patches/replies.js";
import { CLOSE_REPLY_WAIT_MS } from "../shutdown/times.js";
import { CLOSING, type Unfinished } from "./unfinished.js";

/** A WebSocket's close frame, with code 1001: "going away". */
const GOING_AWAY_FRAME = Uint8Array.of(0x88, 2, 0x03, 0xe9);

/** A connection that has asked for another protocol. */
export class Upgrade {
  readonly #socket: Socket;
  readonly #isWebSocket: boolean;
  readonly #request: Unfinished;
  readonly #bytesWrittenBefore: number;
  #isProxied = false;

  constructor({ socket, method, url, headers }: IncomingMessage) {
    this.#socket = socket;
    this.#isWebSocket = headers.upgrade?.toLowerCase() === "websocket";
    const req = { method, url, headers: {}, httpVersionMajor: 1 };
    this.#request = { kind: "request", req, since: performance.now() };
    this.#bytesWrittenBefore = socket.bytesWritten;
    socket.on("pipe", (source) => {
      this.#isProxied ||= "remoteAddress" in source;
    });
  }

  get unfinished(): Unfinished {
    if (this.#socket.writableEnded) return CLOSING;
    if (this.#socket.bytesWritten === this.#bytesWrittenBefore) return this.#request;
    return this.#isWebSocket ? { kind: "endless", end: () => this.#sayGoodbye() } : { kind: "tunnel" };
  }

  #sayGoodbye(): void {
    const socket = this.#socket;
    // A proxy may be in the middle of a frame, and ours would become a part of that message.
    if (this.#isProxied) socket.end();
    else socket.end(GOING_AWAY_FRAME);
    dropLaterWrites(socket);
    const timer = setTimeout(() => socket.destroy(), CLOSE_REPLY_WAIT_MS).unref();
    socket.once("close", () => clearTimeout(timer)).resume();
  }
}
