import { setMaxListeners } from "node:events";
import type { Agent } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { describeError } from "../log/errors.js";
import { maskPath } from "../log/mask.js";
import { agentRule, headersRule, urlRule } from "../outbound/options.js";
import { withDeadline } from "../support/deadline.js";
import { listOf, milliseconds, optional, type Rule, refuse } from "../support/options.js";
import { askNode, type EurekaRequest, IS_EUREKA, type Transport } from "./protocol.js";

/** One node of a Eureka cluster. */
export interface ServiceUrl {
  /** Ends in a slash, and holds any credentials. */
  readonly url: URL;
  /** As typed, less the credentials, plus the slash. */
  readonly label: string;
  /** As typed: the server compares hosts with their letter case. */
  readonly host: string;
}

const TYPED_PARTS = /^(https?:\/\/)(?:[^/]*@)?((\[.*?\]|[^:/]*).*?)\/*$/i;

export const serviceUrlRule: Rule<ServiceUrl> = (value, label) => {
  if (/;\s*https?:\/\//i.test(String(value)))
    throw new TypeError(`${label} has URLs that are joined by ";"; put a comma between them`);
  const url = urlRule(value, label);
  const typed = String(value).trim();
  // A password with "/" in it can pass for a port and a path, and would then reach the log.
  if (
    /[?#\s]/.test(typed.slice(typed.lastIndexOf("@") + 1)) ||
    `${url.pathname}${url.search}${url.hash}`.includes("@")
  ) {
    throw new TypeError(
      `${label} must have no query or space; put commas between URLs, and percent-encode / ? # in a password`,
    );
  }
  const [, scheme = "", address = "", host = ""] = TYPED_PARTS.exec(typed) ?? [];
  // eureka-js-client's settings name the list of applications, one level down.
  const withoutApps = (path: string) => path.replace(/(?<=\/(eureka|v2))\/apps$/, "");
  url.pathname = `${withoutApps(url.pathname.replace(/\/*$/, ""))}/`;
  return { url, label: `${scheme}${withoutApps(address)}/`, host };
};

/** A list, or a `defaultZone` string. */
export const serviceUrlsRule: Rule<ServiceUrl[]> = (value, label) => {
  const entries = [value].flat().flatMap((entry) => (typeof entry === "string" ? entry.split(",") : entry));
  const given = entries.filter((entry) => typeof entry !== "string" || entry.trim() !== "");
  if (value === undefined || given.length === 0)
    refuse(label, 'one or more URLs, such as "http://eureka:8761/eureka/"', value);
  const nodes = listOf(serviceUrlRule)(given, label);
  return [...new Map(nodes.map((node) => [node.label, node])).values()];
};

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
