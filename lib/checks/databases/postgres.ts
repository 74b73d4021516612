import type { Checker } from "../../index.js";
import { hasMethods, rule } from "../../support/options.js";
import { sharedOn } from "../../support/process.js";
import { type Orm, ormCheck } from "./orms.js";
import { type Connection, poolCheck, type SqlPool } from "./sql-pool.js";

interface PgClient extends Connection {
  release(destroy?: boolean): void;
  on(event: "error", listener: () => void): unknown;
  off(event: "error", listener: () => void): unknown;
}

interface PgPool {
  readonly totalCount: number;
  connect(): Promise<unknown>;
}

/** pg has no public way to give up a connect, or to close an idle connection. */
interface PoolInternals {
  on?(event: "error" | "connect", listener: (client: PgClient) => void): unknown;
  newClient?(waiter: object): unknown;
  _remove?(client: PgClient): void;
  _clients?: PgClient[];
  _idle?: { client: PgClient }[];
  _pendingQueue?: object[];
}

type OnOpen = (opening: PgClient | undefined) => void;

const poolRule = rule<PgPool>(
  "a Pool of pg, a Knex, a Sequelize or a DataSource, and not one client or a transaction",
  (value) => hasMethods(value, "connect") && typeof (value as PgPool).totalCount === "number",
);

const ignore = () => {};

/**
 * Runs `select 1` through the application's pool, which may be that of a Knex, a Sequelize or a TypeORM DataSource.
 *
 * @example
 * postgresCheck(new pg.Pool());
 */
export function postgresCheck(pool: PgPool | Orm): Checker {
  const forOrm = ormCheck(pool, "postgresCheck", (inner) => postgresCheck(inner as PgPool));
  if (forOrm) return forOrm;
  const bare = poolRule(pool, "postgresCheck pool");
  return poolCheck(sharedOn(bare, "sql-pool", () => prepare(bare)));
}

/** Runs once for a pool, however many checks it has. */
function prepare(pool: PgPool & PoolInternals): SqlPool<PgClient> {
  // The check leaves an idle connection in the pool. With no listener, its loss would end the process.
  pool.on?.("error", ignore);

  const queued = new WeakMap<object, OnOpen>();
  let connecting: OnOpen | undefined;
  const newClient = pool.newClient?.bind(pool);
  if (newClient) {
    pool.newClient = (waiter) => {
      const result = newClient(waiter);
      (queued.get(waiter) ?? connecting)?.(pool._clients?.at(-1));
      return result;
    };
  }
  const connect = (onOpen: OnOpen) => {
    const lastWaiter = pool._pendingQueue?.at(-1);
    connecting = onOpen;
    try {
      const connected = pool.connect();
      const waiter = pool._pendingQueue?.at(-1);
      if (waiter && waiter !== lastWaiter) queued.set(waiter, onOpen);
      return connected as Promise<PgClient>;
    } finally {
      connecting = undefined;
    }
  };
  return {
    async borrow(onOpen) {
      const client = await connect(onOpen);
      // The query fails with the same error. With no listener, the event would end the process.
      client.on("error", ignore);
      return client;
    },
    giveBack(client) {
      client.off("error", ignore);
      client.release();
    },
    discard: (client) => client.release(true),
    discardIdle: (client) => pool._remove?.(client),
    onNew: (listener) => pool.on?.("connect", listener),
    all: () => pool._clients ?? [],
    idle: () => pool._idle?.map(({ client }) => client) ?? [],
  };
}
