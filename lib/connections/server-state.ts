import type { EventEmitter } from "node:events";
import type { Server, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { receivingSocketsOf } from "../patches/node-internals.js";
import { type Ending, onCall } from "../patches/replies.js";
import { proxiedRequests } from "../patches/request-pipe.js";
import { isProbe, type RequestLike } from "../serve/callers.js";
import { DEFAULT_TIMEOUT_MS, HANG_UP_WAIT_MS, type Moment } from "../shutdown/times.js";
import { realSleep } from "../support/deadline.js";
import { Shedding } from "./shedding.js";
import type { Unfinished } from "./unfinished.js";

/** Knows when a server last had a caller. Probes do not count: they come whether or not the pod gets traffic. */
export class RecentCallers {
  #lastAt = -Infinity;
  /** A request may still turn out to be a probe, once it reaches a handler of ours. */
  readonly #inFlight = new Map<RequestLike, number>();

  get lastAt(): number {
    let lastAt = this.#lastAt;
    for (const [req, at] of this.#inFlight) if (at > lastAt && !isProbe(req)) lastAt = at;
    return lastAt;
  }

  /** `response` emits "close" when the request is over. An upgrade has none. */
  arrived(req: RequestLike, response?: EventEmitter): void {
    const at = performance.now();
    const settle = () => {
      this.#inFlight.delete(req);
      if (!isProbe(req)) this.#lastAt = Math.max(this.#lastAt, at);
    };
    this.#inFlight.set(req, at);
    if (response) response.once("close", settle);
    else settle();
  }
}

/** A stop that waits for a server. */
export interface Observer {
  /** Something has ended, so the stop may be able to go on. */
  changed(): void;
  /** Code in this process has closed a connection whose request was unanswered. */
  closedByOwnCode(request: Unfinished): void;
}

/** A handler whose connection has gone. Nothing tells one that is still at work from one that has given up. */
export interface AbandonedHandler {
  /** Set if its caller hung up. Otherwise code in this process has closed the connection. */
  readonly req?: RequestLike;
  /** It has a whole POST or the like, and has not begun a reply. So it may be between two writes to a database. */
  mayBeWriting: boolean;
  /** For the first 3 s, in which any handler is waited for. */
  isRecent: boolean;
}

/** What the connections and sessions of one server share. */
export class ServerState {
  /** How far a stop has come on this server. Once "started", each reply closes its connection. Once "closing", idle ones close too. */
  moment: Extract<Moment, "started" | "closing"> | undefined;
  readonly shedding = new Shedding();
  readonly callers = new RecentCallers();
  readonly observers = new Set<Observer>();
  /** These may still be using the pools that `onClose` ends. */
  readonly abandoned = new Set<AbandonedHandler>();

  readonly #server: Server;
  readonly #wake: () => () => void;
  readonly #proxied = proxiedRequests();
  readonly #reasonsToBeAwake = new Set<object>();
  #sleep: (() => void) | undefined;
  #receiving: Set<Socket> | undefined;

  /** `wake` begins to follow the server's requests, and returns a function that ends that. */
  constructor(server: Server, wake: () => () => void) {
    this.#server = server;
    this.#wake = wake;
  }

  get isAwake(): boolean {
    return this.#reasonsToBeAwake.size > 0;
  }

  /** The sockets with half a request. Node's list is read once for each burst of questions, as each takes a while. */
  get receiving(): ReadonlySet<Socket> {
    if (!this.#receiving) void Promise.resolve().then(() => (this.#receiving = undefined));
    this.#receiving ??= receivingSocketsOf(this.#server);
    return this.#receiving;
  }

  /** The reason is a stop, the shedding, or a connection that has been asked to close. */
  keepAwake(reason: object): void {
    const wasAwake = this.isAwake;
    this.#reasonsToBeAwake.add(reason);
    if (!wasAwake) this.#sleep = this.#wake();
  }

  letSleep(reason: object): void {
    if (this.#reasonsToBeAwake.delete(reason) && !this.isAwake) this.#sleep?.();
  }

  sleepForGood(): void {
    this.shedding.end();
    for (const reason of this.#reasonsToBeAwake) this.letSleep(reason);
  }

  readonly changed = (): void => {
    for (const observer of this.observers) observer.changed();
  };

  closedByOwnCode(response: Ending, request: Unfinished): void {
    for (const observer of this.observers) observer.closedByOwnCode(request);
    this.#follow(response, { mayBeWriting: false, isRecent: true });
  }

  callerHungUp(response: Ending, req: RequestLike): void {
    // A proxy writes nothing itself, and may never end its response once its caller has gone.
    const isWriter = mayBeWriting(response, req) && !this.#proxied.has(req);
    this.#follow(response, { req, mayBeWriting: isWriter, isRecent: true });
  }

  #follow(response: Ending, handler: AbandonedHandler): void {
    const ended = new AbortController();
    const forget = () => {
      ended.abort();
      this.abandoned.delete(handler);
      this.changed();
    };
    const age = async () => {
      await realSleep(HANG_UP_WAIT_MS, { signal: ended.signal, ref: false });
      handler.isRecent = false;
      this.changed();
      if (handler.mayBeWriting) await realSleep(DEFAULT_TIMEOUT_MS, { signal: ended.signal, ref: false });
      // Some handlers never end. A stop decides for itself when to give up, but a server that goes on must not keep them.
      if (this.observers.size === 0) forget();
    };
    this.abandoned.add(handler);
    onCall(response, "write", () => Object.assign(handler, { mayBeWriting: false }));
    onCall(response, "end", forget);
    onCall(response, "destroy", forget);
    age().catch(() => {});
  }
}

function mayBeWriting(response: Ending, { method }: RequestLike): boolean {
  const { req, headersSent } = response as Partial<ServerResponse>;
  return method !== "GET" && method !== "HEAD" && req?.complete !== false && !headersSent;
}
