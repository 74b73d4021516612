import { isDeepStrictEqual } from "node:util";
import { asChecker } from "../engine/marks.js";
import type { Checker } from "../index.js";
import { toError } from "../log/errors.js";
import { Log, loggerRule } from "../log/log.js";
import { hostAndPort, hostRule } from "../outbound/options.js";
import { Events, guarded } from "../support/events.js";
import { boolean, milliseconds, optional, port as portRule, shape, withMethods } from "../support/options.js";
import { detached } from "../support/process.js";
import { sortByUtf8 } from "../support/text.js";
import { Cluster, serviceUrlsRule, transportRules } from "./cluster.js";
import { appRule, lineRule } from "./instance.js";
import { type EurekaRequest, LIST_DELETED, listByApp, listByVip } from "./protocol.js";
import type {
  DiscoveredInstance,
  EurekaDiscoveryOptions,
  RegisteredInstance,
  TargetProber,
} from "./types.js";

// A registry that has just restarted is empty until each instance's next heartbeat. This is three of those.
const BELIEVE_EMPTY_AFTER_MS = 90_000;

const optionsRule = shape({
  serviceUrls: serviceUrlsRule,
  app: optional(appRule),
  vipAddress: optional(lineRule),
  zone: optional(lineRule),
  refreshMs: optional(milliseconds(), 10_000),
  prober: optional(withMethods<TargetProber>("an HttpProber", "setTargets", "start", "stop", "on")),
  ...transportRules,
  shuffle: optional(boolean, false),
  logger: loggerRule,
});

/**
 * Follows the instances of one service, so that it can be called. It registers nothing.
 *
 * @example
 * const billing = new EurekaDiscovery({ serviceUrls: "http://eureka:8761/eureka/", app: "billing" });
 * await billing.start();
 * await fetch(`${billing.pick().url}/invoices`);
 */
export class EurekaDiscovery extends Events<{ change: DiscoveredInstance[] }> {
  readonly #service: string;
  readonly #request: EurekaRequest<RegisteredInstance[]>;
  readonly #refreshMs: number;
  readonly #prober: TargetProber | undefined;
  readonly #cluster: Cluster;
  readonly #rotation: Rotation;
  readonly #log: Log;
  #instances: readonly DiscoveredInstance[] = [];
  #whyNone = "the registry has not been read yet; await start()";
  #isFailing = false;
  #emptySince: number | undefined;
  #running: { readonly stopping: AbortController; readonly started: Promise<void> } | undefined;
  #timer: NodeJS.Timeout | undefined;

  constructor(options: EurekaDiscoveryOptions) {
    const given = optionsRule(options, "EurekaDiscovery options");
    const log = new Log(given.logger);
    super(["change"], log);
    const { app, vipAddress } = given;
    if ((app === undefined) === (vipAddress === undefined))
      throw new TypeError(
        "EurekaDiscovery options must name the service by exactly one of app and vipAddress",
      );
    this.#service = app ?? (vipAddress as string);
    this.#request = app ? listByApp(app) : listByVip(this.#service);
    this.#refreshMs = given.refreshMs;
    this.#prober = given.prober;
    this.#cluster = new Cluster(given.serviceUrls, given);
    this.#rotation = new Rotation(given.zone, given.prober);
    this.#log = log;
  }

  /** Resolves after the first attempt to read the registry, and never rejects. */
  start(): Promise<void> {
    if (!this.#running) {
      const stopping = new AbortController();
      this.#prober?.start();
      this.#running = { stopping, started: detached(() => this.#refresh(stopping.signal)) };
    }
    return this.#running.started;
  }

  /** Stops the refreshes and the prober. The last list stays, and `start` resumes. */
  stop(): void {
    this.#running?.stopping.abort();
    this.#running = undefined;
    clearTimeout(this.#timer);
    this.#prober?.stop();
  }

  /** The instances that are UP, from memory. An outage of the registry keeps the last list. */
  instances(): DiscoveredInstance[] {
    return [...this.#instances];
  }

  /** The next instance in turn. It does no I/O, and throws if there is none. */
  pick(): DiscoveredInstance {
    const instance = this.#rotation.next();
    if (!instance) throw this.#noInstanceError();
    return instance;
  }

  /** A check that passes while `pick()` would succeed. It does no I/O, and takes no turn. */
  checker(): Checker {
    return asChecker(() => {
      if (this.#rotation.isEmpty) throw this.#noInstanceError();
    });
  }

  #noInstanceError(): Error {
    const { length } = this.#instances;
    const cause = length > 0 ? `the prober finds none of its ${length} healthy` : this.#whyNone;
    return new Error(`no instance of ${this.#service} to call: ${cause}`);
  }

  async #refresh(stopped: AbortSignal): Promise<void> {
    const answer = await this.#cluster.request(this.#request, stopped).catch(toError);
    const mayHaveLostAll = Array.isArray(answer) && answer.length === 0 && this.#instances.length > 0;
    const deleted = mayHaveLostAll ? await this.#cluster.request(LIST_DELETED, stopped).catch(() => []) : [];
    if (stopped.aborted) return;
    // Jitter, so that pods which started together do not keep asking together.
    const delayMs = this.#refreshMs * (0.9 + Math.random() / 5);
    this.#timer = setTimeout(() => void this.#refresh(stopped), delayMs).unref();

    const error = answer instanceof Error ? answer : undefined;
    if (this.#isFailing !== (error !== undefined))
      this.#log.change("eureka discovery", { service: this.#service }, error, false);
    this.#isFailing = error !== undefined;
    if (answer instanceof Error) {
      this.#whyNone = answer.message;
      // It may be restarting, and then its next empty answer deserves the whole wait.
      this.#emptySince = undefined;
    } else {
      this.#take(answer, deleted);
    }
  }

  #take(listed: readonly RegisteredInstance[], deleted: readonly RegisteredInstance[]): void {
    const now = performance.now();
    this.#whyNone =
      listed.length > 0 ? `none of the ${listed.length} in the registry is UP` : "the registry lists none";
    this.#emptySince = listed.length > 0 ? undefined : (this.#emptySince ?? now);
    const mayHaveRestarted =
      this.#emptySince !== undefined && now - this.#emptySince < BELIEVE_EMPTY_AFTER_MS;
    const hasLeft = ({ app, instanceId }: RegisteredInstance) =>
      deleted.some((each) => each.app === app && each.instanceId === instanceId);
    const believed = mayHaveRestarted ? this.#instances.filter((instance) => !hasLeft(instance)) : listed;

    const callable = believed.flatMap(
      (instance) => (instance.status === "UP" && guarded(() => withUrl(instance))) || [],
    );
    // The server shuffles its list.
    const instances = sortByUtf8(callable, ({ url, instanceId }) => `${url} ${instanceId}`);
    if (isDeepStrictEqual(instances, this.#instances)) return;
    this.#instances = instances;
    this.#rotation.set(instances);
    this.emit("change", this.instances());
  }
}

/** Throws if its address is not one that could be called. Frozen, since every caller gets the same object. */
function withUrl(instance: RegisteredInstance): DiscoveredInstance {
  const { host, port, protocol } = addressOf(instance);
  const { origin } = new URL(`${protocol}://${hostAndPort(hostRule(host, "host"), portRule(port, "port"))}`);
  return Object.freeze({ ...instance, metadata: Object.freeze(instance.metadata), url: origin });
}

interface Address {
  readonly host: string;
  readonly port: number;
}

const keyOf = ({ host, port }: Address) => `${host.toLowerCase()}:${port}`;

/** Where a caller connects: the secure port if it is on. */
function addressOf({ hostName, port, securePort }: Omit<DiscoveredInstance, "url">) {
  return {
    host: hostName.trim().replace(/^\[(.*)\]$/, "$1"),
    port: securePort ?? port ?? Number.NaN,
    protocol: securePort === undefined ? "http" : "https",
  } as const;
}

/** Takes instances in turn, leaving out those that a prober finds unhealthy, and keeping to a zone if it can. */
class Rotation {
  readonly #zone: string | undefined;
  readonly #prober: TargetProber | undefined;
  #instances: readonly DiscoveredInstance[] = [];
  #unhealthy = new Set<string>();
  /** Worked out at the first pick after a change, so that a pick costs the same however many there are. */
  #candidates: readonly DiscoveredInstance[] | undefined;
  #turn = 0;

  constructor(zone: string | undefined, prober: TargetProber | undefined) {
    this.#zone = zone;
    this.#prober = prober;
    // Its targets are ours from now on. One that it had already judged would give us no first event.
    prober?.setTargets([]);
    prober?.on("change", ({ healthy, ...address }) => {
      if (healthy) this.#unhealthy.delete(keyOf(address));
      else this.#unhealthy.add(keyOf(address));
      this.#candidates = undefined;
    });
  }

  get isEmpty(): boolean {
    return this.#currentCandidates().length === 0;
  }

  set(instances: readonly DiscoveredInstance[]): void {
    const addresses = instances.map(addressOf);
    this.#instances = instances;
    this.#unhealthy = new Set(addresses.map(keyOf).filter((key) => this.#unhealthy.has(key)));
    this.#candidates = undefined;
    // A dead instance may still be listed at the address of its successor, and with another scheme.
    this.#prober?.setTargets([...new Map(addresses.map((each) => [keyOf(each), each])).values()]);
  }

  next(): DiscoveredInstance | undefined {
    const candidates = this.#currentCandidates();
    if (this.#turn >= candidates.length) this.#turn = 0;
    return candidates[this.#turn++];
  }

  #currentCandidates(): readonly DiscoveredInstance[] {
    if (!this.#candidates) {
      const healthy = this.#instances.filter((instance) => !this.#unhealthy.has(keyOf(addressOf(instance))));
      const nearby = this.#zone ? healthy.filter(({ metadata }) => metadata.zone === this.#zone) : [];
      this.#candidates = nearby.length > 0 ? nearby : healthy;
    }
    return this.#candidates;
  }
}
