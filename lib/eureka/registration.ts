import { toError } from "../log/errors.js";
import type { Log } from "../log/log.js";
import type { Events } from "../support/events.js";
import { detached } from "../support/process.js";
import type { Cluster } from "./cluster.js";
import type { InstanceDocument } from "./instance.js";
import {
  type Claim,
  cancel,
  type Entry,
  type EurekaRequest,
  heartbeat,
  readEntry,
  register,
} from "./protocol.js";
import type { InstanceStatus } from "./status.js";
import type { EurekaClientEvents } from "./types.js";

const REMEMBERED_TIMESTAMPS = 8;
const FIRST_RETRY_MS = 1000;
const MAX_RETRY_MS = 30_000;

interface Settings {
  readonly cluster: Cluster;
  readonly heartbeatMs: number;
  readonly events: Events<EurekaClientEvents>;
  readonly log: Log;
}

/** Makes the registry agree with what we claim of this instance. It has one request out at a time, so writes stay in order. */
export class Registration {
  /** Why the registry may not know the status; undefined if it does. */
  failure: Error | undefined = new Error("not registered yet");

  readonly #settings: Settings;
  readonly #ending = new AbortController();
  #instance: InstanceDocument;
  #claim: Claim | undefined;
  #accepted: Claim | undefined;
  /** Whether we have read the entry since the last registration, which the server may drop with a 204. */
  #isConfirmed = false;
  /** An entry with one of these is our own, and not a predecessor's. */
  #sentTimestamps: number[] = [];
  #override: InstanceStatus | undefined;
  #failures = 0;
  #timer: NodeJS.Timeout | undefined;
  #syncing: Promise<void> | undefined;

  constructor(instance: InstanceDocument, settings: Settings) {
    this.#instance = instance;
    this.#settings = settings;
  }

  /** Resolves after the attempt, whatever came of it. */
  publish(status: InstanceStatus): Promise<void> {
    this.#makeClaim(status);
    // A probe may have caused this, and the heartbeats that follow are no part of that request.
    return detached(() => this.#sync());
  }

  /** Goes DOWN and cancels, each within the cluster's `timeoutMs`. It never rejects. */
  async end(): Promise<void> {
    const { cluster, log } = this.#settings;
    const { instanceId } = this.#instance;
    this.#ending.abort();
    clearTimeout(this.#timer);
    // The write in flight could otherwise bring the instance back after the cancel.
    await this.#syncing;
    this.failure = new Error("deregistered");
    if (!this.#claim) return;
    // If the registry is down, the cancel below reports it.
    if (this.#accepted)
      await cluster.requestInHaste(register(this.#instance, this.#makeClaim("DOWN"))).catch(() => {});
    // Even with nothing accepted: a registration may have arrived and only its reply been lost.
    await cluster.requestInHaste(cancel(this.#instance)).then(
      () => log.info({ instanceId }, "eureka instance deregistered"),
      (err: unknown) => log.warn({ instanceId, err }, "eureka deregistration failed"),
    );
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

  /** Returns the time until the next request. */
  #succeeded(): number {
    const { log, heartbeatMs } = this.#settings;
    if (this.failure) log.info({ instanceId: this.#instance.instanceId }, "eureka instance registered");
    this.failure = undefined;
    this.#failures = 0;
    return this.#accepted === this.#claim ? heartbeatMs : 0;
  }

  /** Returns the time until the next request. */
  #failed(err: Error): number {
    const { log, heartbeatMs } = this.#settings;
    if (this.#failures === 0 && !this.#ending.signal.aborted)
      log.warn({ instanceId: this.#instance.instanceId, err }, "eureka contact failed");
    this.failure = err;
    const firstMs = Math.min(FIRST_RETRY_MS, heartbeatMs);
    const delayMs = Math.min(firstMs * 2 ** this.#failures++, heartbeatMs * 10, MAX_RETRY_MS);
    // Without jitter, a whole fleet would return to a restarted registry at the same moment.
    return delayMs * (0.5 + Math.random() / 2);
  }

  /** Sends a heartbeat, or registers if the registry lacks our claim. Rejects if no node answers. */
  async #tellRegistry(): Promise<void> {
    if (this.#accepted && this.#accepted === this.#claim) {
      if (await this.#write(heartbeat(this.#instance, this.#accepted))) {
        if (!(await this.#isContradicted())) return;
      } else {
        this.#accepted = undefined;
        this.#makeClaim();
        await this.#read();
      }
    } else if (this.#accepted) {
      await this.#read();
    }
    await this.#register();
    // Once more at most, so that two live processes with one id do not keep overwriting each other.
    if (await this.#isContradicted()) await this.#register();
  }

  #makeClaim(status = (this.#claim as Claim).status, newerThan = 0): Claim {
    // Newer than the last even if the clock steps back.
    const timestamp = Math.max(Date.now(), (this.#claim?.timestamp ?? 0) + 1, newerThan + 1);
    this.#claim = { status, timestamp };
    return this.#claim;
  }

  /** At the end, a write that is in flight may settle, but goes to no further node. */
  #write<T>(request: EurekaRequest<T>): Promise<T> {
    return this.#settings.cluster.request(request, undefined, this.#ending.signal);
  }

  async #register(): Promise<void> {
    const claim = this.#claim as Claim;
    this.#sentTimestamps = [...new Set(this.#sentTimestamps).add(claim.timestamp)].slice(
      -REMEMBERED_TIMESTAMPS,
    );
    await this.#write(register(this.#instance, claim));
    this.#accepted = claim;
    this.#isConfirmed = false;
  }

  /** Whether the entry disagrees with our accepted claim in a way that no heartbeat corrects. If so, renews the claim. */
  async #isContradicted(): Promise<boolean> {
    const { status, timestamp } = this.#accepted as Claim;
    const wasConfirmed = this.#isConfirmed;
    if (wasConfirmed && status === "UP" && !this.#settings.events.hasListener("override")) return false;
    const entry = await this.#read();
    if (!entry) return false;
    this.#isConfirmed = true;
    // A predecessor whose clock was ahead has left a newer timestamp.
    const wasDropped = !wasConfirmed && entry.timestamp > timestamp;
    // Clearing an override with `?value=UP` lists the instance as UP, whatever it claimed.
    const isWronglyUp = entry.status === "UP" && status !== "UP";
    if (wasDropped || isWronglyUp) this.#makeClaim(undefined, entry.timestamp || 0);
    return wasDropped || isWronglyUp;
  }

  /** Takes in what an operator has done to our entry. A failure changes nothing: the next write reports an outage. */
  async #read(): Promise<Entry | undefined> {
    const entry = await this.#settings.cluster
      .request(readEntry(this.#instance), this.#ending.signal)
      .catch(() => undefined);
    if (!entry) return undefined;
    // A registration replaces the whole map, so the next one must carry the operator's changes.
    if (entry.metadata && this.#sentTimestamps.includes(entry.timestamp))
      this.#instance = { ...this.#instance, metadata: entry.metadata };
    if (entry.override !== this.#override) {
      this.#override = entry.override;
      this.#settings.events.emit("override", { status: entry.override });
    }
    return entry;
  }
}
