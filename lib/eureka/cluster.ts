import { type OutboundReply, send } from "../outbound/client.js";
import { withDeadline } from "../support/deadline.js";
import { describeError } from "../support/errors.js";
import { milliseconds, optional } from "../support/options.js";
import type { ServiceUrl } from "./service-urls.js";

const MAX_REPLY_BYTES = 8 * 2 ** 20;

export const timeoutRule = optional(milliseconds(), 5000);

export interface EurekaRequest<T> {
  readonly method: string;
  /** Relative to the service URL. */
  readonly path: string;
  readonly body?: object;
  /** Whether 404 is an answer. Otherwise it means that the service URL is wrong. */
  readonly mayBeMissing?: boolean;
  /** A throw moves on to the next node. */
  parse(reply: OutboundReply): T;
}

/** Sends each request to one node, which replicates it. Keeps to a node for as long as it answers. */
export class Cluster {
  readonly #nodes: readonly ServiceUrl[];
  readonly #timeoutMs: number;
  #current = 0;

  constructor(nodes: readonly ServiceUrl[], timeoutMs: number) {
    this.#nodes = nodes;
    this.#timeoutMs = timeoutMs;
  }

  /** Tries each node at most once. `abort` ends the attempt in flight; `giveUp` lets it settle first. */
  async request<T>(request: EurekaRequest<T>, abort?: AbortSignal, giveUp = abort): Promise<T> {
    const first = this.#current;
    const failures: string[] = [];
    for (let tried = 0; tried < this.#nodes.length && !giveUp?.aborted; tried++) {
      const index = (first + tried) % this.#nodes.length;
      const node = this.#nodes[index] as ServiceUrl;
      try {
        return await withDeadline(this.#timeoutMs, (signal) => ask(node, request, signal), { signal: abort });
      } catch (error) {
        failures.push(`${node.label}: ${describeError(error)}`);
        if (this.#current === index) this.#current = (index + 1) % this.#nodes.length;
      }
    }
    throw new Error(`no Eureka node answered (${failures.join("; ")})`);
  }
}

async function ask<T>(node: ServiceUrl, request: EurekaRequest<T>, signal: AbortSignal): Promise<T> {
  const { method, path, body, mayBeMissing } = request;
  const reply = await send(new URL(path, node.url), {
    method,
    // Without Accept the reply is XML, and Netflix's own build refuses a client that cannot take gzip.
    headers: {
      accept: "application/json",
      "accept-encoding": "gzip",
      ...(body && { "content-type": "application/json" }),
    },
    body: body && JSON.stringify(body),
    signal,
    read: { maxBytes: MAX_REPLY_BYTES, overflow: "fail" },
  });
  const isAnswer = (reply.status >= 200 && reply.status < 300) || (reply.status === 404 && mayBeMissing);
  if (!isAnswer) throw new Error(`HTTP status ${reply.status}`);
  // A login page or a proxy's default page can come with any status.
  if (reply.body.trimStart().startsWith("<"))
    throw new Error(`HTTP status ${reply.status} with HTML or XML, not JSON`);
  return request.parse(reply);
}
