import type { Checker } from "../index.js";
import { unlessAborted } from "../support/deadline.js";
import { hasMethods, rule } from "../support/options.js";
import { sharedOn } from "../support/process.js";
import { type Attempt, excusingBusyPool } from "./busy-pool.js";
import { limitRoundTrips } from "./restraint.js";

interface PgClient {
  readonly connection?: { readonly stream?: { readonly bytesRead: number; destroy(): void } };
  query(text: string): Promise<unknown>;
  release(destroy?: boolean): void;
  on(event: "error", listener: () => void): unknown;
  off(event: "error", listener: () => void): unknown;
}

interface PgPool {
  readonly totalCount: number;
  connect(): Promise<unknown>;
}

/** pg has no public way to give up a connect. Without these fields, only `connectionTimeoutMillis` ends one. */
interface PoolInternals {
  on?(event: "error", listener: () => void): unknown;
  newClient?(waiter: object): unknown;
  readonly options?: { readonly max?: number };
  _clients?: PgClient[];
  _pendingQueue?: object[];
}

type PgAttempt = Attempt<PgClient>;

const poolRule = rule<PgPool>(
  "a Pool of pg, and not one Client",
  (value) => hasMethods(value, "connect") && typeof (value as PgPool).totalCount === "number",
);

/**
 * Runs `select 1` through the application's pool. A connection that is silent at the deadline is destroyed.
 *
 * @example
 * postgresCheck(new pg.Pool({ connectionTimeoutMillis: 2000 }));
 */
export function postgresCheck(pool: PgPool): Checker {
  poolRule(pool, "postgresCheck pool");
  const connect = sharedOn(pool, "connect", () => prepare(pool));
  const roundTrip = limitRoundTrips(async (signal, whenOverdue, attempt: PgAttempt) => {
    whenOverdue(() => attempt.opened?.connection?.stream?.destroy());
    const client = (await connect(attempt)) as PgClient;
    attempt.servedAt = performance.now();
    // It came too late for this call, but nothing is wrong with it.
    if (signal.aborted) return client.release();
    // The query rejects with the same error. With no listener, the event would end the process.
    const ignore = () => {};
    client.on("error", ignore);
    try {
      await unlessAborted(client.query("select 1"), signal);
    } catch (error) {
      client.release(true);
      // With `pipeline: true`, that waits for the query, and so for ever on a silent server.
      client.connection?.stream?.destroy();
      throw error;
    }
    client.off("error", ignore);
    client.release();
  });
  const internals: PgPool & PoolInternals = pool;
  const isFull = () => pool.totalCount >= (internals.options?.max ?? Infinity);
  const sockets = () => (internals._clients ?? []).map(({ connection }) => connection?.stream);
  return excusingBusyPool({ isFull, sockets }, roundTrip);
}

/** Runs once for a pool, however many checks it has. Returns a `connect` that fills in its attempt. */
function prepare(pool: PgPool & PoolInternals): (attempt: PgAttempt) => Promise<unknown> {
  // The check leaves an idle connection in the pool. With no listener, its loss would end the process.
  pool.on?.("error", () => {});

  const queued = new WeakMap<object, PgAttempt>();
  let connecting: PgAttempt | undefined;
  const newClient = pool.newClient?.bind(pool);
  if (newClient) {
    pool.newClient = (waiter) => {
      const result = newClient(waiter);
      const attempt = queued.get(waiter) ?? connecting;
      if (attempt) attempt.opened = pool._clients?.at(-1);
      return result;
    };
  }
  return (attempt) => {
    const lastWaiter = pool._pendingQueue?.at(-1);
    connecting = attempt;
    try {
      const connected = pool.connect();
      const waiter = pool._pendingQueue?.at(-1);
      if (waiter && waiter !== lastWaiter) queued.set(waiter, attempt);
      return connected;
    } finally {
      connecting = undefined;
    }
  };
}
