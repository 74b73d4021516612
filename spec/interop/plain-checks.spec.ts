import { expect, onTestFinished, test } from "vitest";
import { freePort, get, script, sleep, statusOf, until } from "../support/index.js";
import { initPostgres, scratchFolder, signalFamily } from "../support/real-servers.js";

// A plain function, which ignores `signal`. Only the pause of stuck calls protects the pool from it.
test("a plain check of PostgreSQL rides out a stop and a freeze", async () => {
  const folder = scratchFolder();
  onTestFinished(folder.remove);
  const [start, dbPort] = [initPostgres(folder.path), await freePort()];
  let database = await start(dbPort);
  onTestFinished(async () => {
    signalFamily(database, "SIGCONT");
    await database.stop("SIGINT");
  });

  const service = script(`import { createServer } from "node:http";
    import { createHealth } from "kube-healthz";
    import pg from "pg";
    const connectionString = "postgres://app:hunter2@127.0.0.1:${dbPort}/postgres";
    const pool = new pg.Pool({ connectionString, max: 10, connectionTimeoutMillis: 5000 }).on("error", () => {});
    const health = createHealth({ readiness: { postgres: () => pool.query("select 1") } });
    const server = health.attach(createServer((_req, res) => res.end(String(pool.totalCount))));
    health.gracefulShutdown(server, { onClose: [() => pool.end()] });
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
  console.log(`100 probes of a frozen server held at most ${mostHeld} connections`);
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
