import type { EventEmitter } from "node:events";

/** Which callers are asked to connect elsewhere. "failed" stands for those that get nothing but failures. */
export type Shed = "nobody" | "failed" | "everyone";

/** A health that has a say in the shedding of a server. */
export interface Shedder {
  readonly sheds: Shed;
  /** A caller has been sent away for its failures. */
  sentOneAway(): void;
}

const FAILURES_TO_LEAVE = 5;
// A shorter spell moves few callers, and needs no mending.
const LONG_SPELL_MS = 10_000;
// By its end the sibling pods have had a few readiness probes, and are back too.
const RECOVERY_MS = 15_000;

/**
 * Decides which callers of one server are asked to connect again, outside a drain. Kubernetes stops only new
 * connections to an unready pod, so a caller that keeps its connection would stay for good.
 */
export class Shedding {
  whom: Shed = "nobody";
  readonly shedders = new Set<Shedder>();

  /** For each connection or session, its failures in this spell. A success makes that minus infinity. */
  #failures = new WeakMap<object, number>();
  #since = 0;
  #hasSentAway = false;
  #recoversUntil = 0;
  #hasEnded = false;

  /** Asks the shedders again. Returns whether everyone is to be sent away from now on. */
  update(): boolean {
    const wanted = new Set(Array.from(this.shedders, ({ sheds }) => sheds));
    const whom = (["everyone", "failed"] as const).find((each) => wanted.has(each)) ?? "nobody";
    if (this.#hasEnded || whom === this.whom) return false;
    const now = performance.now();
    if (this.whom === "nobody") {
      this.#since = now;
      this.#hasSentAway = false;
      this.#failures = new WeakMap();
    }
    if (whom === "nobody" && this.#hasSentAway && now - this.#since > LONG_SPELL_MS)
      this.#recoversUntil = now + RECOVERY_MS;
    this.#hasSentAway ||= whom === "everyone";
    this.whom = whom;
    return whom === "everyone";
  }

  /** For good. A drain has rules of its own. */
  end(): void {
    this.#hasEnded = true;
    this.whom = "nobody";
  }

  /** Counts one reply, and returns whether its caller should now be sent away. */
  countReply(caller: object, isFailure: boolean): boolean {
    if (this.whom !== "failed") return false;
    const failures = isFailure ? (this.#failures.get(caller) ?? 0) + 1 : -Infinity;
    this.#failures.set(caller, failures);
    if (failures < FAILURES_TO_LEAVE) return false;
    this.#hasSentAway = true;
    for (const shedder of this.shedders) if (shedder.sheds === "failed") shedder.sentOneAway();
    return true;
  }

  /**
   * After a long outage, the first pod to recover collects every caller. So a connection that opens
   * soon after one is sent away once, at a random age, and the callers spread over all the pods.
   */
  opened(connection: EventEmitter, sendAway: () => void): void {
    if (performance.now() >= this.#recoversUntil) return;
    // If the pod is unready again by then, its siblings may be too, and the caller would have nowhere to go.
    const spread = () => !this.#hasEnded && this.whom === "nobody" && sendAway();
    const timer = setTimeout(spread, RECOVERY_MS * (1 + Math.random())).unref();
    connection.once("close", () => clearTimeout(timer));
  }
}
