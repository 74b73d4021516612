// Every kind of SQL pool, with its default settings: busy, leaked, after a failover, and behind PgBouncer.
import { once } from "node:events";
import net from "node:net";
import { dirname } from "node:path";
import { pipeline } from "node:stream";
import Knex from "knex";
import { Handler } from "kube-healthz";
import { mysqlCheck, postgresCheck } from "kube-healthz/checks";
import mysql from "mysql2/promise";
import pg from "pg";
import { Sequelize } from "sequelize";
import { DataSource } from "typeorm";
import { beforeAll, describe, expect, test } from "vitest";
import { createWebSocketStream, WebSocket, WebSocketServer } from "ws";
import { useApps } from "../support/apps.js";
import { runIn } from "../support/consumer.js";
import { database, MARIADB, POSTGRESQL, urlOf } from "../support/databases.js";
import { recipe } from "../support/docs.js";
import { freePort, fromRoot, sleep, statusOf, times, until } from "../support/index.js";
import { launch } from "../support/processes.js";
import { signalFamily, startPgBouncer } from "../support/real-servers.js";
import { repeatCalls, startLoad } from "../support/rollout.js";

// TypeORM takes pg-native and mysql by itself if they are there, so they are not in the repository's own install.
const apps = useApps(
  ..."pg@8 pg-native@3 mysql@2 typeorm@0.3 @neondatabase/serverless@1 @sequelize/core@7.0.0-alpha.48 @sequelize/postgres@7.0.0-alpha.48".split(
    " ",
  ),
);
beforeAll(() =>
  runIn(apps.path(), "npm", "rebuild", "libpq", `--nodedir=${dirname(dirname(process.execPath))}`),
);

const quiet = { warn() {} };

// Each gives the thing to check, a way to query it, and a way to take a connection and never give it back.
const LIBRARIES = {
  "a bare pool"(url, max, more) {
    const isPostgres = url.startsWith("postgres");
    const pool = isPostgres
      ? new pg.Pool({ connectionString: url, max, ...more })
      : mysql.createPool({ uri: url, connectionLimit: max, ...more });
    const leak = async () =>
      (await (isPostgres ? pool.connect() : pool.getConnection())).on("error", () => {});
    // A pg client that is lent out emits its loss, as well as failing its query.
    pool.on("connect", (client) => client.on("error", () => {}));
    return { subject: pool, query: (text) => pool.query(text), leak };
  },
  Knex(url, max) {
    const client = url.startsWith("postgres") ? "pg" : "mysql2";
    const subject = Knex({ client, connection: url, pool: { min: 0, max }, log: quiet });
    return { subject, query: (text) => subject.raw(text), leak: () => subject.transaction() };
  },
  Sequelize(url, max, more) {
    const subject = new Sequelize(url, { logging: false, pool: { max }, ...more });
    return { subject, query: (text) => subject.query(text), leak: () => subject.transaction() };
  },
  async TypeORM(url, poolSize, more = { url }, Source = DataSource) {
    const type = url.startsWith("postgres") ? "postgres" : "mariadb";
    const subject = await new Source({ type, poolSize, ...more }).initialize();
    return {
      subject,
      query: (text) => subject.query(text),
      leak: () => subject.createQueryRunner().connect(),
    };
  },
};

/** Neon's driver speaks PostgreSQL inside a WebSocket. */
async function neonPool(url, max) {
  const { Pool, neonConfig } = apps.require("@neondatabase/serverless");
  const proxy = new WebSocketServer({ host: "127.0.0.1", port: 0 }).on("connection", (socket) => {
    const [front, back] = [createWebSocketStream(socket), net.connect(new URL(url).port, "127.0.0.1")];
    pipeline(front, back, front, () => {});
  });
  await once(proxy, "listening");
  const wsProxy = () => `127.0.0.1:${proxy.address().port}`;
  Object.assign(neonConfig, {
    webSocketConstructor: WebSocket,
    wsProxy,
    useSecureWebSocket: false,
    pipelineConnect: false,
  });
  return new Pool({ connectionString: url, max });
}

const ofPgPool = (pool) => ({
  subject: pool.on("connect", (client) => client.on("error", () => {})),
  query: (text) => pool.query(text),
  leak: () => pool.connect(),
});

function nativePool(connectionString, max) {
  const pool = new (apps.require("pg").native.Pool)({ connectionString, max });
  // A client that has lost its server goes on watching its file descriptor. Another test's socket that got the same
  // number would never hear anything.
  const end = () => {
    void pool.end();
    for (const client of pool._clients) void client.end();
  };
  return { ...ofPgPool(pool), end };
}

const OTHER_DRIVERS = {
  "pg-native": nativePool,
  Neon: async (url, max) => ofPgPool(await neonPool(url, max)),
  "TypeORM 0.3": (url, max) => LIBRARIES.TypeORM(url, max, { url }, apps.require("typeorm").DataSource),
};
const ON_OTHER_DRIVERS = [
  { library: "pg-native", ...POSTGRESQL },
  { library: "TypeORM 0.3", ...POSTGRESQL },
  { library: "TypeORM 0.3", ...MARIADB },
];

const ALL = Object.keys(LIBRARIES).flatMap((library) =>
  [POSTGRESQL, MARIADB].map((kind) => ({ library, ...kind })),
);
const ORMS = ALL.filter(({ library }) => library !== "a bare pool");

/** `probe` resolves to the check's status. */
function probing(row, subject) {
  const check = (row.server === "PostgreSQL" ? postgresCheck : mysqlCheck)(subject);
  const handler = new Handler({ logger: false, checks: { check } });
  return async () => (await handler.run()).status;
}

async function start(row, max, context) {
  const db = await (await database(row.init, context)).start();
  const pool = await { ...LIBRARIES, ...OTHER_DRIVERS }[row.library](
    urlOf(row, db.relayPort),
    max,
    row.options,
  );
  if (pool.end) context.onTestFinished(pool.end);
  return { db, ...pool, probe: probing(row, pool.subject) };
}

async function probeEvery(ms, count, probe) {
  const statuses = [];
  while (statuses.length < count) statuses.push((await Promise.all([probe(), sleep(ms)]))[0]);
  return statuses;
}

async function underLoad(query, text, clients, { onTestFinished }) {
  const load = repeatCalls(() => ({ call: () => query(text).then(() => "done") }), {
    clients,
    maxMs: 60_000,
  });
  onTestFinished(() => void load.stop());
  await until(() => load.tally.served > 30, 30_000);
}

const passes = (probe, withinMs) => until(async () => (await probe()) === "pass", withinMs, 200);

describe.concurrent("a pool", () => {
  test.for([
    ...ALL,
    ...ON_OTHER_DRIVERS,
    { library: "Neon", ...POSTGRESQL },
    { library: "a bare pool", ...POSTGRESQL, options: { connectionTimeoutMillis: 400 } },
    { library: "a bare pool", ...MARIADB, options: { queueLimit: 5 } },
  ])(
    "$library on $server with $options, and 70 callers for 10 connections, is degraded until its server falls silent",
    async (row, context) => {
      const { db, query, probe } = await start(row, 10, context);
      await underLoad(query, row.slowQuery, 70, context);
      const statuses = await probeEvery(1200, 6, probe);
      expect([statuses.includes("warn"), statuses.includes("fail")]).toEqual([true, false]);
      db.relay.silence();
      // A full queue refuses the first probe at once, before the answers that were on their way have been read.
      await sleep(200);
      expect((await probeEvery(1200, 3, probe)).slice(1)).toEqual(["fail", "fail"]);
    },
  );

  test.for([...ALL, ...ON_OTHER_DRIVERS])(
    "$library on $server fails with all its connections leaked",
    async (row, context) => {
      const { leak, probe } = await start(row, 2, context);
      await Promise.all(times(2, leak));
      expect(await probeEvery(0, 2, probe)).toEqual(["fail", "fail"]);
    },
  );

  test("pg fails when it has leaked, although one connection hears notifications", async (context) => {
    const { db, leak, probe } = await start({ library: "a bare pool", ...POSTGRESQL }, 2, context);
    const [listener] = await Promise.all(times(2, leak));
    await listener.query("listen news");
    const other = LIBRARIES["a bare pool"](urlOf(POSTGRESQL, db.port), 1);
    other.subject.on("error", () => {});
    await underLoad(other.query, "notify news; select pg_sleep(0.02)", 1, context);
    expect(await probeEvery(0, 3, probe)).toEqual(["fail", "fail", "fail"]);
  });

  test.for(ALL)("$library on $server is over a silent failover by the third probe", async (row, context) => {
    const { db, query, probe } = await start(row, 10, context);
    await Promise.all(times(10, () => query(row.slowQuery)));
    db.relay.silence();
    db.relay.recover();
    const [first, , third] = await probeEvery(2000, 3, probe);
    expect([first, third]).toEqual(["fail", "pass"]);
    // A query that was lent a dead connection would never end.
    const answers = Promise.all(times(10, () => query("select 1")));
    expect(await Promise.race([answers, sleep(60_000, "no answer")])).toHaveLength(10);
  });

  test.for(ALL)(
    "$library on $server keeps its connections to a server that is only slow",
    async (row, context) => {
      const { db, query, probe } = await start(row, 5, context);
      await Promise.all(times(5, () => query(row.slowQuery)));
      const before = [...db.relay.sockets];
      signalFamily(db.running, "SIGSTOP");
      expect(await probe()).toBe("fail");
      signalFamily(db.running, "SIGCONT");
      await sleep(2500);
      expect([await probe(), [...db.relay.sockets]]).toEqual(["pass", before]);
    },
  );

  test.for(ORMS)("$library on $server recovers from connects that never end", async (row, context) => {
    const { db, probe } = await start(row, 10, context);
    db.relay.silence();
    expect(await probeEvery(1000, 12, probe)).not.toContain("pass");
    expect(db.relay.sockets.size).toBeLessThanOrEqual(2);
    db.relay.recover();
    await passes(probe, 15_000);
  });
});

describe.concurrent("an ORM", () => {
  test("Sequelize 7 is refused by name", () => {
    const { PostgresDialect: dialect } = apps.require("@sequelize/postgres");
    const orm = new (apps.require("@sequelize/core").Sequelize)({ dialect });
    expect(() => postgresCheck(orm)).toThrow("postgresCheck takes Sequelize 6, and not Sequelize 7");
  });

  const without = (holder, key, ...fields) => {
    const real = holder[key];
    const get = (_target, name) =>
      fields.includes(name) ? undefined : (real[name]?.bind?.(real) ?? real[name]);
    return Object.create(holder, { [key]: { value: new Proxy(real, { get }), writable: true } });
  };
  const WITHOUT_PRIVATE_FIELDS = {
    Knex: ({ client }) => ({ client: without(client, "pool", "used", "free") }),
    Sequelize: (orm) => ({
      getDialect: () => orm.getDialect(),
      connectionManager: without(orm.connectionManager, "pool", "_inUseObjects", "_availableObjects"),
    }),
    TypeORM: (orm) => ({
      isInitialized: true,
      options: orm.options,
      driver: {},
      query: (text) => orm.query(text),
    }),
  };

  test.for(ORMS)(
    "$library on $server, without its private fields, passes and fails rightly",
    async (row, context) => {
      const { db, subject } = await start(row, 2, context);
      const probe = probing(row, WITHOUT_PRIVATE_FIELDS[row.library](subject));
      await passes(probe, 15_000);
      await db.stop();
      expect(await probe()).toBe("fail");
    },
  );

  test.for(ORMS.filter(({ library }) => library !== "Knex"))(
    "$library on $server, with a replica, follows the primary",
    async (row, context) => {
      const db = await (await database(row.init, context)).start();
      const node = (port) => ({
        host: "127.0.0.1",
        port,
        username: "app",
        database: row.url.split("/").at(-1),
      });
      const [primary, replicas] = [node(db.relayPort), [node(db.port)]];
      const replication =
        row.library === "TypeORM"
          ? { master: primary, slaves: replicas }
          : { write: primary, read: replicas };
      const { subject } = await LIBRARIES[row.library](urlOf(row, db.port), 2, { replication });
      const probe = probing(row, subject);
      await passes(probe, 15_000);
      db.relay.silence();
      expect(await probe()).toBe("fail");
    },
  );

  test.for(ORMS.filter(({ server }) => server === "PostgreSQL"))(
    "a transaction of $library is refused",
    async (row, context) => {
      const { subject, leak } = await start(row, 2, context);
      const transaction = row.library === "TypeORM" ? subject.createQueryRunner() : await leak();
      expect(() => postgresCheck(transaction)).toThrow(/not (one client or )?a transaction/);
    },
  );
});

test("behind a small PgBouncer, a busy database is degraded and a frozen one fails", async (context) => {
  const db = await (await database(POSTGRESQL.init, context)).start();
  const port = await freePort();
  const bouncer = await startPgBouncer(port, db.port, 2);
  context.onTestFinished(() => bouncer.stop());
  // The time-out makes the pool open new connections all through the freeze, and PgBouncer greets each.
  const { subject, query } = LIBRARIES["a bare pool"](urlOf(POSTGRESQL, port), 50, { query_timeout: 4000 });
  const probe = probing(POSTGRESQL, subject);
  await underLoad(query, POSTGRESQL.slowQuery, 16, context);
  const statuses = await probeEvery(2000, 6, probe);
  expect([statuses.includes("warn"), statuses.includes("fail")]).toEqual([true, false]);
  signalFamily(db.running, "SIGSTOP");
  expect((await probeEvery(2000, 7, probe)).slice(1)).toEqual(times(6, () => "fail"));
});

test("a new pod, behind a PgBouncer that other pods keep busy, is degraded from its second probe", async (context) => {
  const db = await (await database(POSTGRESQL.init, context)).start();
  const port = await freePort();
  const bouncer = await startPgBouncer(port, db.port, 2);
  context.onTestFinished(() => bouncer.stop());
  const [others, own] = times(2, () => LIBRARIES["a bare pool"](urlOf(POSTGRESQL, port), 50));
  others.subject.on("error", () => {});
  await underLoad(others.query, POSTGRESQL.slowQuery, 14, context);
  expect((await probeEvery(3000, 4, probing(POSTGRESQL, own.subject))).slice(1)).toEqual([
    "warn",
    "warn",
    "warn",
  ]);
});

test("the recipe for PostgreSQL fails no request and no probe, though each waits over 2 s for the pool", async (context) => {
  const db = await (await database(POSTGRESQL.init, context)).start();
  const port = await freePort();
  const source = `import { createServer } from "node:http";
    const [health, logger] = [(await import("kube-healthz")).createHealth(), console];
    const work = (_req, res) => pool.query("${POSTGRESQL.slowQuery}").then(() => res.end(), () => res.writeHead(500).end());
    const server = health.attach(createServer(work)).listen(${port}, "127.0.0.1");
    ${recipe("docs/databases.md", "PostgreSQL")}`;
  const env = { DATABASE_URL: urlOf(POSTGRESQL, db.port) };
  const service = launch(process.execPath, ["--input-type=module", "-e", source], { env, cwd: fromRoot("") });
  context.onTestFinished(() => service.stop());
  await until(async () => (await statusOf(port, "/readyz")) === 200);
  const load = startLoad(port, { clients: 120 });
  const statuses = await probeEvery(1500, 5, () => statusOf(port, "/readyz"));
  const { served, failures } = await load.stop();
  expect([served > 120, failures, statuses]).toEqual([true, [], times(5, () => 200)]);
});
