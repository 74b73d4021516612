import { expect, test } from "vitest";
import { ORM_RECIPES } from "../support/databases.js";
import { recipe } from "../support/docs.js";
import { freePort, fromRoot, get, sleep, statusOf, until } from "../support/index.js";
import { launch } from "../support/processes.js";
import {
  failover,
  initMariaDb,
  initMongo,
  initPostgres,
  scratchFolder,
  signalFamily,
  startRedis,
} from "../support/real-servers.js";

// Long enough for each driver's own timeouts to fire several times. Set it higher to try a long outage.
const OUTAGE_MS = Number(process.env.OUTAGE_MS ?? 8000);
const POOLED = 4;
const CALL_MS = 1000;

// Each `held` is what the check has taken from the driver and not given back, and each `fill` fills the pool.
const DATABASES = [
  ...ORM_RECIPES.map(({ name, code, init, url, slowQuery, query, held }) => ({
    name,
    code,
    init,
    url,
    probe: `const held = ${held}; const fill = () => db.${query}("${slowQuery}");`,
    // With no connect time-out, a connect that never ends lasts until the check gives it up.
    slackMs: name.startsWith("TypeORM") ? 8000 : 0,
  })),
  {
    name: "PostgreSQL",
    init: initPostgres,
    url: "postgres://app:hunter2@ADDRESS/postgres",
    probe: `const held = () => pool.totalCount - pool.idleCount + pool.waitingCount;
      const fill = () => pool.query("select pg_sleep(0.2)");`,
  },
  {
    name: "MySQL and MariaDB",
    init: initMariaDb,
    url: "mysql://app:hunter2@ADDRESS/",
    probe: `const { _allConnections: all, _freeConnections: free, _connectionQueue: waiting } = pool.pool;
      const held = () => all.length - free.length + waiting.length;
      const fill = () => pool.query("select sleep(0.2)");`,
  },
  ...["ioredis", "redis"].map((driver) => ({
    name: `Redis, with ${driver}`,
    init: () => startRedis,
    url: "redis://ADDRESS",
    // A silent connection lasts until its `socketTimeout`.
    slackMs: 16_000,
    probe: `let out = 0;
      const ping = redis.ping.bind(redis);
      redis.ping = () => { out++; return ping().finally(() => out--); };
      const held = () => out;`,
  })),
  {
    name: "MongoDB",
    init: initMongo,
    url: "mongodb://ADDRESS/",
    // The driver's monitor waits for its `connectTimeoutMS`.
    slackMs: 12_000,
    probe: `let out = 0;
      mongo.on("connectionCheckOutStarted", () => out++);
      for (const event of ["connectionCheckedIn", "connectionCheckOutFailed"]) mongo.on(event, () => out--);
      const held = () => out;
      const fill = () => mongo.db("app").collection("a").findOne();`,
  },
];

async function startService({ name, code, url, probe }, dbPort) {
  const source = `import { createServer } from "node:http";
    import { createHealth } from "kube-healthz";
    import pino from "pino";
    const logger = pino();
    const health = createHealth({ logger });
    const server = health.attach(createServer(async (req, res) => {
      if (req.url === "/fill" && typeof fill === "function") await Promise.all(Array.from({ length: ${POOLED} }, fill));
      res.end(String(held()));
    }));
    ${code ?? recipe("docs/databases.md", name)}
    ${probe}
    server.listen(0, "127.0.0.1", () => console.log("port", server.address().port + "."));`;
  const env = { DATABASE_URL: url.replace("ADDRESS", `127.0.0.1:${dbPort}`) };
  const program = launch(process.execPath, ["--input-type=module", "-e", source], { env, cwd: fromRoot("") });
  return Object.assign(program, { port: Number((await program.printed(/port (\d+)\./, 60_000))[1]) });
}

async function mostHeldWhileFailing({ port }) {
  let mostHeld = 0;
  // Queries have completed since the last probe, so a SQL check is only degraded at the first one.
  await statusOf(port, "/readyz");
  for (const endAt = performance.now() + OUTAGE_MS; performance.now() < endAt; await sleep(100)) {
    // The kubelet's deadline, with twice as much again for a busy machine.
    const signal = AbortSignal.timeout(3000);
    expect([await statusOf(port, "/readyz", { signal }), await statusOf(port, "/healthz")]).toEqual([
      500, 200,
    ]);
    mostHeld = Math.max(mostHeld, Number((await get(port, "/held")).body));
  }
  return mostHeld;
}

test.concurrent.for(DATABASES)(
  "the recipe for $name rides out a stop, a freeze and a failover",
  { timeout: 3 * OUTAGE_MS + 240_000 },
  async (kind, { onTestFinished }) => {
    const [folder, dbPort, relayPort] = [scratchFolder(), await freePort(), await freePort()];
    const start = kind.init(folder.path);
    let database = await start(dbPort);
    const relay = failover(dbPort);
    relay.server.listen(relayPort, "127.0.0.1");
    const services = [];
    onTestFinished(async () => {
      await Promise.all(services.map((service) => service.stop()));
      relay.server.close();
      signalFamily(database, "SIGCONT");
      await database.stop(kind.init === initPostgres ? "SIGINT" : "SIGKILL");
      folder.remove();
    });

    const passes = (port, withinMs) =>
      until(async () => (await statusOf(port, "/readyz")) === 200, withinMs, 100);
    const startReady = async () => {
      services.push(await startService(kind, relayPort));
      await passes(services.at(-1).port, 30_000);
      return services.at(-1);
    };
    const outages = {
      stop: [
        () => database.stop(kind.init === initPostgres ? "SIGINT" : "SIGTERM"),
        async () => (database = await start(dbPort)),
      ],
      freeze: [() => signalFamily(database, "SIGSTOP"), () => signalFamily(database, "SIGCONT")],
      failover: [relay.silence, relay.recover],
    };

    const stopCleanly = async (leaving) => {
      await statusOf(leaving.port, "/readyz");
      const exitCode = await leaving.stop("SIGTERM");
      // Not the last line: at the exit, pino writes it ahead of one that is still on its way.
      const finished = leaving.logs().find(({ msg }) => msg === "shutdown finished");
      expect([exitCode, finished?.clean], leaving.output).toEqual([0, true]);
      return finished.durationMs;
    };
    const msUntilBack = async ({ port }) => {
      const returnedAt = performance.now();
      await passes(port, 5000 + POOLED * CALL_MS + (kind.slackMs ?? 0));
      return Math.round(performance.now() - returnedAt);
    };

    const service = await startReady();
    for (const [outage, [begin, end]] of Object.entries(outages)) {
      // One of these is stopped as the outage begins, with its pool still full, and one at its end.
      const [early, late] = [await startReady(), await startReady()];
      await Promise.all([service, early, late].map(({ port }) => get(port, "/fill")));
      await begin();
      const shutdownMs = [await stopCleanly(early)];
      const mostHeld = await mostHeldWhileFailing(service);
      expect(mostHeld).toBeLessThanOrEqual(2);
      shutdownMs.push(await stopCleanly(late));
      // What a check abandons is closed, so sockets do not pile up either.
      expect(relay.sockets.size).toBeLessThanOrEqual(POOLED + 4);
      await end();
      console.log(
        kind.name,
        JSON.stringify({ outage, mostHeld, shutdownMs, backInMs: await msUntilBack(service) }),
      );
    }

    // A failover with no gap leaves the whole pool dead.
    await get(service.port, "/fill");
    relay.silence();
    relay.recover();
    console.log(
      kind.name,
      JSON.stringify({ outage: "instant failover", backInMs: await msUntilBack(service) }),
    );
    expect(await service.stop("SIGTERM")).toBe(0);
    expect(service.output).not.toContain("hunter2");
  },
);
