import type { DiscoveredInstance, TargetProber } from "./types.js";

interface Address {
  readonly host: string;
  readonly port: number;
}

const keyOf = ({ host, port }: Address) => `${host.toLowerCase()}:${port}`;

/** Where a caller connects: the secure port if it is on. */
export function addressOf({ hostName, port, securePort }: Omit<DiscoveredInstance, "url">) {
  return {
    host: hostName.trim().replace(/^\[(.*)\]$/, "$1"),
    port: securePort ?? port ?? Number.NaN,
    protocol: securePort === undefined ? "http" : "https",
  } as const;
}

/** Takes instances in turn, leaving out those that a prober finds unhealthy, and keeping to a zone if it can. */
export class Rotation {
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
