// Each major version of a driver, in the faults that only its own workings explain.
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { mongoCheck, mysqlCheck, postgresCheck, redisCheck } from "kube-healthz/checks";
import mysql from "mysql2/promise";
import pg from "pg";
import { describe, expect, test } from "vitest";
import { generatePrismaClient, useApps } from "../support/apps.js";
import { outcome } from "../support/checks.js";
import { database } from "../support/databases.js";
import { recipe } from "../support/docs.js";
import { freePort, get, sleep, statusOf, times, until } from "../support/index.js";
import { launch } from "../support/processes.js";
import { initMariaDb, initMongo, initPostgres, scratchFolder, startRedis } from "../support/real-servers.js";
import { relay } from "../support/rollout.js";

const apps = useApps("kysely@0.28");
const load = (name) => (/\d$/.test(name) ? apps.require(name) : createRequire(import.meta.url)(name));
const MONGO_DRIVERS = ["mongodb4", "mongodb5", "mongodb6", "mongodb"];
const LATE_MS = 38_000;

const probe = (check) => outcome(check, 900);
const all = (checks) => Promise.all(checks.map(probe));

async function expectToPassWithin15s(checks) {
  const passes = (check) =>
    until(async () => (await probe(check)) === "pass", 15_000, 200).catch(() =>
      probe(check).then((why) => `late: ${why}`),
    );
  expect(await Promise.all(checks.map(passes))).toEqual(checks.map(() => true));
}

async function keepProbing(checks, ms) {
  for (const endAt = performance.now() + ms; performance.now() < endAt; await sleep(200))
    expect(await all(checks)).not.toContain("pass");
}

/** Runs a recipe in the project, as a service on `port`. */
async function runRecipe(name, code, env, { onTestFinished }) {
  const port = await freePort();
  writeFileSync(
    apps.path(`${name}.js`),
    `import { createHealth } from "kube-healthz";
    const [port, host, health, logger] = [${port}, "127.0.0.1", createHealth(), console];
    ${code}`,
  );
  const program = launch(process.execPath, [apps.path(`${name}.js`)], { env });
  onTestFinished(() => program.stop());
  const isReady = (ms) =>
    until(async () => (await statusOf(port, "/readyz")) === 200, ms, 100).catch(() => program.output);
  return Object.assign(program, { port, isReady });
}

describe.concurrent("SQL", () => {
  test("a plain pg pool survives a restart of the database, with one listener", async (context) => {
    const db = await (await database(initPostgres, context)).start();
    const pool = new pg.Pool({ host: "127.0.0.1", port: db.port, user: "app", database: "postgres" });
    const checks = [postgresCheck(pool), postgresCheck(pool)];
    await expectToPassWithin15s(checks);
    await db.stop();
    await db.start();
    await expectToPassWithin15s(checks);
    expect(pool.listenerCount("error")).toBe(1);
    await pool.end();
  });

  const POOLS = [
    {
      name: "pg",
      init: initPostgres,
      createPool: (port, max, more) =>
        new pg.Pool({ host: "127.0.0.1", port, user: "app", database: "postgres", max, ...more }),
      checkOf: postgresCheck,
      take: (pool) => pool.connect(),
      discard: (client) => client.release(true),
    },
    {
      name: "mysql2",
      init: initMariaDb,
      createPool: (port, connectionLimit, more) =>
        mysql.createPool({ host: "127.0.0.1", port, connectTimeout: 0, connectionLimit, ...more }),
      checkOf: mysqlCheck,
      take: (pool) => pool.getConnection(),
      discard: (client) => client.destroy(),
    },
  ];

  test.for(POOLS)(
    "$name, with no connect time-out, recovers from connects that never end",
    async ({ init, createPool, checkOf }, context) => {
      const db = await (await database(init, context)).start();
      const pool = createPool(db.relayPort);
      const checks = [checkOf(pool)];
      db.relay.silence();
      await keepProbing(checks, 4000);
      expect(db.relay.sockets.size).toBe(2);
      db.relay.recover();
      await expectToPassWithin15s(checks);
      await pool.end().catch(() => {});
    },
  );

  test("pg with pipeline: true leaks no socket to a silent server", async (context) => {
    const db = await (await database(initPostgres, context)).start();
    const pool = POOLS[0].createPool(db.relayPort, 3, { pipeline: true });
    const checks = [postgresCheck(pool)];
    for (let round = 0; round < 5; round++) {
      await expectToPassWithin15s(checks);
      db.relay.silence();
      db.relay.recover();
      expect(await all(checks)).not.toContain("pass");
    }
    await until(() => db.relay.sockets.size === 0);
    await pool.end();
  });

  // The check gives up a connect after 8 s, so one wait is shorter than that and one is longer.
  test.for(POOLS.flatMap((driver) => [2000, 10_000].map((waitMs) => ({ ...driver, waitMs }))))(
    "$name recovers from a connect that never ends, begun after $waitMs ms in a full pool's queue",
    async ({ init, createPool, checkOf, take, discard, waitMs }, context) => {
      const db = await (await database(init, context)).start();
      const pool = createPool(db.relayPort, 1);
      const [checks, held] = [[checkOf(pool)], await take(pool)];
      await keepProbing(checks, waitMs);
      db.relay.silence();
      discard(held);
      await keepProbing(checks, 2000);
      db.relay.recover();
      await expectToPassWithin15s(checks);
      await pool.end().catch(() => {});
    },
  );

  const MAPPERS = [
    {
      name: "Prisma",
      prepare: () => generatePrismaClient(apps),
      imports: 'import client from "@prisma/client"; const { PrismaClient } = client;',
      queries: "db.$executeRaw`select pg_sleep(0.5)`.then(() => db.$queryRaw`select 1 as one`)",
    },
    {
      name: "Drizzle",
      prepare: async () => {},
      imports: "",
      queries:
        'db.execute("select pg_sleep(0.5)").then(() => db.execute("select 1 as one")).then(({ rows }) => rows)',
    },
    {
      name: "Kysely",
      prepare: async () => {},
      imports: 'import { sql } from "kysely";',
      queries:
        "sql`select pg_sleep(0.5)`.execute(db).then(() => sql`select 1 as one`.execute(db)).then(({ rows }) => rows)",
    },
  ];

  test.for(MAPPERS)(
    "the recipe for $name follows the database, and ends after the last query",
    async ({ name, prepare, imports, queries }, context) => {
      await prepare();
      const db = await (await database(initPostgres, context)).start();
      const code = `import { createServer } from "node:http";
      ${imports}
      const server = health.attach(createServer(async (_req, res) => {
        process.kill(process.pid);
        res.end(JSON.stringify(await ${queries}));
      })).listen(port, host);
      ${recipe("docs/databases.md", "PostgreSQL").replace("onClose: [", name === "Prisma" ? "$&() => db.$disconnect(), " : "$&")}
      ${recipe("docs/databases.md", name, "js")}`;
      const service = await runRecipe(
        `with-${name}`,
        code,
        { DATABASE_URL: `postgres://app@127.0.0.1:${db.port}/postgres` },
        context,
      );
      expect(await service.isReady(30_000)).toBe(true);
      await db.stop();
      expect(await statusOf(service.port, "/readyz")).toBe(500);
      await db.start();
      expect([
        await service.isReady(15_000),
        (await get(service.port, "/")).body,
        await service.exited,
      ]).toEqual([true, '[{"one":1}]', 0]);
    },
  );
});

describe.concurrent("MongoDB 4 to 7", () => {
  function clientsOf(port, options, { onTestFinished }) {
    const clients = MONGO_DRIVERS.map(
      (name) => new (load(name).MongoClient)(`mongodb://127.0.0.1:${port}`, options),
    );
    onTestFinished(() => void clients.map((client) => client.close(true).catch(() => {})));
    return [clients, clients.map((client) => mongoCheck(client))];
  }

  test("a mongod that starts late harms no client, and one that was closed stays closed", async (context) => {
    const db = await database(initMongo, context);
    const [clients, checks] = clientsOf(
      db.port,
      { connectTimeoutMS: 2000, heartbeatFrequencyMS: 1000 },
      context,
    );
    await keepProbing(checks, LATE_MS);
    await db.start();
    await expectToPassWithin15s(checks);
    for (const client of clients) expect(await client.db("app").collection("a").findOne()).toBeNull();
    await Promise.all(clients.map((client) => client.close()));
    await keepProbing(checks, 1000);
    expect(clients.map(({ topology }) => topology?.isConnected() ?? false)).toEqual(times(4, () => false));
  });

  test("pings that a failover leaves unanswered are given up", async (context) => {
    const db = await (await database(initMongo, context)).start("--setParameter", "enableTestCommands=1");
    // With a monitor that would not notice for a long time.
    const [clients, checks] = clientsOf(
      db.relayPort,
      { heartbeatFrequencyMS: 120_000, directConnection: true },
      context,
    );
    const slowQuery = (client) => client.db("admin").command({ sleep: 1, millis: 300, lock: "none" });
    await Promise.all(clients.flatMap((client) => times(3, () => slowQuery(client))));
    db.relay.silence();
    db.relay.recover();
    expect(await all(checks)).not.toContain("pass");
    await expectToPassWithin15s(checks);
  });

  test("a server that needs a login fails a client with no credentials, and passes one with few rights", async (context) => {
    const db = await (await database(initMongo, context)).start("--auth");
    const [[first], strangers] = clientsOf(db.port, {}, context);
    await first.db("admin").command({ createUser: "app", pwd: "hunter2", roles: [] });
    await expectToPassWithin15s(
      clientsOf(db.port, { auth: { username: "app", password: "hunter2" } }, context)[1],
    );
    expect(await Promise.all(strangers.map((check) => outcome(check)))).toEqual(
      times(4, () => expect.stringMatching(/requires authentication/i)),
    );
  });

  test("with no primary, the check follows the client's read preference", async (context) => {
    const db = await (await database(initMongo, context)).start("--replSet", "set");
    const direct = new (load("mongodb").MongoClient)(`mongodb://127.0.0.1:${db.port}/?directConnection=true`);
    const command = (order) => direct.db("admin").command(order);
    await command({ replSetInitiate: { _id: "set", members: [{ _id: 0, host: `127.0.0.1:${db.port}` }] } });
    await until(() => command({ replSetStepDown: 600, force: true }), 30_000, 500);
    await direct.close();
    const checksWith = (readPreference) =>
      clientsOf(db.port, { replicaSet: "set", readPreference }, context)[1];
    await expectToPassWithin15s(checksWith("secondaryPreferred"));
    await keepProbing(checksWith("primary"), 2000);
  });

  test("the recipe for mongoose survives a first connect that fails", async (context) => {
    const db = await database(initMongo, context);
    const code = `await health.listen(port, host); ${recipe("docs/databases.md", "Mongoose", "js")}`;
    const service = await runRecipe(
      "with-mongoose",
      code,
      { DATABASE_URL: `mongodb://127.0.0.1:${db.port}/app` },
      context,
    );
    await service.printed("ECONNREFUSED", 60_000);
    expect(await statusOf(service.port, "/readyz")).toBe(500);
    await db.start();
    expect(await service.isReady(15_000)).toBe(true);
    await db.stop();
    expect(await statusOf(service.port, "/readyz")).toBe(500);
    await db.start();
    expect(await service.isReady(15_000)).toBe(true);
  });
});

describe.concurrent("Redis", () => {
  async function startCluster(coverage, { onTestFinished }) {
    const folder = scratchFolder();
    const nodes = await Promise.all(
      times(3, async (index) => {
        const [port, bus] = [await freePort(), await freePort()];
        const flags = `--cluster-enabled yes --cluster-port ${bus} --cluster-node-timeout 2000 --cluster-require-full-coverage ${coverage}`;
        const start = () =>
          startRedis(port, ...flags.split(" "), "--cluster-config-file", `${folder.path}/${index}`);
        return { port, start, running: await start() };
      }),
    );
    const cli = (...args) => execFileSync("redis-cli", args, { encoding: "utf8" });
    const create = launch("redis-cli", [
      "--cluster",
      "create",
      ...nodes.map(({ port }) => `127.0.0.1:${port}`),
      "--cluster-yes",
    ]);
    await create.exited;
    const says = (pattern, node = nodes[1]) =>
      until(() => pattern.test(cli("-p", `${node.port}`, "cluster", "info")), 30_000, 200);
    for (const node of nodes) await says(/state:ok/, node);

    const clients = await Promise.all([
      ...["ioredis5", "ioredis"].map((name) =>
        new (load(name).Cluster)(nodes.map(({ port }) => ({ host: "127.0.0.1", port }))).on(
          "error",
          () => {},
        ),
      ),
      ...["redis4", "redis5", "redis"].map(async (name) => {
        const client = load(name).createCluster({
          rootNodes: nodes.map(({ port }) => ({ url: `redis://127.0.0.1:${port}` })),
        });
        return (await client.on("error", () => {}).connect()) ?? client;
      }),
    ]);
    onTestFinished(async () => {
      await Promise.allSettled(
        clients.map(async (client) => (client.destroy ?? client.disconnect).call(client)),
      );
      await Promise.all(nodes.map(({ running }) => running.stop()));
      folder.remove();
    });
    const checks = clients.map((client) => redisCheck(client));
    await expectToPassWithin15s(checks);
    return { nodes, checks, says };
  }

  test.for([
    ["yes", "the cluster says that it is down"],
    ["no", "pass"],
  ])(
    "with a dead master, and full coverage required: %s, every client's verdict is the cluster's",
    async ([coverage, verdict], context) => {
      const { nodes, checks, says } = await startCluster(coverage, context);
      await nodes[0].running.stop();
      for (const node of nodes.slice(1)) await says(/slots_fail:[1-9]/, node);
      for (let round = 0; round < 10; round++)
        expect(await sleep(200).then(() => all(checks))).toEqual(checks.map(() => verdict));
      nodes[0].running = await nodes[0].start();
      await says(/slots_fail:0/);
      await expectToPassWithin15s(checks);
    },
  );

  test("every client recovers after the whole cluster was frozen, and then killed", async (context) => {
    const { nodes, checks, says } = await startCluster("yes", context);
    for (const { running } of nodes) running.child.kill("SIGSTOP");
    await keepProbing(checks, 3000);
    await Promise.all(nodes.map(({ running }) => running.stop()));
    await keepProbing(checks, 3000);
    for (const node of nodes) node.running = await node.start();
    await says(/state:ok/);
    await expectToPassWithin15s(checks);
  });

  test("a cluster that takes no more clients fails a new one", async (context) => {
    const { nodes } = await startCluster("yes", context);
    const client = load("redis").createCluster({
      rootNodes: [{ url: `redis://127.0.0.1:${nodes[0].port}` }],
      minimizeConnections: true,
      // So that the server's refusal reaches the check. Otherwise the client tries again until the deadline.
      defaults: { socket: { reconnectStrategy: false } },
    });
    await client.on("error", () => {}).connect();
    context.onTestFinished(() => client.destroy());
    for (const { port } of nodes)
      execFileSync("redis-cli", ["-p", `${port}`, "config", "set", "maxclients", "1"]);
    await keepProbing([redisCheck(client)], 2000);
  });

  test("the recipe for ioredis leaves a primary that was demoted", async (context) => {
    const [old, next] = await Promise.all(
      times(2, async () => (await database(() => startRedis, context)).start()),
    );
    let primary = old;
    const front = relay(() => primary.port).listen(0, "127.0.0.1");
    await once(front, "listening");
    context.onTestFinished(() => void front.close());
    const code = `import { createServer } from "node:http";
      const server = health.attach(createServer((_req, res) => redis.set("a", 1).catch(String).then((reply) => res.end(reply)))).listen(port, host);
      ${recipe("docs/databases.md", "Redis, with ioredis").replace('"ioredis"', '"ioredis5"')}`;
    const service = await runRecipe(
      "with-ioredis",
      code,
      { DATABASE_URL: `redis://127.0.0.1:${front.address().port}` },
      context,
    );
    expect(await service.isReady(30_000)).toBe(true);
    primary = next;
    execFileSync("redis-cli", ["-p", `${old.port}`, "replicaof", "127.0.0.1", `${next.port}`]);
    expect((await get(service.port, "/")).body).toMatch(/READONLY/);
    await until(async () => (await get(service.port, "/")).body === "OK");
  });

  test("a BullMQ worker that a listener closes, beside an onClose that ends its pool, fails no job", async (context) => {
    const db = await (await database(() => startRedis, context)).start();
    const connection = { host: "127.0.0.1", port: db.port };
    const queue = new (apps.require("bullmq").Queue)("mail", { connection });
    await queue.addBulk(times(50, () => ({ name: "send", data: {} })));
    const code = `import { setTimeout as sleep } from "node:timers/promises";
      import { Worker } from "bullmq";
      import { Redis } from "ioredis5";
      const pool = new Redis(${db.port}, host);
      const worker = new Worker("mail", () => sleep(1500).then(() => pool.incr("sent")), { connection: ${JSON.stringify(connection)}, concurrency: 3 });
      process.on("SIGTERM", () => worker.close());
      health.gracefulShutdown([], { onClose: () => pool.disconnect() });`;
    const service = await runRecipe("with-listener", code, { KUBERNETES_SERVICE_HOST: "127.0.0.1" }, context);
    await until(() => queue.getActiveCount(), 30_000);
    expect([await service.stop("SIGTERM"), await queue.getJobCounts()]).toMatchObject([
      0,
      { active: 0, failed: 0 },
    ]);
    await queue.close();
  });

  const REDIS_DRIVERS = ["ioredis5", "ioredis", "redis4", "redis"];

  /** `cli` runs a command on the server. The client has no listener for errors until the test ends. */
  async function connected(driver, context, rights = "~* +@all") {
    const { port } = await (await database(() => startRedis, context)).start();
    const cli = (words) =>
      execFileSync("redis-cli", ["-p", `${port}`, ...words.split(" ")], { encoding: "utf8" });
    cli(`acl setuser app on >hunter2 ${rights}`);
    const url = `redis://app:hunter2@127.0.0.1:${port}`;
    const client = driver.startsWith("io")
      ? new (load(driver).Redis)(url)
      : await load(driver).createClient({ url }).connect();
    context.onTestFinished(
      () => void (client.destroy ?? client.disconnect).call(client.on("error", () => {})),
    );
    const connections = () => Number(/total_connections_received:(\d+)/.exec(cli("info stats"))[1]);
    return { client, cli, connections, writable: redisCheck(client, { writable: true }) };
  }

  test.for(REDIS_DRIVERS)(
    "%s passes with few rights, and writable then goes by the role",
    async (driver, context) => {
      const { client, cli, writable } = await connected(driver, context, "~app:* +@all -ping -role");
      expect([await outcome(redisCheck(client)), await outcome(writable)]).toEqual(["pass", "pass"]);
      cli(`replicaof 127.0.0.1 ${await freePort()}`);
      expect(await outcome(writable)).toMatch(/^READONLY/);
    },
  );

  test.for(REDIS_DRIVERS)(
    "with writable, %s fails on a full server, and stores nothing",
    async (driver, context) => {
      const { client, cli, writable } = await connected(driver, context);
      expect([await outcome(writable), cli("dbsize")]).toEqual(["pass", "0\n"]);
      cli("config set maxmemory 1");
      expect([await outcome(redisCheck(client)), await outcome(writable)]).toEqual([
        "pass",
        expect.stringMatching(/^OOM/),
      ]);
    },
  );

  test.for([
    ["ioredis", true, 4],
    ["redis", true, 4],
    ["redis", false, 0],
  ])(
    "on a replica, %s, with a listener for errors: %s, reconnects %i times at most in 10 s",
    async ([driver, listens, most], context) => {
      const { client, cli, connections, writable } = await connected(driver, context);
      if (listens) client.on("error", () => {});
      cli(`replicaof 127.0.0.1 ${await freePort()}`);
      const before = connections();
      await keepProbing([writable], 10_000);
      // The count itself takes one connection.
      expect(connections() - before - 1).toBeLessThanOrEqual(most);
    },
  );

  test.for(REDIS_DRIVERS)(
    "with writable, %s fails on a primary that was demoted, and finds the new one",
    async (driver, context) => {
      const [old, next] = await Promise.all(
        times(2, async () => (await database(() => startRedis, context)).start()),
      );
      let primary = old;
      const front = relay(() => primary.port).listen(0, "127.0.0.1");
      await once(front, "listening");
      const url = `redis://127.0.0.1:${front.address().port}`;
      const isIoredis = driver.startsWith("ioredis");
      const client = isIoredis ? new (load(driver).Redis)(url) : load(driver).createClient({ url });
      client.on("error", () => {});
      if (!isIoredis) await client.connect();
      context.onTestFinished(() => {
        (client.destroy ?? client.disconnect).call(client);
        front.close();
      });
      const [plain, writable] = [redisCheck(client), redisCheck(client, { writable: true })];
      await expectToPassWithin15s([writable]);
      primary = next;
      execFileSync("redis-cli", ["-p", `${old.port}`, "replicaof", "127.0.0.1", `${next.port}`]);
      expect([await outcome(plain), await outcome(writable)]).toEqual([
        "pass",
        expect.stringMatching(/^READONLY/),
      ]);
      await expectToPassWithin15s([writable]);
    },
  );
});
