import type { Agent } from "node:http";
import type { Checker } from "../../index.js";
import { send } from "../../outbound/client.js";
import { agentRule, headersRule, urlRule } from "../../outbound/options.js";
import { integer, oneOfInAnyCase, oneOrMany, optional, shape } from "../../support/options.js";

/** Options of `httpCheck()`. */
export interface HttpCheckOptions {
  /** Default GET. */
  method?: "GET" | "HEAD" | "get" | "head" | undefined;
  headers?: Readonly<Record<string, string>> | undefined;
  /** The statuses that pass. Default 200 to 299. */
  status?: number | readonly number[] | undefined;
  /** For a private certificate authority, a client certificate or a proxy. */
  agent?: Agent | undefined;
}

const optionsRule = shape({
  method: optional(oneOfInAnyCase(["GET", "HEAD"]), "GET"),
  headers: headersRule,
  status: optional(oneOrMany(integer(200, 599))),
  agent: agentRule,
});

/**
 * Passes on the status of one request. It follows no redirect and reads no body.
 *
 * @example
 * httpCheck("http://billing:8080/readyz");
 */
export function httpCheck(url: string | URL, options?: HttpCheckOptions): Checker {
  const target = urlRule(url, "httpCheck url");
  const { method, headers, agent, status: expected } = optionsRule(options, "httpCheck options");
  if (expected?.length === 0)
    throw new TypeError("httpCheck options.status is empty; list a status, or leave it out");
  return async ({ signal }) => {
    const { status } = await send(target, { method, headers, agent, signal });
    if (expected ? expected.includes(status) : status >= 200 && status < 300) return;
    // Only the origin: a webhook's path is its token.
    throw new Error(
      `${target.origin} gave status ${status}; expected ${expected?.join(" or ") ?? "200 to 299"}`,
    );
  };
}
