import { once } from "node:events";
import { connect } from "node:net";
import type { Checker } from "../index.js";
import { sharedLookup } from "../outbound/lookups.js";
import { hostRule } from "../outbound/options.js";
import { port, shape } from "../support/options.js";

const addressRule = shape({ host: hostRule, port });

/**
 * Passes if a connection opens. The kernel accepts for a frozen server too, so prefer a real query.
 *
 * @example
 * tcpCheck({ host: "smtp", port: 25 });
 */
export function tcpCheck(address: { host: string; port: number | string }): Checker {
  const options = addressRule(address, "tcpCheck address");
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
