import type { Health } from "../index.js";
import { registrationsOf } from "../support/process.js";
import { statusOfReport } from "./health-check-handler.js";
import type { HealthCheckHandler, InstanceStatus } from "./status.js";

interface Follower {
  changed(status: InstanceStatus): unknown;
  /** The drain waits for the promise. */
  draining(): Promise<void>;
}

/** A `createHealth` result as a client's `health`. It can be asked, and it also tells of changes by itself. */
export class WholeHealth implements HealthCheckHandler {
  readonly #health: Health;

  constructor(health: Health) {
    this.#health = health;
  }

  async getStatus(): Promise<InstanceStatus> {
    await this.#health.readiness.run();
    // Not the run's own report: while it waited for one check, a probe may have brought news of another.
    return this.#lastKnownStatus();
  }

  follow(follower: Follower, until: AbortSignal): void {
    const { readiness, drainSignal } = this.#health;
    // A microtask later, so that a drain, which fails readiness first, is published by `draining` alone.
    const changed = () => queueMicrotask(() => until.aborted || follower.changed(this.#lastKnownStatus()));
    // Not the "status" event: a move from STARTING to DOWN, say, is "fail" on both sides.
    readiness.on("change", changed).on("remove", changed);

    // Eureka's callers hear of a stop late, so until the client stops, a stop has the delay that it has in a pod.
    registrationsOf(drainSignal).add(this);

    const draining = () => void this.#health.track(follower.draining());
    if (drainSignal.aborted) draining();
    else drainSignal.addEventListener("abort", draining, { once: true });
    until.addEventListener("abort", () => {
      registrationsOf(drainSignal).delete(this);
      readiness.off("change", changed).off("remove", changed);
      // Only once the client has deregistered: a drain that begins sooner still waits for that.
      queueMicrotask(
        () => void follower.draining().then(() => drainSignal.removeEventListener("abort", draining)),
      );
    });
  }

  #lastKnownStatus(): InstanceStatus {
    const snapshot = this.#health.readiness.snapshot();
    const awaitsFirstResult =
      snapshot.status === "fail" && snapshot.checks.every(({ status }) => status !== "fail");
    return awaitsFirstResult ? "STARTING" : statusOfReport(snapshot);
  }
}
