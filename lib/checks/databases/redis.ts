import { errorMonitor } from "node:events";
import type { Checker } from "../../index.js";
import { describeError, toError } from "../../log/errors.js";
import { guarded } from "../../support/events.js";
import { boolean, hasMethods, optional, rule, shape } from "../../support/options.js";
import { sharedOn } from "../../support/process.js";
import { limitRoundTrips, MAX_OUT } from "../restraint.js";
import { isRedisCluster, type RedisCluster, redisClusterCheck } from "./redis-cluster.js";

const FIRST_RECONNECT_PAUSE_MS = 1000;
const MAX_RECONNECT_PAUSE_MS = 300_000;

/** Options of `redisCheck()`. */
export interface RedisCheckOptions {
  /** Also fail on a full server, and on a replica, where it has the client connect anew. Default false. */
  writable?: boolean | undefined;
}

interface RedisClient {
  ping(): Promise<unknown>;
  on(event: "ready", listener: () => void): unknown;
  off(event: "ready", listener: () => void): unknown;
}

/** `call` and `disconnect` are those of ioredis, and `sendCommand` is that of redis. */
interface EitherClient extends RedisClient {
  on(event: "ready" | symbol, listener: (error: unknown) => void): unknown;
  listenerCount(event: "error"): number;
  call?(...words: string[]): Promise<unknown>;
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
 * A command cannot be taken back, so it never has more than two unanswered.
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
  const requireWritable = writableTest(client);
  // In redis each write restarts `socketTimeout`, so a second PING would put off the end of a silent connection.
  const maxOut = client.call ? MAX_OUT : 1;
  const roundTrip = limitRoundTrips(async (signal) => {
    let onReady = () => {};
    // A client can be set to drop its unanswered commands when it reconnects, and those never settle.
    const dropped = new Promise((resolve) => {
      onReady = () => signal.aborted && resolve("dropped");
    });
    client.on("ready", onReady);
    try {
      const reply = await Promise.race([unlessForbidden(client.ping(), () => "NOPERM"), dropped]);
      if (reply === undefined)
        throw new Error("ping() gave no reply; pass a client whose commands return promises");
      if (writable && !signal.aborted) await Promise.race([requireWritable(), dropped]);
    } finally {
      client.off("ready", onReady);
    }
  }, maxOut);
  return async (context) =>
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

/** Only a live server says NOPERM, so that is an answer too. */
function unlessForbidden(command: Promise<unknown>, instead: () => unknown): Promise<unknown> {
  return Promise.resolve(command).catch((error: unknown) =>
    toError(error).message.startsWith("NOPERM") ? instead() : Promise.reject(error),
  );
}

/** Gives a function that rejects unless the server takes writes. */
function writableTest(client: EitherClient): () => Promise<void> {
  const send = (...words: string[]) => client.call?.(...words) ?? client.sendCommand(words);
  const goByRole = async () => {
    // No ACL can forbid HELLO, whose reply is a list or a map. A server that lacks it tells us nothing.
    const hello = await send("HELLO").catch(() => []);
    if (Object.values(hello as object).includes("replica"))
      throw new Error("READONLY the server is a replica");
  };

  let pauseMs = 0;
  let reconnectAt = 0;
  // After a failover, the server's name leads to the new primary. But a reconnect fails the reads in flight.
  const reconnectIfDue = () => {
    if (performance.now() < reconnectAt) return undefined;
    pauseMs = Math.min(pauseMs * 2 || FIRST_RECONNECT_PAUSE_MS, MAX_RECONNECT_PAUSE_MS);
    reconnectAt = performance.now() + pauseMs;
    if (client.call) return client.disconnect(true);
    // redis emits an error when its connection ends, and with no listener that would end the process.
    return client.listenerCount("error") > 0 && send("QUIT");
  };

  return async () => {
    try {
      // XX sets only a key that exists, so this changes nothing. A replica refuses it, and so does a full server.
      await unlessForbidden(send("SET", "kube-healthz:no-such-key", "", "XX"), goByRole);
      pauseMs = reconnectAt = 0;
    } catch (error) {
      if (toError(error).message.startsWith("READONLY")) void guarded(reconnectIfDue);
      throw error;
    }
  };
}
