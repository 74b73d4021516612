import dns from "node:dns/promises";
import { once } from "node:events";
import { connect } from "node:net";
import type { Checker } from "../../index.js";
import { answersSoon, lookUp, sharedLookup } from "../../outbound/lookups.js";
import { hostRule } from "../../outbound/options.js";
import { port, shape } from "../../support/options.js";
import { uncancellable } from "../restraint.js";

const MYSQL_PORT = 3306;

const addressRule = shape({ host: hostRule, port });

/**
 * Passes if a connection opens. The kernel accepts for a frozen server too, so prefer a real query.
 *
 * @example
 * tcpCheck({ host: "smtp", port: 25 });
 */
export function tcpCheck(address: { host: string; port: number | string }): Checker {
  const options = addressRule(address, "tcpCheck address");
  if (options.port === MYSQL_PORT) {
    throw new TypeError(
      "tcpCheck must not be aimed at MySQL's port, since MySQL blocks an address whose connections keep ending before the handshake; use mysqlCheck",
    );
  }
  return async ({ signal }) => {
    signal.throwIfAborted();
    const socket = connect({ ...options, lookup: sharedLookup });
    try {
      await once(socket, "connect", { signal });
    } finally {
      socket.destroy();
    }
  };
}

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
