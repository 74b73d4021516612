import { errorMonitor } from "node:events";
import type { Checker } from "../index.js";
import { describeError, guarded, toError } from "../support/errors.js";
import { boolean, hasMethods, optional, rule, shape } from "../support/options.js";
import { sharedOn } from "../support/process.js";
import { isRedisCluster, type RedisCluster, redisClusterCheck } from "./redis-cluster.js";
import { limitRoundTrips } from "./restraint.js";

/** Options of `redisCheck()`. */
export interface RedisCheckOptions {
  /** Fail on a replica too, and have the client connect anew. Default false. */
  writable?: boolean;
}

interface RedisClient {
  ping(): Promise<unknown>;
  on(event: "ready", listener: () => void): unknown;
  off(event: "ready", listener: () => void): unknown;
}

/** `status` and `disconnect` are those of ioredis, and `sendCommand` is that of redis. */
interface EitherClient extends RedisClient {
  readonly status?: string;
  on(event: "ready" | symbol, listener: (error: unknown) => void): unknown;
  del(key: string): Promise<unknown>;
  disconnect(reconnects: boolean): void;
  sendCommand(words: string[]): Promise<unknown>;
}

const clientRule = rule<EitherClient>(
  "a client of ioredis or redis",
  // A MySQL connection can ping too.
  (value) => hasMethods(value, "ping", "on", "off", "multi"),
);
const optionsRule = shape({ writable: optional(boolean, false) });

/**
 * Sends PING through the application's client, of ioredis or redis, or asks a cluster for its state.
 * A command cannot be taken back, so while two are unanswered it sends no more.
 *
 * @example
 * redisCheck(new Redis(url), { writable: true });
 */
export function redisCheck(given: RedisClient | RedisCluster, options?: RedisCheckOptions): Checker {
  const { writable } = optionsRule(options, "redisCheck options");
  if (isRedisCluster(given)) {
    if (!writable) return redisClusterCheck(given);
    throw new TypeError(
      "redisCheck options.writable needs a client of one server; a cluster's finds its primaries",
    );
  }
  const client = clientRule(given, "redisCheck client");
  const connection = sharedOn(client, "last-error", () => followErrors(client));
  const roundTrip = limitRoundTrips(async (signal) => {
    let onReady = () => {};
    // A client can be set to drop its unanswered commands when it reconnects, and those never settle.
    const dropped = new Promise((resolve) => {
      onReady = () => signal.aborted && resolve("dropped");
    });
    client.on("ready", onReady);
    try {
      const reply = await Promise.race([client.ping(), dropped]);
      if (reply === undefined)
        throw new Error("ping() gave no reply; pass a client whose commands return promises");
      if (writable && !signal.aborted) await Promise.race([requireWritable(client), dropped]);
    } finally {
      client.off("ready", onReady);
    }
  });
  return (context) =>
    roundTrip(context).catch((cause: unknown) => {
      const { lastError } = connection;
      if (lastError === undefined || lastError === cause) throw cause;
      const message = `${toError(cause).message}; the client's last error: ${describeError(lastError)}`;
      throw new Error(message, { cause });
    });
}

/** Keeps the last error since the client was ready. A listener for "error" would change what an unhandled one does. */
function followErrors(client: EitherClient): { lastError?: unknown } {
  const connection: { lastError?: unknown } = {};
  client.on(errorMonitor, (error) => Object.assign(connection, { lastError: error }));
  client.on("ready", () => Object.assign(connection, { lastError: undefined }));
  return connection;
}

/** Deleting a key that does not exist changes nothing, and only a replica refuses it. */
async function requireWritable(client: EitherClient): Promise<void> {
  try {
    await client.del("kube-healthz:no-such-key");
  } catch (error) {
    // After a failover, the server's name leads to the new primary.
    const connectAnew = () => (client.status ? client.disconnect(true) : client.sendCommand(["QUIT"]));
    if (toError(error).message.startsWith("READONLY")) void guarded(connectAnew);
    throw error;
  }
}
