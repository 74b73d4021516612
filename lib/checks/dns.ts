import dns from "node:dns/promises";
import type { Checker } from "../index.js";
import { hostRule } from "../outbound/options.js";
import { uncancellable } from "./uncancellable.js";

/**
 * Passes if the name resolves as it would for a connection, with search domains and the hosts file.
 *
 * @example
 * dnsCheck("billing.default.svc");
 */
export function dnsCheck(hostname: string): Checker {
  const name = hostRule(hostname, "dnsCheck hostname");
  return uncancellable(`lookup of ${name}`, async () => {
    await dns.lookup(name);
  });
}
