import { once } from "node:events";
import { connect } from "node:net";
import type { Checker } from "../../index.js";
import { sharedLookup } from "../../outbound/lookups.js";
import { hostRule } from "../../outbound/options.js";
import { port, shape } from "../../support/options.js";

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
