import { toError } from "../log/errors.js";
import type { Log } from "../log/log.js";
import type { Events } from "../support/events.js";
import { detached } from "../support/process.js";
import type { Cluster } from "./cluster.js";
import type { InstanceDocument } from "./instance.js";
import { Registration } from "./registration.js";
import type { InstanceStatus } from "./status.js";
import type { EurekaClientEvents } from "./types.js";

const FIRST_RETRY_MS = 1000;
const MAX_RETRY_MS = 30_000;

interface LeaseSettings {
  readonly cluster: Cluster;
  readonly instance: InstanceDocument;
  readonly heartbeatMs: number;
  readonly events: Events<EurekaClientEvents>;
  readonly log: Log;
}

/** Decides when the registry is contacted. It has one timer and one request at a time, so writes stay in order. */
export class Lease {
  /** Why the registry may not know the status; undefined if it does. */
  failure: Error | undefined = new Error("not registered yet");

  readonly #registration: Registration;
  readonly #heartbeatMs: number;
  readonly #log: Log;
  readonly #logFields: object;
  readonly #ending = new AbortController();
  #failures = 0;
  #timer: NodeJS.Timeout | undefined;
  #syncing: Promise<void> | undefined;

  constructor({ cluster, instance, heartbeatMs, events, log }: LeaseSettings) {
    this.#registration = new Registration(cluster, instance, events, this.#ending.signal);
    this.#heartbeatMs = heartbeatMs;
    this.#log = log;
    this.#logFields = { instanceId: instance.instanceId };
  }

  /** Resolves after the attempt, whatever came of it. */
  publish(status: InstanceStatus): Promise<void> {
    this.#registration.claim(status);
    // A probe may have caused this, and the heartbeats that follow are no part of that request.
    return detached(() => this.#sync());
  }

  /** Lets the write in flight settle first, or it could bring the instance back after the cancel. */
  async end(): Promise<void> {
    this.#ending.abort();
    clearTimeout(this.#timer);
    await this.#syncing;
    this.failure = new Error("deregistered");
    if (!this.#registration.hasClaim) return;
    await this.#registration.withdraw().then(
      () => this.#log.info(this.#logFields, "eureka instance deregistered"),
      (err: unknown) => this.#log.warn({ ...this.#logFields, err }, "eureka deregistration failed"),
    );
  }

  #sync(): Promise<void> {
    clearTimeout(this.#timer);
    const schedule = (delayMs: number) => {
      this.#syncing = undefined;
      if (!this.#ending.signal.aborted) this.#timer = setTimeout(() => void this.#sync(), delayMs).unref();
    };
    this.#syncing ??= this.#registration.tellRegistry().then(
      () => schedule(this.#succeeded()),
      (error: unknown) => schedule(this.#failed(toError(error))),
    );
    return this.#syncing;
  }

  /** Returns the time until the next request. */
  #succeeded(): number {
    if (this.failure) this.#log.info(this.#logFields, "eureka instance registered");
    this.failure = undefined;
    this.#failures = 0;
    return this.#registration.isUpToDate ? this.#heartbeatMs : 0;
  }

  /** Returns the time until the next request. */
  #failed(error: Error): number {
    const isNews = this.#failures === 0 && !this.#ending.signal.aborted;
    if (isNews) this.#log.change("eureka contact", this.#logFields, error, false);
    this.failure = error;
    const firstMs = Math.min(FIRST_RETRY_MS, this.#heartbeatMs);
    const delayMs = Math.min(firstMs * 2 ** this.#failures++, this.#heartbeatMs * 10, MAX_RETRY_MS);
    // Without jitter, a whole fleet would return to a restarted registry at the same moment.
    return delayMs * (0.5 + Math.random() / 2);
  }
}
