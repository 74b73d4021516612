import type { EventEmitter } from "node:events";
import { isProbe, type Visit } from "../serve/callers.js";

/** Knows when a server last had a caller. Probes do not count: they come whether or not the pod gets traffic. */
export class RecentCallers {
  #lastAt = -Infinity;
  /** A request may still turn out to be a probe, once it reaches a handler of ours. */
  readonly #inFlight = new Map<Visit, number>();

  get lastAt(): number {
    let lastAt = this.#lastAt;
    for (const [visit, at] of this.#inFlight) if (at > lastAt && !isProbe(visit)) lastAt = at;
    return lastAt;
  }

  /** `response` emits "close" when the request is over. An upgrade has none. */
  arrived(visit: Visit, response?: EventEmitter): void {
    const at = performance.now();
    const settle = () => {
      this.#inFlight.delete(visit);
      if (!isProbe(visit)) this.#lastAt = Math.max(this.#lastAt, at);
    };
    this.#inFlight.set(visit, at);
    if (response) response.once("close", settle);
    else settle();
  }
}
