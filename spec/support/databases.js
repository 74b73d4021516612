// Real databases for one test, and the manual's recipes for ORMs on each of them.
import { once } from "node:events";
import { recipe } from "./docs.js";
import { freePort } from "./processes.js";
import { failover, initMariaDb, initPostgres, scratchFolder, signalFamily } from "./real-servers.js";

/** A server on a port of its own, which `start` starts, behind a relay that can fall silent. */
export async function database(init, { onTestFinished }) {
  const [folder, port] = [scratchFolder(), await freePort()];
  const [begin, relay] = [init(folder.path), failover(port)];
  await once(relay.server.listen(0, "127.0.0.1"), "listening");
  const state = { port, relay, relayPort: relay.server.address().port, running: undefined };
  // PostgreSQL's children outlive a SIGKILL, and at SIGTERM it waits for its clients.
  const stop = (signal = "SIGKILL") => state.running?.stop(init === initPostgres ? "SIGINT" : signal);
  onTestFinished(async () => {
    relay.server.close();
    for (const socket of relay.sockets) socket.destroy();
    if (state.running) signalFamily(state.running, "SIGCONT");
    await stop();
    folder.remove();
  });
  return Object.assign(state, {
    stop,
    start: async (...args) => Object.assign(state, { running: await begin(port, ...args) }),
  });
}

export const urlOf = ({ url }, port) => url.replace("ADDRESS", `127.0.0.1:${port}`);

export const POSTGRESQL = {
  server: "PostgreSQL",
  init: initPostgres,
  url: "postgres://app:hunter2@ADDRESS/postgres",
  slowQuery: "select pg_sleep(0.25)",
};
export const MARIADB = {
  server: "MariaDB",
  init: initMariaDb,
  url: "mysql://app:hunter2@ADDRESS/mysql",
  slowQuery: "select sleep(0.25)",
};

/** The changes that the manual gives for MySQL. */
const onMysql = (code) =>
  code
    .replaceAll("postgresCheck", "mysqlCheck")
    .replace('client: "pg"', 'client: "mysql2"')
    .replace("connectionString", "uri")
    .replace("connectionTimeoutMillis", "connectTimeout")
    .replace('type: "postgres"', 'type: "mariadb"');

// Each `held` is the code of a function that counts what has been taken from the pool or is waiting for it.
const ORMS = [
  {
    orm: "Knex",
    query: "raw",
    held: "() => db.client.pool.numUsed() + db.client.pool.numPendingAcquires()",
  },
  {
    orm: "Sequelize",
    query: "query",
    held: "() => db.connectionManager.pool.using + db.connectionManager.pool.waiting",
  },
  {
    orm: "TypeORM",
    query: "query",
    held: `({ master, pool } = db.driver) => master
      ? master.totalCount - master.idleCount + master.waitingCount
      : pool._allConnections.length - pool._freeConnections.length + pool._connectionQueue.length`,
  },
];

export const ORM_RECIPES = ORMS.flatMap((each) => {
  const code = ["Knex, Sequelize and TypeORM", each.orm]
    .map((heading) => recipe("docs/databases.md", heading, "js"))
    .join("");
  return [POSTGRESQL, MARIADB].map((kind) => ({
    ...each,
    ...kind,
    name: `${each.orm} on ${kind.server}`,
    code: kind === MARIADB ? onMysql(code) : code,
  }));
});
