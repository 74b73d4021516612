import type { Traffic } from "../connections/traffic.js";
import { type Kind, some, type Unfinished } from "../connections/unfinished.js";
import { realSleep, settlesWithin } from "../support/deadline.js";
import type { Member, StoppingHealth } from "./member.js";
import { POLL_MS } from "./times.js";
import type { Waiter } from "./waiter.js";

const HOOK: Unfinished = { kind: "hook" };
const TRACKED: Unfinished = { kind: "tracked" };
/** What may still have something to send over a WebSocket or an event stream. */
const WORK: readonly Kind[] = [
  "request",
  "partialRequest",
  "grpcServer",
  "tracked",
  "runningHandler",
  "hook",
];

/** All that a stop has yet to see finished: on its servers, in tracked work and in its hooks. It changes none of it. */
export class Backlog {
  readonly #traffic: Traffic;
  readonly #members: readonly Member[];
  readonly #healths: ReadonlySet<StoppingHealth>;
  readonly #waiter: Waiter;

  constructor(
    traffic: Traffic,
    members: readonly Member[],
    healths: ReadonlySet<StoppingHealth>,
    waiter: Waiter,
  ) {
    this.#traffic = traffic;
    this.#members = members;
    this.#healths = healths;
    this.#waiter = waiter;
  }

  get isEmpty(): boolean {
    return !some(this.items("awaited"));
  }

  get hasWork(): boolean {
    return some(this.items("awaited"), ({ kind }) => WORK.includes(kind));
  }

  /** Whether tracked work or a hook is running. */
  get hasCode(): boolean {
    return some(this.#code());
  }

  *items(which: "all" | "awaited"): Generator<Unfinished> {
    yield* this.#code();
    yield* this.#traffic.unfinished(which);
  }

  /** Resolves to true once `isClear` holds and each caller has all of its last reply, or to false at `deadline`. */
  async untilDelivered(isClear: () => boolean, deadline: number): Promise<boolean> {
    while (await this.#waiter.until(isClear, deadline)) {
      const isDelivering = this.#traffic.isDelivering();
      const leftMs = deadline - performance.now();
      if (leftMs <= 0 || !(await settlesWithin(leftMs, isDelivering))) return false;
      if (await isDelivering) await realSleep(POLL_MS);
      else if (isClear()) return true;
    }
    return false;
  }

  *#code(): Generator<Unfinished> {
    for (const { work } of this.#healths) yield* Array(work.count).fill(TRACKED);
    for (const { hooks } of this.#members) yield* Array(hooks.running.size).fill(HOOK);
  }
}
