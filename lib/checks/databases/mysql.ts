import type { Checker } from "../../index.js";
import { withMethods } from "../../support/options.js";
import { sharedOn } from "../../support/process.js";
import { type Orm, ormCheck } from "./orms.js";
import { type Connection, poolCheck, type SqlPool } from "./sql-pool.js";

interface PooledConnection extends Connection {
  release(): void;
  destroy(): void;
}

type Waiter = (error: Error | null, connection: PooledConnection) => void;
type OnOpen = (opening: PooledConnection | undefined) => void;

/** In mysql2 a class of its own, and in the older `mysql` package an array. */
type Queue<Item> = Item[] | { toArray(): Item[] } | undefined;

/** The queues are private. Without them, a server that greets and then falls silent holds a connect for good. */
interface CallbackPool {
  readonly _allConnections?: Queue<PooledConnection>;
  readonly _freeConnections?: Queue<PooledConnection>;
  readonly _connectionQueue?: Queue<Waiter>;
  getConnection(waiter: Waiter): unknown;
  on?(event: "connection", listener: (connection: Connection) => void): unknown;
}

const poolRule = withMethods<CallbackPool>(
  "a pool of mysql2, a Knex, a Sequelize or a DataSource, and not one connection or a transaction",
  "getConnection",
  "promise",
);

/**
 * Runs `select 1` through the application's mysql2 pool, of either API, or through that of a Knex, a Sequelize or a
 * TypeORM DataSource.
 *
 * @example
 * mysqlCheck(mysql.createPool({ uri, connectTimeout: 2000 }));
 */
export function mysqlCheck(pool: { getConnection(...args: never[]): unknown } | Orm): Checker {
  // A pool of the promise API holds one of the callback API.
  const bare = (pool as { pool?: unknown } | undefined)?.pool ?? pool;
  return ormCheck(pool, "mysqlCheck", checkOfPool) ?? checkOfPool(poolRule(bare, "mysqlCheck pool"));
}

/** The pool of TypeORM 0.3 may be one of the `mysql` package. */
const checkOfPool = (pool: object) =>
  poolCheck(sharedOn(pool, "sql-pool", () => prepare(pool as CallbackPool)));
const itemsOf = <Item>(queue: Queue<Item>) =>
  Array.isArray(queue) ? [...queue] : (queue?.toArray?.() ?? []);

/** Runs once for a pool, however many checks it has. */
function prepare(pool: CallbackPool): SqlPool<PooledConnection> {
  const ourWaiters = new WeakMap<Waiter, OnOpen>();
  const getConnection = pool.getConnection.bind(pool);
  const newest = () => ({
    opened: itemsOf(pool._allConnections).at(-1),
    queued: itemsOf(pool._connectionQueue).at(-1),
  });
  // When a full pool gets room, it calls this again for a queued waiter, and only then opens a socket.
  pool.getConnection = (waiter) => {
    const onOpen = ourWaiters.get(waiter);
    if (!onOpen) return getConnection(waiter);
    const before = newest();
    const result = getConnection(waiter);
    const { opened, queued } = newest();
    if (opened !== before.opened) onOpen(opened);
    // Tracing wraps the waiter, so the one in the queue may not be the one that was given.
    if (queued && queued !== before.queued) ourWaiters.set(queued, onOpen);
    return result;
  };
  return {
    borrow: (onOpen) =>
      new Promise((resolve, reject) => {
        const waiter: Waiter = (error, connection) => (error ? reject(error) : resolve(connection));
        ourWaiters.set(waiter, onOpen);
        pool.getConnection(waiter);
      }),
    giveBack: (connection) => connection.release(),
    // `destroy` would drop the commands that wait behind ours with no word, and `pool.end()` may be one of them.
    discard: (connection) =>
      connection.stream
        ? connection.stream.destroy(new Error("the database was silent"))
        : connection.destroy(),
    discardIdle: (connection) => connection.destroy(),
    onNew: (listener) => pool.on?.("connection", listener),
    all: () => itemsOf(pool._allConnections),
    idle: () => itemsOf(pool._freeConnections),
  };
}
