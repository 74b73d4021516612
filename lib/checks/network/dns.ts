import dns from "node:dns/promises";
import type { Checker } from "../../index.js";
import { answersSoon, lookUp } from "../../outbound/lookups.js";
import { hostRule } from "../../outbound/options.js";
import { uncancellable } from "../restraint.js";

/**
 * Passes if the name resolves as it would for a connection, with search domains and the hosts file.
 *
 * @example
 * dnsCheck("billing.default.svc");
 */
export function dnsCheck(hostname: string): Checker {
  const name = hostRule(hostname, "dnsCheck hostname");
  const resolve = () => dns.lookup(name, { all: true });
  return uncancellable(`lookup of ${name}`, async () => {
    const known = lookUp(name, { resolve });
    // While another name holds our one thread, there is no news of this one, so its last outcome stands.
    const lookup = known.pending;
    await answersSoon(known);
    if (lookup?.startedAt !== undefined || !known.last) await lookup?.done;
    if (known.last?.error) throw known.last.error;
  });
}
