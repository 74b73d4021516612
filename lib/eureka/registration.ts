import type { Events } from "../support/events.js";
import type { Cluster } from "./cluster.js";
import type { InstanceDocument } from "./instance.js";
import { type Claim, cancel, type Entry, heartbeat, readEntry, register } from "./protocol.js";
import type { InstanceStatus } from "./status.js";
import type { EurekaClientEvents } from "./types.js";

const REMEMBERED_TIMESTAMPS = 8;

/** What we claim of this instance, and the requests that make the registry agree. It has no timers. */
export class Registration {
  readonly #cluster: Cluster;
  readonly #events: Events<EurekaClientEvents>;
  readonly #ending: AbortSignal;
  #instance: InstanceDocument;
  #claim: Claim | undefined;
  #accepted: Claim | undefined;
  /** Whether we have read the entry since the last registration, which the server may drop with a 204. */
  #isConfirmed = false;
  /** An entry with one of these is our own, and not a predecessor's. */
  #sentTimestamps: number[] = [];
  #override: InstanceStatus | undefined;

  constructor(
    cluster: Cluster,
    instance: InstanceDocument,
    events: Events<EurekaClientEvents>,
    ending: AbortSignal,
  ) {
    this.#cluster = cluster;
    this.#instance = instance;
    this.#events = events;
    this.#ending = ending;
  }

  get hasClaim(): boolean {
    return this.#claim !== undefined;
  }

  get isUpToDate(): boolean {
    return this.#accepted === this.#claim;
  }

  claim(status: InstanceStatus, newerThan = 0): Claim {
    // Newer than the last even if the clock steps back.
    const timestamp = Math.max(Date.now(), (this.#claim?.timestamp ?? 0) + 1, newerThan + 1);
    this.#claim = { status, timestamp };
    return this.#claim;
  }

  /** Sends a heartbeat, or registers if the registry lacks our claim. Rejects if no node answers. */
  async tellRegistry(): Promise<void> {
    if (this.#accepted && this.isUpToDate) {
      if (await this.#cluster.request(heartbeat(this.#instance, this.#accepted), undefined, this.#ending)) {
        if (!(await this.#isContradicted())) return;
      } else {
        this.#accepted = undefined;
        this.#renewClaim();
        await this.#read();
      }
    } else if (this.#accepted) {
      await this.#read();
    }
    await this.#register();
    // Once more at most, so that two live processes with one id do not keep overwriting each other.
    if (await this.#isContradicted()) await this.#register();
  }

  /** Goes DOWN and cancels, each within the cluster's `timeoutMs`. */
  async withdraw(): Promise<void> {
    if (this.#accepted) {
      // Ignore a failure here: if the registry is down, the cancel below reports it.
      await this.#cluster.requestInHaste(register(this.#instance, this.claim("DOWN"))).catch(() => {});
    }
    // Even with nothing accepted: a registration may have arrived and only its reply been lost.
    await this.#cluster.requestInHaste(cancel(this.#instance));
  }

  #renewClaim(newerThan?: number): void {
    this.claim((this.#claim as Claim).status, newerThan);
  }

  async #register(): Promise<void> {
    const claim = this.#claim as Claim;
    this.#sentTimestamps = [...new Set(this.#sentTimestamps).add(claim.timestamp)].slice(
      -REMEMBERED_TIMESTAMPS,
    );
    await this.#cluster.request(register(this.#instance, claim), undefined, this.#ending);
    this.#accepted = claim;
    this.#isConfirmed = false;
  }

  /** Whether the entry disagrees with our accepted claim in a way that no heartbeat corrects. If so, renews the claim. */
  async #isContradicted(): Promise<boolean> {
    const { status, timestamp } = this.#accepted as Claim;
    const wasConfirmed = this.#isConfirmed;
    if (wasConfirmed && status === "UP" && !this.#events.hasListener("override")) return false;
    const entry = await this.#read();
    if (!entry) return false;
    this.#isConfirmed = true;
    // A predecessor whose clock was ahead has left a newer timestamp.
    const wasDropped = !wasConfirmed && entry.timestamp > timestamp;
    // Clearing an override with `?value=UP` lists the instance as UP, whatever it claimed.
    const isWronglyUp = entry.status === "UP" && status !== "UP";
    if (wasDropped || isWronglyUp) this.#renewClaim(entry.timestamp || 0);
    return wasDropped || isWronglyUp;
  }

  /** Takes in what an operator has done to our entry. A failure changes nothing: the next write reports an outage. */
  async #read(): Promise<Entry | undefined> {
    const entry = await this.#cluster.request(readEntry(this.#instance), this.#ending).catch(() => undefined);
    if (!entry) return undefined;
    // A registration replaces the whole map, so the next one must carry the operator's changes.
    if (entry.metadata && this.#sentTimestamps.includes(entry.timestamp))
      this.#instance = { ...this.#instance, metadata: entry.metadata };
    if (entry.override !== this.#override) {
      this.#override = entry.override;
      this.#events.emit("override", { status: entry.override });
    }
    return entry;
  }
}
