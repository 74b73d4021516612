import { setMaxListeners } from "node:events";
import type { Agent } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { describeError } from "../log/errors.js";
import { maskPath } from "../log/mask.js";
import { agentRule, headersRule } from "../outbound/options.js";
import { withDeadline } from "../support/deadline.js";
import { milliseconds, optional, type Rule } from "../support/options.js";
import { askNode, type EurekaRequest, IS_EUREKA, type Transport } from "./request.js";
import type { ServiceUrl } from "./service-urls.js";

const headerSourceRule: Rule<Transport["headers"]> = (value, label) => {
  if (typeof value === "function") return async () => headersRule(await value(), `the result of ${label}`);
  const headers = headersRule(value, label);
  return async () => headers;
};

/** The options of everything that talks to Eureka. */
export const transportRules = {
  timeoutMs: optional(milliseconds(), 5000),
  headers: headerSourceRule,
  agent: agentRule,
};

interface ClusterSettings {
  readonly timeoutMs: number;
  readonly headers: Transport["headers"];
  readonly agent: Agent | undefined;
  readonly shuffle?: boolean;
}

/** Sends each request to one node, which replicates it. Keeps to a node for as long as it answers. */
export class Cluster {
  readonly #nodes: readonly ServiceUrl[];
  readonly #settings: ClusterSettings;
  #current = 0;

  constructor(nodes: readonly ServiceUrl[], settings: ClusterSettings) {
    this.#nodes = settings.shuffle ? shuffled(nodes) : nodes;
    this.#settings = settings;
  }

  /** Tries each node at most once. `abort` ends the attempt in flight; `giveUp` lets it settle first. */
  async request<T>(request: EurekaRequest<T>, abort?: AbortSignal, giveUp = abort): Promise<T> {
    const first = this.#current;
    const failures: string[] = [];
    for (let tried = 0; tried < this.#nodes.length && !giveUp?.aborted; tried++) {
      const index = (first + tried) % this.#nodes.length;
      try {
        return await this.#ask(index, request, abort);
      } catch (error) {
        const { origin, pathname } = (this.#nodes[index] as ServiceUrl).url;
        // A wrong path is the usual cause. It stands apart, since the log masks the whole path of a URL.
        failures.push(`${origin} at ${maskPath(pathname)}: ${describeError(error)}`);
        // Unless another request has found a good node meanwhile.
        if (this.#current === index) this.#current = (index + 1) % this.#nodes.length;
      }
    }
    throw new Error(`no Eureka node answered (${failures.join("; ")})`);
  }

  /**
   * Ends within one `timeoutMs` in all, so it cannot wait for hung nodes one after another. If the
   * usual node is slow, it asks all the others at once, and sends the request to the first that answers.
   */
  async requestInHaste<T>(request: EurekaRequest<T>): Promise<T> {
    const { timeoutMs } = this.#settings;
    const done = new AbortController();
    const { signal } = done;
    const detour = async () => {
      await sleep(timeoutMs / 4, undefined, { signal, ref: false });
      const others = [...this.#nodes.keys()].filter((index) => index !== this.#current);
      this.#current = await Promise.any(
        others.map((index) => this.#ask(index, IS_EUREKA, signal).then(() => index)),
      );
      return this.#ask(this.#current, request, signal);
    };
    const eitherWay = () => {
      const usual = this.request(request, signal);
      return Promise.race([usual, detour().catch(() => usual)]);
    };
    // Each node adds a listener to the signal.
    setMaxListeners(this.#nodes.length + 2, signal);
    return withDeadline(timeoutMs, eitherWay, { countsStalls: true }).finally(() => done.abort());
  }

  #ask<T>(index: number, request: EurekaRequest<T>, abort: AbortSignal | undefined): Promise<T> {
    const { timeoutMs, headers, agent } = this.#settings;
    const { url } = this.#nodes[index] as ServiceUrl;
    return withDeadline(timeoutMs, (signal) => askNode(url, request, { headers, agent, signal }), {
      signal: abort,
    });
  }
}

function shuffled<T>(items: readonly T[]): T[] {
  return items
    .map((item) => ({ item, rank: Math.random() }))
    .sort((a, b) => a.rank - b.rank)
    .map(({ item }) => item);
}
