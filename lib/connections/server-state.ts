import type { Server } from "node:http";
import type { Socket } from "node:net";
import { receivingSocketsOf } from "../patches/node-internals.js";
import { type Ending, onEnd } from "../patches/replies.js";
import { realSleep } from "../support/deadline.js";
import { HANG_UP_WAIT_MS } from "../support/stop-times.js";
import { RecentCallers } from "./callers.js";
import { Shedding } from "./shedding.js";
import type { Unfinished } from "./unfinished.js";

/** A stop that waits for a server. */
export interface Observer {
  /** Something has ended, so the stop may be able to go on. */
  changed(): void;
  /** Code in this process has closed a connection whose request was unanswered. */
  cutHere(request: Unfinished): void;
}

/** What the connections and sessions of one server share. */
export class ServerState {
  /** From the delay on, each reply closes its connection. When "emptying", idle connections are closed too. */
  phase: "serving" | "delay" | "emptying" = "serving";
  readonly shedding = new Shedding();
  readonly callers = new RecentCallers();
  readonly observers = new Set<Observer>();
  /** The responses whose connection has gone, and whose handler may still be using the pools that `onClose` ends. */
  readonly abandoned = new Set<Ending>();

  readonly #server: Server;
  readonly #wake: () => () => void;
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

  cutHere(response: Ending, request: Unfinished): void {
    for (const observer of this.observers) observer.cutHere(request);
    this.callerHungUp(response);
  }

  callerHungUp(response: Ending): void {
    const ended = new AbortController();
    const forget = () => {
      this.abandoned.delete(response);
      this.changed();
    };
    this.abandoned.add(response);
    onEnd(response, () => ended.abort());
    realSleep(HANG_UP_WAIT_MS, { signal: ended.signal, ref: false }).then(forget, forget);
  }
}
