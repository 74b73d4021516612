// Finds the pool inside a Knex, a Sequelize or a TypeORM DataSource. Each is known by its shape, and none is imported.
import { setTimeout as sleep } from "node:timers/promises";
import type { Checker } from "../../index.js";
import { guarded } from "../../support/events.js";
import { hasMethods, refuse } from "../../support/options.js";
import { sharedOn } from "../../support/process.js";
import { limitRoundTrips, OVERDUE_MS } from "../restraint.js";
import { type Connection, giveUpConnect, poolCheck, type SqlPool } from "./sql-pool.js";

/** A Knex, a Sequelize or a TypeORM DataSource. */
export type Orm =
  | { readonly client: unknown; raw(...args: never[]): unknown }
  | { readonly connectionManager: unknown; getDialect(): string }
  | { readonly driver: unknown; readonly isInitialized: boolean };

/** Each ORM's names for the dialects that a check takes. */
const DIALECTS = {
  postgresCheck: {
    Knex: ["pg", "cockroachdb"],
    Sequelize: ["postgres"],
    DataSource: ["postgres", "cockroachdb"],
  },
  mysqlCheck: { Knex: ["mysql2"], Sequelize: ["mysql"], DataSource: ["mysql", "mariadb"] },
};

// After a failed connect, Sequelize opens another if anyone waits by the next tick. The next call must not be that one.
const SEQUELIZE_PAUSE_MS = 50;

type OrmPool = Omit<SqlPool<Connection>, "onNew">;
type Slots = readonly { readonly resource: Connection }[] | undefined;

interface Knex {
  readonly isTransaction?: boolean;
  readonly client: {
    readonly driverName: string;
    readonly config?: { readonly connectionPool?: unknown };
    readonly pool?: {
      readonly used?: Slots;
      readonly free?: Slots;
      acquire(): { promise: Promise<Connection> };
      numPendingAcquires?(): number;
    };
    acquireConnection(): Promise<Connection>;
    releaseConnection(connection: Connection): unknown;
  };
}

interface SequelizePool {
  readonly write?: SequelizePool;
  readonly read?: SequelizePool;
  readonly waiting?: number;
  readonly _inUseObjects?: Slots;
  readonly _availableObjects?: Slots;
  destroy(connection: Connection): unknown;
}

interface Sequelize {
  getDialect(): string;
  readonly connectionManager: {
    readonly pool?: SequelizePool;
    getConnection(options: { type: "write" }): Promise<Connection>;
    releaseConnection(connection: Connection): unknown;
  };
}

interface DataSource {
  readonly isInitialized: boolean;
  readonly options: { readonly type: string };
  readonly driver: {
    readonly master?: object;
    readonly pool?: object;
    readonly poolCluster?: { readonly _nodes?: { readonly MASTER?: { readonly pool?: object } } };
  };
  query(text: string): Promise<unknown>;
}

/** Undefined if `given` is no ORM. `checkOfDriver` makes the check of a pool that the driver itself has made. */
export function ormCheck(
  given: unknown,
  name: keyof typeof DIALECTS,
  checkOfDriver: (pool: object) => Checker,
): Checker | undefined {
  const requireDialect = (kind: "Knex" | "Sequelize" | "DataSource", dialect: string) => {
    const taken = DIALECTS[name][kind];
    if (!taken.includes(dialect)) refuse(`${name}: the dialect of a ${kind}`, taken.join(" or "), dialect);
  };
  const orm = (given ?? {}) as Knex & Sequelize & DataSource;

  if (hasMethods(orm.client, "acquireConnection", "releaseConnection")) {
    const { client } = orm;
    requireDialect("Knex", client.driverName);
    if (orm.isTransaction) throw new TypeError(`${name} needs the Knex itself, and not a transaction`);
    if (client.config?.connectionPool && !client.pool?.numPendingAcquires)
      throw new TypeError(`${name} needs the pool that this Knex was given as its connectionPool`);
    return poolCheck(sharedOn(client, "sql-pool", () => poolOfKnex(client)));
  }
  // Ahead of any look at its `connectionManager`, which throws in that version.
  if (hasMethods(orm, "authenticate", "withConnection"))
    throw new TypeError(
      `${name} takes Sequelize 6, and not Sequelize 7; check that with () => db.authenticate()`,
    );
  if (hasMethods(orm.connectionManager, "getConnection") && hasMethods(orm, "getDialect")) {
    requireDialect("Sequelize", orm.getDialect());
    return poolCheck(sharedOn(orm, "sql-pool", () => poolOfSequelize(orm.connectionManager)));
  }
  if (typeof orm.isInitialized !== "boolean" || !orm.driver) return undefined;
  requireDialect("DataSource", orm.options.type);
  return dataSourceCheck(orm, checkOfDriver);
}

const connectionsIn = (...lists: Slots[]) =>
  lists.flatMap((slots = []) => slots.map((slot) => slot.resource));

function poolOfKnex(client: Knex["client"]): SqlPool<Connection> {
  // Knex lends no connection that has this mark. It logs the text when it comes across one.
  const markDead = (connection: Connection) =>
    Object.assign(connection, { __knex__disposed: "the health check found the database silent" });
  const pool: OrmPool = {
    // Not `acquireConnection` while there is a pool, since it logs a stack for each failure.
    borrow: () => client.pool?.acquire().promise ?? client.acquireConnection(),
    giveBack: (connection) => guarded(() => client.releaseConnection(connection)),
    discard: (connection) => pool.giveBack(markDead(connection)),
    discardIdle: markDead,
    all: () => connectionsIn(client.pool?.used, client.pool?.free),
    idle: () => connectionsIn(client.pool?.free),
  };
  return withBoundedConnects(pool, client, "driver", {
    countWaiters: () => client.pool?.used && client.pool.numPendingAcquires?.(),
    opened: () => pool.all(),
  });
}

function poolOfSequelize(manager: Sequelize["connectionManager"]): SqlPool<Connection> {
  const primary = () => manager.pool?.write ?? manager.pool;
  const connectionsOf = (pool?: SequelizePool) => connectionsIn(pool?._inUseObjects, pool?._availableObjects);
  const discard = (connection: Connection) => guarded(() => primary()?.destroy(connection));
  const pool: OrmPool = {
    // With two calls waiting, each failed connect makes it open another, until the pool is full of them.
    maxOut: 1,
    borrow: () =>
      manager
        .getConnection({ type: "write" })
        .catch((error: unknown) => sleep(SEQUELIZE_PAUSE_MS).then(() => Promise.reject(error))),
    giveBack: (connection) => guarded(() => manager.releaseConnection(connection)),
    discard,
    discardIdle: discard,
    all: () => connectionsOf(primary()),
    idle: () => connectionsIn(primary()?._availableObjects),
  };
  return withBoundedConnects(pool, manager, "lib", {
    countWaiters: () => primary()?._inUseObjects && primary()?.waiting,
    opened: () => [...pool.all(), ...connectionsOf(manager.pool?.read)],
  });
}

/** There is no pool before `initialize()`, and each `initialize()` makes a new one. */
function dataSourceCheck(source: DataSource, checkOfDriver: (pool: object) => Checker): Checker {
  const checks = new WeakMap<object, Checker>();
  const plainCheck = limitRoundTrips(() => source.query("select 1"));
  return async (context) => {
    if (!source.isInitialized) throw new Error("the DataSource is not initialized");
    const { master, pool, poolCluster } = source.driver;
    const primary = master ?? pool ?? poolCluster?._nodes?.MASTER?.pool;
    if (!primary) return plainCheck(context);
    const check = checks.get(primary) ?? checkOfDriver(primary);
    checks.set(primary, check);
    return check(context);
  };
}

/**
 * Gives up a connect that the pool began for checks alone, if it has not succeeded in 8 s. These pools do not tell
 * of a connection until it is open, so we see it in the driver's module, which the ORM keeps at `holder[key]`.
 * `countWaiters` gives undefined where the pool's private fields are missing, and then no connect is given up.
 */
function withBoundedConnects(
  pool: OrmPool,
  holder: object,
  key: string,
  { countWaiters, opened }: { countWaiters: () => number | undefined; opened: () => Connection[] },
): SqlPool<Connection> {
  let waitingChecks = 0;
  let onNew = (_opening: Connection) => {};
  const bound = (opening: Connection) => {
    onNew(opening);
    const giveUp = () => opened().includes(opening) || giveUpConnect(opening);
    const isForChecks = waitingChecks > 0 && (countWaiters() ?? Infinity) <= waitingChecks;
    if (isForChecks) setTimeout(giveUp, OVERDUE_MS).unref();
    return opening;
  };
  const driver = Reflect.get(holder, key);
  if (driver) {
    const construct = (Client: new (settings: unknown) => Connection, [settings]: unknown[]) =>
      bound(new Client(settings));
    const replaced = driver.Client
      ? { Client: { value: new Proxy(driver.Client, { construct }) } }
      : { createConnection: { value: (settings: unknown) => bound(driver.createConnection(settings)) } };
    Reflect.set(holder, key, Object.create(driver, replaced));
  }
  return {
    ...pool,
    onNew(listener) {
      onNew = listener;
    },
    borrow(onOpen) {
      waitingChecks++;
      return pool.borrow(onOpen).finally(() => waitingChecks--);
    },
  };
}
