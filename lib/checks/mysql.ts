import type { Checker } from "../index.js";
import { unlessAborted } from "../support/deadline.js";
import { withMethods } from "../support/options.js";
import { sharedOn } from "../support/process.js";
import { type Attempt, excusingBusyPool } from "./busy-pool.js";
import { limitRoundTrips } from "./restraint.js";

interface PromiseConnection {
  readonly connection: { readonly stream?: { destroy(): void } };
  query(text: string): Promise<unknown>;
  release(): void;
  destroy(): void;
}

type Waiter = (error: Error | null, connection: { promise(): PromiseConnection }) => void;

interface PooledConnection {
  readonly stream?: { readonly bytesRead: number; destroy(error: Error): void };
}

type MysqlAttempt = Attempt<PooledConnection>;

interface CallbackPool {
  readonly config?: { readonly connectionLimit?: number };
  /** Both are private. Without them, a server that greets and then falls silent holds a connect for good. */
  readonly _allConnections?: { peekBack?(): PooledConnection | undefined; toArray?(): PooledConnection[] };
  readonly _connectionQueue?: { peekBack?(): Waiter | undefined };
  getConnection(waiter: Waiter): unknown;
}

const poolRule = withMethods<CallbackPool>("a pool of mysql2, from createPool()", "getConnection", "promise");

/**
 * Runs `select 1` through the application's mysql2 pool, of either API. A connection that is silent
 * at the deadline is destroyed.
 *
 * @example
 * mysqlCheck(mysql.createPool({ uri, connectTimeout: 2000 }));
 */
export function mysqlCheck(pool: { getConnection(...args: never[]): unknown }): Checker {
  // A pool of the promise API holds one of the callback API.
  const corePool = poolRule((pool as { pool?: unknown } | undefined)?.pool ?? pool, "mysqlCheck pool");
  const connect = sharedOn(corePool, "connect", () => prepare(corePool));
  const roundTrip = limitRoundTrips(async (signal, whenOverdue, attempt: MysqlAttempt) => {
    whenOverdue(() => attempt.opened?.stream?.destroy(new Error("the connect was given up")));
    const client = await connect(attempt);
    attempt.servedAt = performance.now();
    try {
      // If it came too late for this call, nothing is wrong with it.
      if (!signal.aborted) await unlessAborted(client.query("select 1"), signal);
    } catch (error) {
      client.destroy();
      // `destroy` only ends our half, and would leave the socket open until the server answers.
      client.connection.stream?.destroy();
      throw error;
    }
    client.release();
  });
  const sockets = () => (corePool._allConnections?.toArray?.() ?? []).map(({ stream }) => stream);
  // A limit of 0 is no limit.
  const isFull = () => sockets().length >= (corePool.config?.connectionLimit || Infinity);
  return excusingBusyPool({ isFull, sockets }, roundTrip);
}

/** Runs once for a pool, however many checks it has. Returns a `connect` that fills in its attempt. */
function prepare(pool: CallbackPool): (attempt: MysqlAttempt) => Promise<PromiseConnection> {
  const attempts = new WeakMap<Waiter, MysqlAttempt>();
  const getConnection = pool.getConnection.bind(pool);
  const newest = () => ({
    opened: pool._allConnections?.peekBack?.(),
    queued: pool._connectionQueue?.peekBack?.(),
  });
  // When a full pool gets room, it calls this again for a queued waiter, and only then opens a socket.
  pool.getConnection = (waiter) => {
    const attempt = attempts.get(waiter);
    if (!attempt) return getConnection(waiter);
    const [before, result, { opened, queued }] = [newest(), getConnection(waiter), newest()];
    if (opened !== before.opened) attempt.opened = opened;
    // Tracing wraps the waiter, so the one in the queue may not be the one that was given.
    if (queued && queued !== before.queued) attempts.set(queued, attempt);
    return result;
  };
  return (attempt) =>
    new Promise((resolve, reject) => {
      const waiter: Waiter = (error, connection) => (error ? reject(error) : resolve(connection.promise()));
      attempts.set(waiter, attempt);
      pool.getConnection(waiter);
    });
}
