import { expect, onTestFinished, test } from "vitest";
import { freePort, get, script, sleep, statusOf, until } from "../support/index.js";
import { initPostgres, scratchFolder, signalFamily, startRedis } from "../support/real-servers.js";

// Plain functions, which ignore `signal`. Only the pause of stuck calls protects the pool from them.
const recipes = {
  PostgreSQL: `import pg from "pg";
    const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL, max: 10, connectionTimeoutMillis: 5000 });
    pool.on("error", () => {});
    health.readiness.add("postgres", () => pool.query("select 1"));
    health.gracefulShutdown(server, { onClose: [() => pool.end()] });`,
  Redis: `import { Redis } from "ioredis";
    const redis = new Redis(process.env.REDIS_URL).on("error", () => {});
    health.readiness.add("redis", () => redis.ping());
    health.gracefulShutdown(server, { onClose: [() => redis.quit()] });`,
};

function postgresStarter() {
  const folder = scratchFolder();
  onTestFinished(folder.remove);
  return initPostgres(folder.path);
}

test.each([
  { name: "PostgreSQL", starter: postgresStarter, held: "pool.totalCount" },
  { name: "Redis", starter: () => startRedis, held: "redis.commandQueue.length" },
])("a plain check of $name rides out a stop and a freeze", async ({ name, starter, held }) => {
  const [start, dbPort] = [starter(), await freePort()];
  let database = await start(dbPort);
  onTestFinished(async () => {
    signalFamily(database, "SIGCONT");
    await database.stop("SIGINT");
  });

  const service = script(`import { createServer } from "node:http";
    import { createHealth } from "kube-healthz";
    import pino from "pino";
    process.env.DATABASE_URL = "postgres://app:hunter2@127.0.0.1:${dbPort}/postgres";
    process.env.REDIS_URL = "redis://127.0.0.1:${dbPort}";
    const logger = pino();
    const health = createHealth({ logger });
    const probes = health.middleware();
    const server = createServer((req, res) => probes(req, res, () => res.end(String(${held}))));
    ${recipes[name]}
    server.listen(0, "127.0.0.1", () => console.log("port", server.address().port + "."));`);
  const port = Number((await service.printed(/port (\d+)\./))[1]);

  const recovers = () => until(async () => (await statusOf(port, "/readyz")) === 200, 30_000, 100);
  const failsInTime = async () => {
    // The kubelet's deadline, with as much again for a busy machine.
    const signal = AbortSignal.timeout(2000);
    expect([await statusOf(port, "/readyz", { signal }), await statusOf(port, "/healthz")]).toEqual([
      500, 200,
    ]);
  };
  await recovers();

  signalFamily(database, "SIGSTOP");
  let mostHeld = 0;
  // Long enough to include a spaced retry.
  for (let probe = 0; probe < 100; probe++) {
    await failsInTime();
    mostHeld = Math.max(mostHeld, Number((await get(port, "/held")).body));
    await sleep(70);
  }
  console.log(`${name}: 100 probes of a frozen server held at most ${mostHeld} (${held})`);
  expect([2, 3]).toContain(mostHeld);
  signalFamily(database, "SIGCONT");
  await recovers();

  await database.stop("SIGINT");
  for (let probe = 0; probe < 5; probe++) await failsInTime();
  database = await start(dbPort);
  await recovers();

  expect(await service.stop("SIGTERM")).toBe(0);
  expect(service.output).not.toContain("hunter2");
});
