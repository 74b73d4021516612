import type { Status } from "./types.js";

/** How many checks are in each state, so that an endpoint's status is known without a look at each. */
export class Tally {
  readonly #counts = { unknown: 0, pass: 0, warn: 0, fail: 0 };
  #wasComplete = false;

  /** A check with no result yet has no status. */
  count(status: Status | undefined, change: 1 | -1): void {
    this.#counts[status ?? "unknown"] += change;
  }

  /** Undefined until each check has had a result. Once it has given a status, it always gives one. */
  status(): Status | undefined {
    const { unknown, warn, fail } = this.#counts;
    this.#wasComplete ||= unknown === 0;
    if (!this.#wasComplete) return undefined;
    if (fail > 0) return "fail";
    return warn > 0 ? "warn" : "pass";
  }
}
