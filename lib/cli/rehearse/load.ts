import http from "node:http";
import https from "node:https";
import type { Socket } from "node:net";
import { setTimeout as sleep, setImmediate as turn } from "node:timers/promises";
import type { Settings } from "./settings.js";

const REST_MS = 500;
// Together, the clients that do not keep their connection open about 500 a second at most, or ports would run out.
const PAUSE_PER_NEW_CLIENT_MS = 2;
const PAUSE_AFTER_FAILURE_MS = 20;
// A request that was reset at a younger age may only have crossed the close.
const IN_FLIGHT_AFTER_MS = 50;
const OUR_OWN_SHORTAGES = ["EMFILE", "ENFILE", "ENOBUFS", "ENOMEM", "EADDRNOTAVAIL"];

export const LOSS_KINDS = ["refused", "reset", "cut short", "3xx", "4xx", "5xx"] as const;
type LossKind = (typeof LOSS_KINDS)[number];

/** What the clients saw in one stage of the rehearsal. Counts only, so memory stays level. */
export class Tally {
  answered = 0;
  readonly lost: Record<LossKind, number> = {
    refused: 0,
    reset: 0,
    "cut short": 0,
    "3xx": 0,
    "4xx": 0,
    "5xx": 0,
  };
  /** Of those reset or cut short, the requests that the service had surely begun on. */
  lostInFlight = 0;
  /** Kept connections that the service closed with no `Connection: close` first. */
  closedUnannounced = 0;
  /** Kept connections that were told to close, having been kept until then. */
  closedAnnounced = 0;
  firstErrorStatus: number | undefined;

  get lostCount(): number {
    return Object.values(this.lost).reduce((sum, count) => sum + count);
  }
}

/** Clients that never retry. Not our usual HTTP client, which never keeps a connection. */
export class Load {
  /** Where outcomes are counted now. */
  tally = new Tally();
  /** After this, no client opens a connection. */
  routedUntil = Infinity;
  /** A fault of this machine, which says nothing of the service. */
  shortage: Error | undefined;
  readonly finished: Promise<unknown>;

  readonly #settings: Settings;
  /** Each with the time at which it was opened. */
  readonly #sockets = new Map<Socket, number>();
  #awaitingFirstOutcome: number;
  #redirects = false;

  constructor(settings: Settings) {
    const { clients } = settings;
    const kept = Math.ceil(clients / 2);
    const resting = Math.ceil(kept / 2);
    this.#settings = settings;
    this.#awaitingFirstOutcome = clients;
    const start = (index: number) => {
      if (index >= kept) return this.#call(false, (clients - kept) * PAUSE_PER_NEW_CLIENT_MS);
      // Out of step with each other, so that one of them is always at rest when the service closes.
      if (index < resting) return sleep((REST_MS * index) / resting).then(() => this.#call(true, REST_MS));
      return this.#call(true, 0);
    };
    this.finished = Promise.all(Array.from({ length: clients }, (_, index) => start(index)));
  }

  get isWarm(): boolean {
    return this.#awaitingFirstOutcome === 0;
  }

  hasConnectionFromBefore(time: number): boolean {
    return [...this.#sockets.values()].some((openedAt) => openedAt < time);
  }

  /** Ends every client. A request that is still waiting counts as reset. */
  abort(): void {
    this.routedUntil = 0;
    for (const socket of this.#sockets.keys()) socket.destroy();
  }

  async #call(keepAlive: boolean, pauseMs: number): Promise<void> {
    const agent = new (this.#settings.url.protocol === "https:" ? https : http).Agent({
      keepAlive,
      maxSockets: 1,
    });
    let kept: Socket | undefined;
    for (let isFirst = true; kept?.writable || performance.now() < this.routedUntil; isFirst = false) {
      const outcome = await this.#request(agent);
      if (isFirst) this.#awaitingFirstOutcome--;
      kept = keepAlive ? outcome.kept : undefined;
      const stopWatching = kept && this.#watchWhileIdle(kept);
      const waitMs = outcome.isLost ? Math.max(pauseMs, PAUSE_AFTER_FAILURE_MS) : pauseMs;
      await (waitMs > 0 ? sleep(waitMs) : turn());
      stopWatching?.();
    }
    agent.destroy();
  }

  /** It listens for "close", since newer versions of Node emit no "end" on a socket that an agent holds idle. */
  #watchWhileIdle(socket: Socket): () => void {
    const closed = () => {
      const isAborted = this.routedUntil === 0;
      if (!isAborted) this.tally.closedUnannounced++;
    };
    if (socket.readableEnded) closed();
    else if (!socket.destroyed) socket.once("close", closed);
    return () => void socket.off("close", closed);
  }

  /** `kept` is the socket, if the service let it stay open. */
  #request(agent: http.Agent): Promise<{ isLost: boolean; kept?: Socket | undefined }> {
    const { url, headers, tls } = this.#settings;
    const sentAt = performance.now();
    return new Promise((resolve) => {
      const options = { agent, headers: { "user-agent": "kube-healthz-rehearse", ...headers }, ...tls };
      const request = (url.protocol === "https:" ? https : http).get(url, options);
      let hasResponse = false;
      const lose = (kind: LossKind) => {
        this.tally.lost[kind]++;
        if (kind === "cut short" || (kind === "reset" && performance.now() - sentAt > IN_FLIGHT_AFTER_MS))
          this.tally.lostInFlight++;
        resolve({ isLost: true });
      };
      request.on("socket", (socket) => this.#track(socket));
      request.on("error", (error: NodeJS.ErrnoException) => {
        if (OUR_OWN_SHORTAGES.includes(error.code ?? "")) this.shortage ??= error;
        if (!hasResponse) lose(error.code === "ECONNREFUSED" ? "refused" : "reset");
      });
      request.on("upgrade", (_response, socket) => {
        socket.destroy();
        lose("reset");
      });
      request.on("response", (response) => {
        const { statusCode = 0, socket } = response;
        hasResponse = true;
        response.resume().on("error", () => {});
        response.on("close", () => {
          if (!response.complete) return lose("cut short");
          if (statusCode >= 400) this.tally.firstErrorStatus ??= statusCode;
          const kind = this.#lossFor(statusCode);
          if (kind) this.tally.lost[kind]++;
          else this.tally.answered++;
          if (request.reusedSocket && !request.shouldKeepAlive) this.tally.closedAnnounced++;
          resolve({ isLost: kind !== undefined, kept: request.shouldKeepAlive ? socket : undefined });
        });
      });
    });
  }

  /** A redirect is a loss only from a URL that gave none at first. */
  #lossFor(status: number): LossKind | undefined {
    if (status >= 400) return status >= 500 ? "5xx" : "4xx";
    this.#redirects ||= status >= 300 && this.routedUntil === Infinity;
    return status >= 300 && !this.#redirects ? "3xx" : undefined;
  }

  #track(socket: Socket): void {
    if (this.#sockets.has(socket)) return;
    this.#sockets.set(socket, performance.now());
    socket.once("close", () => this.#sockets.delete(socket));
  }
}
