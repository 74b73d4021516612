import { withDeadline } from "../support/deadline.js";
import { toError } from "../support/errors.js";
import type { Log } from "../support/log.js";
import type { Cluster, EurekaRequest } from "./cluster.js";
import type { InstanceDocument } from "./instance.js";
import { type Claim, cancel, heartbeat, isListedAsUp, register } from "./protocol.js";
import type { InstanceStatus } from "./status.js";

const FIRST_RETRY_MS = 1000;
const MAX_RETRY_MS = 30_000;

/** Keeps the registry told of a status. It has one timer and one request at a time, so writes never overtake. */
export class Lease {
  /** Why the registry may not know the status; undefined if it does. */
  failure: Error | undefined = new Error("not registered yet");

  readonly #cluster: Cluster;
  readonly #instance: InstanceDocument;
  readonly #heartbeatMs: number;
  readonly #log: Log;
  readonly #ending = new AbortController();
  #claim: Claim | undefined;
  #accepted: Claim | undefined;
  #failures = 0;
  #timer: NodeJS.Timeout | undefined;
  #syncing: Promise<void> | undefined;

  constructor(cluster: Cluster, instance: InstanceDocument, heartbeatMs: number, log: Log) {
    this.#cluster = cluster;
    this.#instance = instance;
    this.#heartbeatMs = heartbeatMs;
    this.#log = log;
  }

  /** Resolves after the attempt, whatever came of it. */
  publish(status: InstanceStatus): Promise<void> {
    this.#newClaim(status);
    return this.#sync();
  }

  /** Lets the request in flight settle, goes DOWN and cancels, each within `stepMs`. */
  async end(stepMs: number): Promise<void> {
    this.#ending.abort();
    clearTimeout(this.#timer);
    await this.#syncing;
    this.failure = new Error("deregistered");
    if (!this.#claim) return;

    const fields = { instanceId: this.#instance.instanceId };
    const step = (request: EurekaRequest<boolean>) =>
      withDeadline(stepMs, (signal) => this.#cluster.request(request, signal));
    // It can fail for no reason that the cancel would not also report.
    if (this.#accepted) await step(register(this.#instance, this.#newClaim("DOWN"))).catch(() => {});
    // Even with nothing accepted: a registration may have arrived and only its reply been lost.
    await step(cancel(this.#instance)).then(
      () => this.#log.info(fields, "eureka instance deregistered"),
      (err: unknown) => this.#log.warn({ ...fields, err }, "eureka deregistration failed"),
    );
  }

  #newClaim(status: InstanceStatus): Claim {
    // Newer than the last even if the clock steps back.
    this.#claim = { status, timestamp: Math.max(Date.now(), (this.#claim?.timestamp ?? 0) + 1) };
    return this.#claim;
  }

  #sync(): Promise<void> {
    clearTimeout(this.#timer);
    const schedule = (delayMs: number) => {
      this.#syncing = undefined;
      if (!this.#ending.signal.aborted) this.#timer = setTimeout(() => void this.#sync(), delayMs).unref();
    };
    this.#syncing ??= this.#tellRegistry().then(
      () => schedule(this.#succeeded()),
      (error: unknown) => schedule(this.#failed(toError(error))),
    );
    return this.#syncing;
  }

  async #tellRegistry(): Promise<void> {
    if (this.#accepted && this.#accepted === this.#claim) {
      if (await this.#renew(this.#accepted)) return;
      this.#accepted = undefined;
      this.#newClaim(this.#claim.status);
    }
    const claim = this.#claim as Claim;
    await this.#ask(register(this.#instance, claim));
    this.#accepted = claim;
  }

  /** Gives false if the registry has lost the claim. */
  async #renew(claim: Claim): Promise<boolean> {
    if (!(await this.#ask(heartbeat(this.#instance, claim)))) return false;
    // Clearing an override with `?value=UP` sets UP whatever we claimed, and no heartbeat corrects that.
    return claim.status === "UP" || !(await this.#ask(isListedAsUp(this.#instance)).catch(() => false));
  }

  #ask(request: EurekaRequest<boolean>): Promise<boolean> {
    return this.#cluster.request(request, undefined, this.#ending.signal);
  }

  /** Returns the time until the next request. */
  #succeeded(): number {
    if (this.failure) this.#log.info({ instanceId: this.#instance.instanceId }, "eureka instance registered");
    this.failure = undefined;
    this.#failures = 0;
    return this.#accepted === this.#claim ? this.#heartbeatMs : 0;
  }

  /** Returns the time until the next request. */
  #failed(error: Error): number {
    const isNews = this.#failures === 0 && !this.#ending.signal.aborted;
    if (isNews) this.#log.change("eureka contact", { instanceId: this.#instance.instanceId }, error, false);
    this.failure = error;
    const firstMs = Math.min(FIRST_RETRY_MS, this.#heartbeatMs);
    const delayMs = Math.min(firstMs * 2 ** this.#failures++, this.#heartbeatMs * 10, MAX_RETRY_MS);
    // Jitter, or a whole fleet would return to a restarted registry in step.
    return delayMs * (0.5 + Math.random() / 2);
  }
}
